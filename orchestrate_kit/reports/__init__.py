"""Describes a plan for people: summaries, explanations, tables and exports. Nothing here changes the plan."""
