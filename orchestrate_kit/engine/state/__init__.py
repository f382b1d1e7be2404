"""A plan's state in memory, and the code that loads it from the journal and saves it there."""
