"""Chooses which runnable task starts next, and limits a run with `until` to the tasks that it needs."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import count, islice

from orchestrate_kit.core import fan_outs, graph
from orchestrate_kit.core.events import Options
from orchestrate_kit.core.machine import Machine
from orchestrate_kit.core.rows import RowSet
from orchestrate_kit.core.samples import turns_of
from orchestrate_kit.core.slots import Slots
from orchestrate_kit.core.task import Definition
from orchestrate_kit.core.tree import Task

Entry = tuple[float, tuple[int, ...], int, Task, RowSet | None]


class Queue:
    """The runnable tasks, in priority order: longest remaining path first, then by row, then by arrival.

    Rows join it a chunk at a time. A fan-out's next chunk is activated when few of its tasks are left in the queue.
    """

    def __init__(
        self, machine: Machine, options: Options, chunk: int, rows_to_try: Callable[[RowSet], Iterator[int]]
    ) -> None:
        """`chunk` is a number of rows, and `rows_to_try` gives the places of those that the run is to try."""
        self._machine, self._options, self._chunk, self._rows_to_try = machine, options, chunk, rows_to_try
        self._untried: dict[RowSet, Iterator[int]] = {}
        self._running_low: dict[RowSet, None] = {}
        self._queued_from: Counter[RowSet] = Counter()
        self._heap: list[Entry] = []
        self._queued: set[Task] = set()
        self._arrivals = count()
        self._remaining: dict[graph.Node, float] = {}
        self._parked: defaultdict[str, list[Entry]] = defaultdict(list)  # tasks waiting for a slot, by the full lane
        self._goals: set[graph.Node] | None = set() if options.until else None
        self._open = False

    def fill(self) -> None:
        """Queues the tasks that can start now. In a single-pass run, no other task is queued after this."""
        self._remaining, self._open = dict(self._machine.shape.schedule.remaining), True
        for name in filter(None, (self._options.until, *self._options.only)):
            if task := self._machine.tasks.get(name):
                self._machine.activate(task)
        if self._options.until:
            self._aim_at([self._options.until])
        else:
            self.push(list(self._machine.tasks.values()))
        self._open = not self._options.single_pass

    def _aim_at(self, tasks: Iterable[str]) -> None:
        if self._goals is not None:
            needed = list(graph.awaited(self._machine.tasks, ((task, graph.FINISH) for task in tasks), self._goals))
            self.push(needed)

    def wants(self, task: Task) -> bool:
        """Whether the run was asked for this task."""
        return self._goals is None or (task.id, graph.START) in self._goals or self._is_to_finish(task)

    def _is_to_finish(self, task: Task) -> bool:
        if self._goals is None:
            return True
        around = (fan_out for fan_out, _ in fan_outs.around(task, self._machine.tasks))
        return any((one.id, graph.FINISH) in self._goals for one in (task, *around))

    def adopt(self, parent: Task, children: Sequence[Definition]) -> None:
        """Ranks tasks that were spawned in mid-run, without analysing the whole plan again."""
        if children and not children[0].template_id:
            after = self._remaining.get((parent.id, graph.FINISH), 0.0)
            self._remaining |= {node: after + own for node, own in graph.Schedule(children).remaining.items()}
        if children and self._is_to_finish(parent):
            self._aim_at(child.id for child in children)
        if parent.rows:
            self.push([parent])

    def push(self, tasks: Iterable[Task], again: bool = False) -> None:
        """Queues those of `tasks` that can start.

        `again` is for a task that was popped but could not start. It is put back even in a single-pass run.
        """
        for task in tasks if self._open or again else ():
            is_due = task.runnable and not task.definition.opens_by_itself and self._machine.holds(task)
            if is_due and task not in self._queued and self.wants(task):
                self._queued.add(task)
                ranked, row = fan_outs.written_as(task, self._machine.tasks)
                rank = self._remaining.get((ranked.id, graph.START), 0.0)
                turns = turns_of(task, self._machine.tasks) if self._options.sample else (row,)
                rows = (
                    task.definition.row
                    and (fan_out := self._machine.tasks[task.definition.row].parent)
                    and fan_out.rows
                )
                heapq.heappush(self._heap, (-rank, turns, next(self._arrivals), task, rows or None))
                if rows:
                    self._queued_from[rows] += 1
            elif task.rows and task.rows_to_start and self._is_to_finish(task):
                self._untried[task.rows], self._running_low[task.rows] = self._rows_to_try(task.rows), None

    def _queue_more_rows(self) -> None:
        machine = self._machine
        while self._running_low:
            rows = self._running_low.popitem()[0]
            while rows in self._untried and self._queued_from[rows] <= self._chunk // 4:
                is_current = rows.fan_out.rows is rows and machine.holds(rows.fan_out)
                if not (places := list(islice(self._untried[rows], self._chunk if is_current else 0))):
                    del self._untried[rows]
                for place in places:
                    machine.activate(rows.at(place))
                machine.settle()
                self.take_startable(again=True)

    def take_startable(self, again: bool = False) -> None:
        """Queues the tasks that the state machine has found to be due."""
        due, self._machine.startable = self._machine.startable, {}
        self.push(due.values(), again)

    def pop(self, slots: Slots) -> Task | None:
        """Removes and returns the highest-priority task that has a free slot, if there is one."""
        if self._parked:
            self._unpark(slots)
        while True:
            if self._running_low:
                self._queue_more_rows()
            if not (self._heap or self._unpark(slots)) or not slots.has_room_for(self._heap[0][3]):
                return None
            *_, task, rows = entry = heapq.heappop(self._heap)
            is_due = self._machine.holds(task) and task.runnable
            if is_due and (lane := slots.full_lane(task)):
                heapq.heappush(self._parked[lane], entry)
                continue
            self._queued.remove(task)
            if rows:
                self._queued_from[rows] -= 1
                self._running_low[rows] = None
            if is_due:
                return task

    def _unpark(self, slots: Slots) -> bool:
        """Brings back one waiting task for each lane that has a slot again. Says whether there was any."""
        freed = [lane for lane, waiting in self._parked.items() if not slots.is_full(lane, waiting[0][3])]
        for lane in freed:
            heapq.heappush(self._heap, heapq.heappop(self._parked[lane]))
            if not self._parked[lane]:
                del self._parked[lane]
        return bool(freed)
