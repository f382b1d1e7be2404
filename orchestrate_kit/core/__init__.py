"""Tasks, the state machine, graph analysis and the ledger. No I/O, clock or threads."""
