"""Which units a review puts before a person."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable

from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.task import digest
from orchestrate_kit.core.tree import Task, unlike_children
from orchestrate_kit.engine.read.labels.questions import Question
from orchestrate_kit.engine.read.labels.units import Units
from orchestrate_kit.engine.state.results import Results
from orchestrate_kit.store.records import InputRow
from orchestrate_kit.values.text import as_text


def at_random(units: Units, count: int, seed: int) -> list[int]:
    """A unit's place in the draw depends only on the seed and on the unit's own data. So the sample is the same however
    the table is ordered and whichever columns are shown, and a larger one begins with a smaller one."""

    def draw(pair: tuple[int, InputRow]) -> str:
        row = pair[1]
        return digest(seed, row.key or sorted(row.cells.items()), row.copy)

    return [unit for unit, _ in heapq.nsmallest(count, enumerate(units.identities(units.derived)), key=draw)]


def answers_by_unit(task: Task, units: Units, question: Question, stored: Results) -> dict[int, Counter[str]]:
    """How often each answer was given about each unit."""
    results = dict(stored.of_alike_rows(task))
    results |= {row.definition.name: stored.of(row) for row in unlike_children(task) if row.has_result}
    answers: defaultdict[int, Counter[str]] = defaultdict(Counter)
    for place, name in enumerate(units.table.names):
        if (answer := question.answer_in(results.get(name))) is not None:
            answers[units.of_row(place)][as_text(answer).strip()] += 1
    return answers


def most_disputed(answers: dict[int, Counter[str]], count: int, but_not: Iterable[int]) -> list[int]:
    """By the chance that two of a unit's answers differ. Raises PlanError if none do."""
    if not any(given.total() > 1 for given in answers.values()):
        raise PlanError("No row has two answers to compare. That takes a grid or `repeat`, and a run.")

    def agreement(unit: int) -> float:
        return sum(times**2 for times in answers[unit].values()) / answers[unit].total() ** 2

    disputed = sorted({unit for unit, given in answers.items() if len(given) > 1} - set(but_not))
    if not disputed:
        raise PlanError("The answers agree on every row, apart from any that you have labelled in a random sample.")
    return heapq.nsmallest(count, disputed, key=agreement)
