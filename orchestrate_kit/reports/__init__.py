"""A plan as a person would want it told. Nothing here changes it."""
