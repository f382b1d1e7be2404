"""A plan's session: the lock on its store, the engine's thread, and the socket for other processes."""
