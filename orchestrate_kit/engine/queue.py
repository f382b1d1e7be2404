"""Which runnable task goes next, and which tasks a run is about."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import count

from orchestrate_kit.core import graph
from orchestrate_kit.core.machine import Machine
from orchestrate_kit.core.task import Definition, Kind, Task

Entry = tuple[float, int, int, Task]


class Queue:
    """Longest remaining path first, then in the order of rows, then first come."""

    def __init__(self, machine: Machine, until: str | None, sample: int | None, single_pass: bool) -> None:
        self._machine = machine
        self._sample = sample
        self._heap: list[Entry] = []
        self._queued: set[Task] = set()
        self._arrivals = count()
        self._remaining = dict(machine.shape.schedule.remaining)
        self._parked: defaultdict[str, list[Entry]] = defaultdict(list)  # by the parent that has no slot
        self._goals: set[graph.Node] | None = set() if until else None
        self._open = True
        if until:
            self._aim_at([until])
        else:
            self.push(machine.tasks.values())
        self._open = not single_pass

    def _aim_at(self, tasks: Iterable[str]) -> None:
        if self._goals is not None:
            needed = list(graph.awaited(self._machine.tasks, ((task, graph.FINISH) for task in tasks), self._goals))
            self.push(needed)

    def wants(self, task: Task) -> bool:
        """Whether the run was asked for this task."""
        return self._goals is None or (task.id, graph.START) in self._goals

    def in_sample(self, task: Task) -> bool:
        row = task.definition.row
        while self._sample is not None and row:
            definition = self._machine.tasks[row].definition
            if definition.order >= self._sample:
                return False
            row = self._machine.tasks[definition.parent or ""].definition.row
        return True

    def adopt(self, parent: Task, children: Sequence[Definition]) -> None:
        """Ranks tasks that were spawned in mid-run, without analysing the whole plan again."""
        if children and not children[0].row:
            after = self._remaining.get((parent.id, graph.FINISH), 0.0)
            self._remaining |= {node: after + own for node, own in graph.Schedule(children).remaining.items()}
        if self._goals and (parent.id, graph.FINISH) in self._goals:
            self._aim_at(child.id for child in children)

    def push(self, tasks: Iterable[Task], again: bool = False) -> None:
        """`again` is for a task that was popped but could not start, which even a single pass takes back."""
        for task in tasks:
            due = task.runnable and task.definition.kind is not Kind.GROUP
            if (
                due
                and (self._open or again)
                and self._machine.holds(task)
                and task not in self._queued
                and self.wants(task)
            ):
                self._queued.add(task)
                ranked, row = task, 0
                while ranked.definition.row and (row_task := self._machine.tasks[ranked.definition.row]).parent:
                    ranked, row = row_task.parent, row_task.definition.order
                rank = self._remaining.get((ranked.id, graph.START), 0.0)
                heapq.heappush(self._heap, (-rank, row, next(self._arrivals), task))

    def pop(self, busy: Counter[str]) -> Task | None:
        """`busy` counts the attempts under way below each parent that has a `concurrency`."""
        self._unpark(busy)
        while self._heap or self._unpark(busy):
            entry = heapq.heappop(self._heap)
            task = entry[-1]
            if self._machine.holds(task) and task.runnable:
                full = (one.id for one in limiters(task) if busy[one.id] >= (one.spec.concurrency or 0))
                if parent := next(full, None):
                    heapq.heappush(self._parked[parent], entry)
                    continue
                self._queued.remove(task)
                return task
            self._queued.remove(task)
        return None

    def _unpark(self, busy: Counter[str]) -> bool:
        """Brings back one waiting task for each parent that has a slot again. Says whether there was any."""
        tasks, found = self._machine.tasks, False
        for parent, entries in list(self._parked.items()):
            if parent not in tasks or busy[parent] < (tasks[parent].spec.concurrency or 1):
                heapq.heappush(self._heap, heapq.heappop(entries))
                found = True
                if not entries:
                    del self._parked[parent]
        return found


def limiters(task: Task) -> list[Task]:
    return [ancestor for ancestor in task.ancestors() if ancestor.definition.spec.concurrency]
