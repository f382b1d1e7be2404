"""Quality against cost."""

from itertools import cycle
from typing import TYPE_CHECKING

import pandas as pd

from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.wording import listing
from orchestrate_kit.study.scores import METRICS

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_TITLES = {"accuracy": "Accuracy", "f1": "Macro F1", "kappa": "Cohen's kappa"}


def plot(scores: pd.DataFrame, metric: str = "accuracy", ax: "Axes | None" = None) -> "Axes":
    """Draws each row of what `score` gave, with its interval, and returns the matplotlib axes."""
    if metric not in METRICS:
        raise PlanError(f"`metric` is one of {listing(METRICS)}.")
    if not {metric, "cost_per_correct"} <= set(scores.columns):
        raise PlanError("`plot` takes what `score` gives for a table that has the column `task_cost`.")
    costs = scores["cost_per_correct"].dropna()
    if not costs.any():
        raise PlanError("No label cost anything, as in a replay, so there is no cost to plot against.")
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=(7, 4), layout="constrained")[1]
    points, names = [], []
    for (group, row), marker in zip(scores.iterrows(), cycle("osD^vPX"), strict=False):
        cost = 1000 * row["cost_per_correct"]
        points += ax.plot(cost, row[metric], marker)
        bounds, colour = [row[f"{metric}_low"], row[f"{metric}_high"]], points[-1].get_color()
        ax.plot([cost, cost], bounds, "_-", color=colour, linewidth=1, markersize=10)
        name = ", ".join(map(str, group if isinstance(group, tuple) else [group]))
        notes = [f"{row['failed']:,.0f} failed"] * bool(row["failed"]) + ["none correct"] * bool(pd.isna(cost))
        names.append(f"{name} ({', '.join(notes)})" if notes else name)
    ax.set(xlabel="US dollars for 1,000 correct labels", ylabel=_TITLES[metric])
    if 0 < 10 * costs.min() < costs.max():
        ax.set_xscale("log")
        ax.xaxis.set_major_formatter("{x:g}")
    else:
        ax.set_xlim(0, 1.05 * ax.get_xlim()[1])
    ax.grid(alpha=0.3)
    if any(scores.index.names) or len(scores) > 1 or scores["failed"].any():
        title = ", ".join(str(name) for name in scores.index.names if name is not None)
        legend = ax.legend(points, names, title=title, loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
        for text in (*legend.get_texts(), legend.get_title()):
            text.set_parse_math(False)
    return ax
