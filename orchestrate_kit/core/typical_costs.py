"""What a task's work has cost so far, on average. `preview` and the tree both estimate from this."""

from dataclasses import dataclass, field

from orchestrate_kit.core import fan_outs
from orchestrate_kit.core.record import Record
from orchestrate_kit.core.task import Definition


class Spending(Record, frozen=True):
    """The calls of one attempt, or of several."""

    usd: float = 0.0
    is_uncertain: bool = False  # a call got no reply, and was charged at its worst case
    is_scripted: bool = False


_NOTHING = Spending()


@dataclass
class TypicalCosts:
    """Attempts that failed count towards the cost of those that succeeded. An attempt with an uncertain call does not
    count at all, since a worst case can be a hundred times the usual cost."""

    # By pattern of ids, model and whether the calls were scripted: the dollars, and the attempts that succeeded.
    _totals: dict[str, tuple[float, int]] = field(default_factory=dict)
    _under_way: dict[str, Spending] = field(default_factory=dict)  # by task

    def copy(self) -> "TypicalCosts":
        return TypicalCosts(dict(self._totals), dict(self._under_way))

    def add_call(self, task: str, call: Spending) -> None:
        before = self._under_way.get(task, _NOTHING)
        self._under_way[task] = Spending(
            before.usd + call.usd, before.is_uncertain or call.is_uncertain, before.is_scripted or call.is_scripted
        )

    def end_attempts(self, task: str, model: str | None, successes: int, is_in_a_row: bool) -> None:
        """Counts the task's calls since its last attempt ended. `model` is None unless an agent did the work.

        A task that `is_in_a_row` is only asked about together with the other rows, so it gets no entry of its own.
        """
        spent = self._under_way.pop(task, _NOTHING)
        if not model or spent.is_uncertain:
            return
        for pattern in fan_outs.patterns_matching(task) + ([] if is_in_a_row else [task]):
            usd, before = self._totals.get(key := _key(pattern, model, spent.is_scripted), (0.0, 0))
            self._totals[key] = (usd + spent.usd, before + successes)

    def mean(self, definition: Definition, model: str, with_scripted: bool) -> float | None:
        """Dollars for each success of this task with this model, in any row, even one that has left the plan."""
        keys = {_key(fan_outs.peer_pattern(definition), model, is_scripted) for is_scripted in (False, with_scripted)}
        totals = [self._totals[key] for key in keys if key in self._totals]
        usd, successes = sum(usd for usd, _ in totals), sum(successes for _, successes in totals)
        return usd / successes if usd and successes else None


def _key(pattern: str, model: str, is_scripted: bool) -> str:
    """A text, since a snapshot has to fit into JSON."""
    return f"{is_scripted} {model}\n{pattern}"
