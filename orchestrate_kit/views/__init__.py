"""The widget tree, the text tree and the charts. They read, and call Plan to act."""
