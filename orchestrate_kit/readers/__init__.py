"""Text in, task definitions out."""
