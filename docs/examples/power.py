"""The functions of power.yaml."""

import random
from statistics import NormalDist, fmean

TRIALS = 2000
CRITICAL = NormalDist().inv_cdf(0.975)


def design(task, effects, sizes):
    for effect in effects:
        task.spawn(f"d={effect}", python=arm, args={"effect": effect, "sizes": sizes})


def arm(task, effect, sizes):
    for size in sizes:
        task.spawn(f"n={size}", python=simulate, args={"effect": effect, "size": size})


def simulate(effect, size):
    """The share of simulated trials in which a two-sided z-test at 5% finds a difference."""
    rng = random.Random(f"{effect} {size}")
    found = 0
    for _ in range(TRIALS):
        control = [rng.gauss(0, 1) for _ in range(size)]
        treated = [rng.gauss(effect, 1) for _ in range(size)]
        error = ((spread(control) + spread(treated)) / size) ** 0.5
        found += abs(fmean(treated) - fmean(control)) > CRITICAL * error
    return found / TRIALS


def spread(values):
    mean = fmean(values)
    return sum((value - mean) ** 2 for value in values) / (len(values) - 1)


def power_rises_with_size(study):
    for effect, powers in study.items():
        assert list(powers.values()) == sorted(powers.values()), f"power falls with size at {effect}"


def tabulate(study):
    sizes = next(iter(study.values()))
    lines = ["power " + "".join(f"{size:>8}" for size in sizes)]
    for effect, powers in study.items():
        lines.append(f"{effect:<6}" + "".join(f"{power:>8.0%}" for power in powers.values()))
    return "\n".join(lines)
