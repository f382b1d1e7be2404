"""Every command that a session takes, each with the code that carries it out."""
