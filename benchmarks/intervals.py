"""How often the 95% intervals of `orchestrate_kit.study` cover the truth, on seeded synthetic tables.

python benchmarks/intervals.py [DRAWS [LABELS...]]

A setting is a number of gold labels and a joint distribution of the gold label and the prediction, so each figure's
true value is known. For each kind of interval, this prints the lowest and the mean coverage over its settings.
"""

import sys
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from itertools import product
from math import isqrt

import numpy as np
import pandas as pd
from timing import verdict

from orchestrate_kit import study

LABELS, SHARES, UNLABELLED, TARGET = [30, 100], (0.02, 0.05, 0.1, 0.3, 0.5), 2000, 0.93
MODELS = {  # the chance of saying yes when the truth is yes, and when it is no
    "perfect": (1, 0),
    "a few false alarms": (1, 0.04),
    "many false alarms": (1, 0.2),
    "a few misses": (0.9, 0),
    "many misses": (0.5, 0),
    "errs both ways": (0.85, 0.1),
    "a coin": (0.5, 0.5),
    "always no": (0, 0),
}
SCALES = ("nominal", "ordinal", "interval")
Result = tuple[str, float, float, float]  # the kind of interval, its two ends, and the true value


def two_classes() -> Iterator[tuple[str, np.ndarray]]:
    """Yields joint distributions, with a row for each gold class and a column for each predicted one."""
    for share, (name, (hit, alarm)) in product(SHARES, MODELS.items()):
        joint = np.array([[1 - alarm, alarm], [1 - hit, hit]]) * [[1 - share], [share]]
        yield f"{share:.0%}, {name}", joint


def five_classes() -> Iterator[tuple[str, np.ndarray]]:
    """A model that is either right, or else guesses, or else gives the next class up."""
    errors = {"guesses": np.full((5, 5), 0.2), "one too high": np.eye(5)[[1, 2, 3, 4, 4]]}
    for shares, right, name in product(([0.2] * 5, [0.5, 0.3, 0.13, 0.05, 0.02]), (0.95, 0.7, 0.1), errors):
        joint = (right * np.eye(5) + (1 - right) * errors[name]) * np.array(shares)[:, None]
        yield f"shares {shares}, {right:.0%} right or {name}", joint


def true_scores(joint: np.ndarray) -> dict[str, float]:
    gold, guess, right = joint.sum(axis=1), joint.sum(axis=0), np.diag(joint)
    kappa = (right.sum() - gold @ guess) / (1 - gold @ guess)
    return {"accuracy": right.sum(), "f1": np.mean(2 * right / (gold + guess)), "kappa": kappa}


def true_alpha(joint: np.ndarray, scale: str) -> float:
    """With the gold label and the prediction as two raters."""
    shares = (joint.sum(axis=0) + joint.sum(axis=1)) / 2
    places = np.cumsum(shares) - shares / 2 if scale == "ordinal" else np.arange(len(shares))
    distances = 1 - np.eye(len(shares)) if scale == "nominal" else np.subtract.outer(places, places) ** 2
    return 1 - (joint * distances).sum() / (shares @ distances @ shares)


def estimates(joint: np.ndarray, labels: int, draws: int, random: np.random.Generator) -> Iterator[Result]:
    """All the draws go into one table, as its groups."""
    count, rows, shares = len(joint), labels + UNLABELLED, joint.sum(axis=1)
    gold, guess = np.divmod(random.choice(joint.size, draws * rows, p=joint.ravel()), count)
    draw, unit = np.divmod(np.arange(draws * rows), rows)
    table = pd.DataFrame({"draw": draw, "guess": guess, "gold": np.where(unit < labels, gold, np.nan)})
    for row in study.estimate(table, "guess", "gold", by="draw").itertuples():
        yield f"estimate: {'a share' if count == 2 else 'a mean rating'}", row.low, row.high, shares @ range(count)


@cache
def intervals_of(counts: tuple[int, ...]) -> dict[str, tuple[float, float]]:
    """For a sample with this confusion matrix, flattened. Many draws give the same one."""
    count = isqrt(len(counts))
    gold, guess = np.divmod(np.repeat(range(len(counts)), counts), count)
    scores = study.score(pd.DataFrame({"gold": gold, "guess": guess}), "guess", "gold", one_sided=True).iloc[0]
    found = {f"score: {name}": (scores[f"{name}_low"], scores[f"{name}_high"]) for name in ("accuracy", "f1", "kappa")}
    raters = pd.DataFrame({"unit": [*range(len(gold))] * 2, "label": [*gold, *guess]})
    for scale in SCALES if count > 2 else SCALES[:1]:
        row = study.agreement(raters, "label", "unit", scale=scale).iloc[0]
        found[f"agreement: {scale}"] = row.alpha_low, row.alpha_high
    return found


def scores_and_alphas(joint: np.ndarray, labels: int, draws: int, random: np.random.Generator) -> Iterator[Result]:
    truths = {f"score: {name}": value for name, value in true_scores(joint).items()}
    truths |= {f"agreement: {scale}": true_alpha(joint, scale) for scale in SCALES}
    for counts in random.multinomial(labels, joint.ravel(), draws).tolist():
        for kind, (low, high) in intervals_of(tuple(counts)).items():
            yield f"{kind}, {len(joint)} classes", low, high, truths[kind]


def coverage(draws: int, sizes: list[int]) -> pd.DataFrame:
    """A row for each kind of interval and setting. An interval that is NaN does not cover."""
    covered = defaultdict(list)
    for labels, (place, (name, joint)) in product(sizes, enumerate([*two_classes(), *five_classes()])):
        count = draws if len(joint) == 2 else draws // 4  # with five classes, few draws are alike, so each costs more
        for results in (estimates, scores_and_alphas):
            for kind, low, high, truth in results(joint, labels, count, np.random.default_rng([labels, place])):
                covered[kind, labels, name].append(low - 1e-9 <= truth <= high + 1e-9)
    rows = [(*key, np.mean(hits)) for key, hits in covered.items()]
    return pd.DataFrame(rows, columns=["kind", "labels", "setting", "coverage"])


if __name__ == "__main__":
    draws, *sizes = [int(word) for word in sys.argv[1:]] or [1000]
    found = coverage(draws, sizes or LABELS)
    print(found.pivot_table("coverage", "kind", "labels", ["min", "mean"]).to_string(float_format="{:.1%}".format))
    for kind, rows in found.groupby("kind"):
        worst = rows.loc[rows.coverage.idxmin()]
        figure = f"{worst.coverage:.1%}, with {worst.labels} labels and {worst.setting}"
        verdict(f"Lowest coverage of {kind}", figure, worst.coverage >= TARGET, f"at least {TARGET:.0%}")
