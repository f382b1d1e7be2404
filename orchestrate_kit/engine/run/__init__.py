"""Runs a plan: the loop, its attempts, recovery after a crash, and the dry run behind `preview`."""
