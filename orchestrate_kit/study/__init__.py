"""Statistics for labels that a model made: scores, agreement, votes and corrected estimates.

Each function takes a DataFrame and the names of its columns, and needs no plan. `by` names one or more columns to group
by, which become the index of the result. `unit` names the column or columns that tell which rows are about the same
text. `level` is the confidence level of the intervals, and `seed` fixes their resampling. `one_sided` lists the
classes that really are only among the predictions or only among the gold labels, and are no other class misspelt.
"""

try:
    from orchestrate_kit.study.alpha import agreement
    from orchestrate_kit.study.estimates import estimate
    from orchestrate_kit.study.plots import plot
    from orchestrate_kit.study.scores import score
    from orchestrate_kit.study.votes import vote
except ModuleNotFoundError as missing:
    raise ImportError(f"orchestrate_kit.study needs {missing.name}: install `orchestrate-kit[study]`.") from missing

__all__ = ["agreement", "estimate", "plot", "score", "vote"]
