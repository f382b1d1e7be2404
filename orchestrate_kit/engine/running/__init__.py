"""The loop, and the life of an attempt."""
