"""What a task is given, and whether that has changed."""
