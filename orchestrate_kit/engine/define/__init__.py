"""Turns a written plan, or the subtasks that an attempt spawned, into tasks in the tree."""
