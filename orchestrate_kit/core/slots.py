"""How many attempts may be under way: in all, below each parent that has a `concurrency`, and on a cluster."""

from collections import Counter
from collections.abc import Mapping

from orchestrate_kit.core.task import Kind
from orchestrate_kit.core.tree import Task

# A lane is a set of attempts that share a limit. Its name is a parent's id, or one of these, which no id can be.
_HERE, _CLUSTER = "/here", "/cluster"


class Slots:
    """Counts the attempts under way in each lane. It outlives a run if another run takes over that run's attempts."""

    def __init__(self, tasks: Mapping[str, Task]) -> None:
        self._tasks = tasks
        self.concurrency = 1
        self.cluster_size: int | None = None  # a cluster's slots come on top of `concurrency`, which is for all else
        self.running: dict[str, list[str]] = {}  # the lanes of each attempt under way, by task
        self._busy: Counter[str] = Counter()
        self._counted: set[str] = set()  # the tasks whose attempts count towards `total`

    @property
    def total(self) -> int:
        return self.concurrency + (self._width(_CLUSTER) if self.cluster_size is not None else 0)

    @property
    def are_all_taken(self) -> bool:
        return len(self._counted) >= self.total

    def full_lane(self, task: Task) -> str | None:
        """A full lane that keeps the task from starting now, or None."""
        return next(filter(self.is_full, self._lanes(task)), None)

    def is_full(self, lane: str) -> bool:
        return self._busy[lane] >= self._width(lane)

    def take(self, task: Task, batched: bool) -> None:
        """Takes a slot in each of the task's lanes. A batched attempt counts only against its parents' limits."""
        self.running[task.id] = lanes = self._lanes(task)
        for lane in lanes:
            self._busy[lane] += 1
        if not batched:
            self._counted.add(task.id)

    def release(self, task: str) -> None:
        self._counted.discard(task)
        for lane in self.running.pop(task, ()):
            self._busy[lane] -= 1

    def _lanes(self, task: Task) -> list[str]:
        lanes = [one.id for one in task.contributing_ancestors() if one.spec.concurrency] if task.parent else []
        if self.cluster_size is not None and not task.spec.batch:
            lanes.append(_CLUSTER if task.definition.kind in (Kind.PYTHON, Kind.SHELL) else _HERE)
        return lanes

    def _width(self, lane: str) -> int:
        if lane == _CLUSTER:
            return self.cluster_size or 1  # an empty cluster scales up only if it is sent some work
        parent = self._tasks.get(lane)
        return (parent.spec.concurrency if parent else None) or self.concurrency
