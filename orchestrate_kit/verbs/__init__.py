"""The one table of verbs that the magics and the command line share, with its help and completion."""
