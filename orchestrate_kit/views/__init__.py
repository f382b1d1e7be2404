"""The widget tree, the text tree and the charts. They draw snapshots, and act by sending commands to the plan."""
