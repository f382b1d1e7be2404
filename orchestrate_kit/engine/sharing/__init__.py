"""How the process that runs a plan answers the commands of other processes."""
