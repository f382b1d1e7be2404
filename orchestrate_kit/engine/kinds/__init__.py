"""The kinds of task. `base.py` says what a kind has to give, and `registry.py` lists them."""
