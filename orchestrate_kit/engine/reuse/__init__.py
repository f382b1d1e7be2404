"""When a stored result may be used in place of doing the work."""
