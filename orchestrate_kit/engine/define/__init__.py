"""From a plan as it is written, or from what an attempt spawned, to tasks in the tree."""
