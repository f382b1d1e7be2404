"""Passes on the model calls that a task's own code makes, through the same budget and record as an agent's."""
