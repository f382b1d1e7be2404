"""How many attempts may be under way: in all, below each parent that has a `concurrency`, and on a cluster.

A commit, and the trip to a worker, take far longer than a quick function does. So while only such calls are under way,
each slot is given several, which begin in one commit and are then run one after the other.
"""

from collections import Counter
from collections.abc import Mapping

from orchestrate_kit.core.tree import Task

# A lane is a set of attempts that share a limit. Its name is a parent's id, or one of these, which no id can be.
_HERE, _CLUSTER = "/here", "/cluster"
QUICK_CALLS_IN_A_SLOT = 8


class Slots:
    """Counts the attempts under way in each lane. It outlives a run if another run takes over that run's attempts."""

    def __init__(self, tasks: Mapping[str, Task]) -> None:
        self._tasks = tasks
        self.concurrency = 1
        self.cluster_size: int | None = None  # a cluster's slots come on top of `concurrency`, which is for all else
        self.running: dict[str, list[str]] = {}  # the lanes of each attempt under way, by task
        self._busy: Counter[str] = Counter()
        self._counted: set[str] = set()  # the tasks whose attempts count towards `total`
        self.quick: frozenset[str] = frozenset()  # functions, as they are written in the plan
        self._others: set[str] = set()  # those of the counted attempts that are not quick calls

    @property
    def total(self) -> int:
        return self.concurrency + (self._width(_CLUSTER) if self.cluster_size is not None else 0)

    @property
    def for_functions(self) -> int:
        return self.concurrency if self.cluster_size is None else self._width(_CLUSTER)

    @property
    def at_once(self) -> int:
        """How many attempts there are room for, or are under way if that is more."""
        return max(self.total, len(self._counted))

    def is_quick(self, task: Task) -> bool:
        """Whether all that its attempt does is to call a quick function. After a mishap, a task is run by itself."""
        spec, status = task.spec, task.status
        if not self.quick or not task.definition.kind.runs_in_chunks or str(spec.python) not in self.quick:
            return False
        has_more = spec.timeout or spec.check or spec.asks_model or spec.workspace or status.losses or status.failures
        above = task.contributing_ancestors()
        return not has_more and all(one.definition.kind.holds_tasks and not one.spec.workspace for one in above)

    def _depth(self, task: Task) -> int:
        return QUICK_CALLS_IN_A_SLOT if not self._others and self.is_quick(task) else 1

    def has_room_for(self, task: Task) -> bool:
        return len(self._counted) < self.total or len(self._counted) < self.total * self._depth(task)

    def full_lane(self, task: Task) -> str | None:
        """A full lane that keeps the task from starting now, or None."""
        return next((lane for lane in self._lanes(task) if self.is_full(lane, task)), None)

    def is_full(self, lane: str, task: Task) -> bool:
        return self._busy[lane] >= self._width(lane) * (self._depth(task) if lane == _CLUSTER else 1)

    def take(self, task: Task, batched: bool) -> None:
        """Takes a slot in each of the task's lanes. A batched attempt counts only against its parents' limits."""
        self.running[task.id] = lanes = self._lanes(task)
        for lane in lanes:
            self._busy[lane] += 1
        if not batched:
            self._counted.add(task.id)
            if not self.is_quick(task):
                self._others.add(task.id)

    def release(self, task: str) -> None:
        self._counted.discard(task)
        self._others.discard(task)
        for lane in self.running.pop(task, ()):
            self._busy[lane] -= 1

    def _lanes(self, task: Task) -> list[str]:
        lanes = [one.id for one in task.contributing_ancestors() if one.spec.concurrency] if task.parent else []
        if self.cluster_size is not None and not task.spec.batch:
            lanes.append(_CLUSTER if task.definition.kind.runs_code and not task.spec.calls else _HERE)
        return lanes

    def _width(self, lane: str) -> int:
        if lane == _CLUSTER:
            return self.cluster_size or 1  # an empty cluster scales up only if it is sent some work
        parent = self._tasks.get(lane)
        return (parent.spec.concurrency if parent else None) or self.concurrency
