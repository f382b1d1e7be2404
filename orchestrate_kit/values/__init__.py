"""The notebook's objects and tasks' results: looked up, hashed, typed, and turned into text."""
