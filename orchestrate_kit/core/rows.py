"""The rows of a fan-out, of any number, as a mapping from ids to tasks.

Theory of operation

A task takes several kilobytes, so rows are kept as columns (`row_columns.py`) and share one template. A row is in one
of two conditions:

- *Active*: its tasks are in the tree like any others. The scheduler activates rows a chunk at a time, and the state
  machine activates any row that is changed. A row stays active while it is under way, or holds something unusual such
  as a failure or a spawned task. So a search for such things need only look at the active tasks.
- *At rest*: it is only a line of the columns, which says where in the store its statuses are. A row comes to rest in
  the commit that finishes it, or when a run passes over it.

Readers need not know which. Asking for a row at rest builds its tasks from the template and the store, and they last
for as long as somebody holds them. Statuses are read ahead, so going through the rows in order takes few queries.

That still costs some microseconds for each task. So rows at rest also have a *form*, which is the same for rows that
have come equally far in the same way. `groups` and `map` use it to work something out once for all such rows.
"""

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence, ValuesView
from typing import Any, NamedTuple, TypeVar
from weakref import WeakValueDictionary

from orchestrate_kit.core.lazy import lazy
from orchestrate_kit.core.record import replace
from orchestrate_kit.core.row_columns import ACTIVE, RowColumns, form_of, texts
from orchestrate_kit.core.sampling import sample_places
from orchestrate_kit.core.task import LEFT_OUT, NO_RESULT, Definition, State, Status
from orchestrate_kit.core.tree import Task

T = TypeVar("T")
StatusReader = Callable[[list[int], list[str]], Mapping[int, Status]]
"""Gives the statuses in some records. It is also told the stable ids of the tasks that are about to be looked at."""

MOST_READ_AHEAD = 4096  # rows
SEARCHES_BEFORE_INDEXING = 32  # an index of a million names is large, and most commands look for one or two
_LEFT_OUT = Status(State.SKIPPED, detail=LEFT_OUT, result=NO_RESULT, is_pilot=True)


class Alike(NamedTuple):
    """Rows that differ only by their items, their results and their costs."""

    example: Task  # the first of them
    places: list[int]


