"""The loop, and all that it needs to turn a task into an attempt and an outcome into a commit."""
