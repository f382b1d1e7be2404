"""What a task is given: its text, its row, its files and other tasks' results."""