class RowSet(Mapping[str, Task]):
    """Only the state machine changes it."""

    __hash__, __eq__ = object.__hash__, object.__eq__  # a mapping would compare all its rows

    def __init__(self, fan_out: Task, columns: RowColumns, read: StatusReader) -> None:
        self.fan_out, self.columns, self._read = fan_out, columns, read
        self.template, self.names, self._prefix = columns.template, columns.names, f"{fan_out.id}/"
        self.paths = [step.id.removeprefix(self.template[0].id) for step in self.template]
        """What follows a row's id in that of each of its tasks."""
        self.is_passed_over = False  # the pilot under way will not run the unfinished rows that are at rest
        self._forms, self._first_statuses = columns.rows["form"], columns.first_statuses
        self._unfinished = int((self._forms < 0).sum())
        self._in_use: WeakValueDictionary[str, Task] = WeakValueDictionary()  # rows at rest that somebody holds
        self._window, self._statuses, self._searches = range(0), dict[int, Status](), 0

    # Looking at one row

    def __len__(self) -> int:
        return len(self.names)

    def __iter__(self) -> Iterator[str]:
        return map(self._prefix.__add__, self.names)

    def __contains__(self, row: object) -> bool:
        return isinstance(row, str) and self.place_of(row) is not None

    def __getitem__(self, row: str) -> Task:
        if found := self.fan_out.active_children.get(row) or self._in_use.get(row):
            return found
        if (place := self.place_of(row)) is None:
            raise KeyError(row)
        return self.at(place)

    def values(self) -> ValuesView[Task]:
        return _InOrder(self)

    def id_of(self, place: int) -> str:
        return self._prefix + self.names[place]

    def place_of(self, row: str) -> int | None:
        name, self._searches = row.removeprefix(self._prefix), self._searches + 1
        if name == row:
            return None
        if self._searches > SEARCHES_BEFORE_INDEXING:
            return self._places.get(name)
        return self.names.index(name) if name in self.names else None

    @lazy
    def _places(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.names)}

    def ids_ending_with(self, end: str) -> Iterator[str]:
        """The ids of the rows and steps whose last names are these."""
        for path in self.paths:
            row = self._prefix + end.removesuffix(path).rpartition("/")[2]
            if path.endswith(f"/{end}"):
                yield from (one + path for one in self)
            elif f"/{row}{path}".endswith(f"/{end}") and row in self:
                yield row + path

    def at(self, place: int) -> Task:
        row = self.id_of(place)
        if not (found := self.fan_out.active_children.get(row) or self._in_use.get(row)):
            found = self._in_use[row] = self._build(place)
        return found

    def step(self, place: int, step: int) -> Task:
        """One task of a row, by its place in the template."""
        task = self.at(place)
        for name in self.paths[step].split("/")[1:]:
            task = task.children[f"{task.id}/{name}"]
        return task

    def _build(self, place: int) -> Task:
        records, tasks = self.columns.tasks["record"][place].tolist(), dict[str | None, Task]()
        for definition, status, record in zip(self.definitions(place), self.statuses(place), records, strict=True):
            parent = tasks.get(definition.parent, self.fan_out) if tasks else self.fan_out
            task = tasks[definition.id] = Task(definition.id, definition, status, parent, record=record)
            task.inherits, task.is_in_template, task.is_at_rest = parent.source_of_inheritance, True, True
            if parent is not self.fan_out:
                parent.adopt(task)
        row, *steps = tasks.values()
        for step in steps:  # all that they need from outside the row was there before the fan-out had rows
            step.unmet = sum(not tasks[one].releases_dependents for one in step.definition.dependencies if one in tasks)
        return row

    def definitions(self, place: int) -> list[Definition]:
        """The template, with this row's ids."""
        row, any_row = self.id_of(place), self.template[0].id

        def moved(task: str) -> str:
            return row + task.removeprefix(any_row) if f"{task}/".startswith(f"{any_row}/") else task

        def links(named: dict[str, str]) -> dict[str, str]:
            """A nested fan-out lists what its own rows read under `/id`."""
            return {f"/{moved(task)}" if name[0] == "/" else name: moved(task) for name, task in named.items()}

        first, *others = self.stable_ids(place)
        turn = self.turns[place] if self.turns else None
        definitions = [replace(self.template[0], id=row, row=row, stable_id=first, order=place, sample_place=turn)]
        for step, path, stable_id in zip(self.template[1:], self.paths[1:], others, strict=True):
            linked = {"needs": links(step.needs), "reads": links(step.reads), "tests": links(step.tests)}
            definitions.append(replace(step, id=row + path, row=row, stable_id=stable_id, **linked))
        return definitions

    def stable_ids(self, place: int, rows: int = 1) -> list[str]:
        """The stable ids of every task in `rows` rows, starting at `place`."""
        return [one.decode() for one in self.columns.tasks["stable_id"][place : place + rows].ravel().tolist()]

    @lazy
    def turns(self) -> Sequence[int]:
        """For a grid: each row's place in the order in which a sample takes them."""
        return self.columns.turns or sample_places(self.columns.shape)

    @lazy
    def in_sample_order(self) -> Sequence[int]:
        """The places of the rows, in the order in which a sample takes them."""
        return sorted(range(len(self)), key=self.turns.__getitem__) if self.turns else range(len(self))

    def statuses(self, place: int) -> list[Status]:
        """The statuses of the tasks of a row at rest."""
        tasks = self.columns.tasks
        records = tasks["record"][place].tolist()
        if place not in self._window or not all(record in self._statuses for record in records if record):
            is_in_order = 0 <= place - self._window.stop <= len(self._window)
            size = min(4 * len(self._window), MOST_READ_AHEAD) if is_in_order else 0
            window = range(place, place + max(size, 1))
            ahead = tasks[window.start : window.stop].ravel()
            self._statuses = dict(
                self._read(list(filter(None, ahead["record"].tolist())), [*texts(ahead["stable_id"])])
            )
            self._window = window
        if self.columns.leaves_out and self._forms[place] < 0:
            return [_LEFT_OUT] * len(records)
        return [self._statuses[one] if one else first for one, first in zip(records, self._first_statuses, strict=True)]

    # Looking at all rows

    def groups(self, apart: Mapping[int, Hashable] | None = None) -> list[Alike]:
        """Every row, in groups of those that are alike. Rows with different values in `apart` are kept apart."""
        groups: list[list[int]] = [[row.definition.order] for row in self.fan_out.active_children.values()]
        for places in self._places_by_form():
            split: dict[Hashable, list[int]] = {} if apart else {None: places}
            for place in places if apart else ():
                split.setdefault(apart and apart.get(place), []).append(place)
            groups += split.values()
        return [Alike(self.at(places[0]), places) for places in sorted(groups, key=lambda places: places[0])]

    def _places_by_form(self) -> Iterator[list[int]]:
        import numpy as np

        order = np.argsort(self._forms, kind="stable")
        for places in np.split(order, np.flatnonzero(np.diff(self._forms[order])) + 1):
            if self._forms[places[0]] != ACTIVE:
                yield places.tolist()

    def map(self, describe: Callable[[Task], T]) -> list[T]:
        """What `describe` gives for each row, in order. It is called once for each group of rows that are alike."""
        described: list[Any] = [None] * len(self)
        for example, places in self.groups():
            description = describe(example)
            for place in places:
                described[place] = description
        return described

    def costs(self) -> list[float]:
        """What each row's result cost, with its steps."""
        costs: list[float] = self.columns.rows["cost"].tolist()
        for place in (self._forms < 0).nonzero()[0] if self.columns.leaves_out else ():
            costs[place] = 0.0
        for row in self.fan_out.active_children.values():
            costs[row.definition.order] = row.cost
        return costs

    def spent(self) -> float:
        """All that the rows which `active_subtree` leaves out have spent, whatever became of it."""
        return float(self.columns.rows["spent"][self._forms != ACTIVE].sum())

    def outputs(self, places: Sequence[int], step: int) -> list[int]:
        """For a group of several rows: the output record of one task of each, or 0 if it has none."""
        records: list[int] = self.columns.tasks["output"][places, step].tolist()
        return records

    def places_with(self, outputs: Collection[int]) -> list[int]:
        """The places of the rows at rest that have any of these output records."""
        import numpy as np

        has_one = np.isin(self.columns.tasks["output"], list(outputs)).any(axis=1) & (self._forms != ACTIVE)
        places: list[int] = has_one.nonzero()[0].tolist()
        return places

    def changed_since(self, earlier: "RowSet | None") -> Iterator[Task]:
        """The rows at rest whose statuses were stored after an earlier copy of this set was made."""
        import numpy as np

        records = self.columns.tasks["record"]
        is_new = (records > 0) & ~np.isin(records, earlier.columns.tasks["record"] if earlier else [])
        return map(self.at, (is_new.any(axis=1) & (self._forms != ACTIVE)).nonzero()[0].tolist())

    def results(self) -> Any:
        """For a fan-out that has nothing left to do: a NumPy record of each row's `digest`, `origin` and `effects`."""
        results = self.columns.rows[["digest", "origin", "effects"]].copy()
        results[self._forms < 0] = (NO_RESULT.digest, NO_RESULT.origin, NO_RESULT.effects)
        for row in self.fan_out.active_children.values():
            result = row.status.result or NO_RESULT
            results[row.definition.order] = (result.digest, result.origin, result.effects)
        return results

    @property
    def to_start(self) -> int:
        """How many unfinished rows the fan-out is waiting for, besides those in its `pending`."""
        return 0 if self.columns.leaves_out or self.is_passed_over else self._unfinished

    def places_to_start(self, order: Sequence[int] = ()) -> Iterator[int]:
        """The places of those rows, in the order given or else in their own. Each is looked at when its turn comes."""
        return (place for place in order or (self._forms < 0).nonzero()[0].tolist() if self._forms[place] < 0)

    # For the state machine

    def mark_active(self, row: Task) -> None:
        self._set_form(row.definition.order, ACTIVE)
        self._in_use.pop(row.id, None)

    def form_for(self, tasks: list[Task]) -> int:
        """The form with which a row would rest, given all its tasks. Each status must be stored, or about to be."""
        is_whole = len(tasks) == len(self.template)
        return form_of(self.template, [task.status for task in tasks]) if is_whole else ACTIVE

    def put_to_rest(self, tasks: list[Task], form: int, spent: float) -> None:
        place = tasks[0].definition.order
        self._set_form(place, form)
        self.columns.put(place, form, [task.status for task in tasks], [task.record for task in tasks], spent)

    def _set_form(self, place: int, form: int) -> None:
        self._unfinished += (form < 0) - int(self._forms[place] < 0)
        self._forms[place] = form

    def set_leaves_out(self, is_so: bool) -> None:
        if self.columns.leaves_out != (is_so := is_so and self._unfinished > 0):
            self.columns.leaves_out = is_so
            self.note_change()

    def note_change(self) -> None:
        """Many rows have been changed in the columns, so tasks that were built from them are out of date."""
        self._unfinished = int((self._forms < 0).sum())
        for row in list(self._in_use.values()):
            if self._forms[row.definition.order] < 0 or row.status.is_left_out or not row.status.closed:
                del self._in_use[row.id]


class _InOrder(ValuesView[Task]):
    def __init__(self, rows: RowSet) -> None:
        super().__init__(rows)
        self._rows = rows

    def __iter__(self) -> Iterator[Task]:
        return map(self._rows.at, range(len(self._rows)))
