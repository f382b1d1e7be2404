"""The scheduling rules that are special to a fan-out and its rows.

The rounds of a loop and the levels of a reduce are made from a template too, and count as rows here unless a rule asks
whether the template `has_rows`.
"""

import re
from collections.abc import Iterable, Iterator, Mapping

from orchestrate_kit.core.children import ANY_ROW, declare
from orchestrate_kit.core.key_traits import Is
from orchestrate_kit.core.spec import Spec, keys_with
from orchestrate_kit.core.task import Definition
from orchestrate_kit.core.tree import Task


def row_template(fan_out: Definition, defaults: Spec | None) -> list[Definition]:
    """The tasks of any one of its rows, with their names not yet resolved."""
    return list(
        declare(
            ANY_ROW,
            fan_out.spec.without(*keys_with(Is.FAN_OUTS_OWN)),
            fan_out,
            defaults,
            0,
            spawned=True,
            row_id=ANY_ROW,
        )
    )


def around(task: Task, tasks: Mapping[str, Task]) -> Iterator[tuple[Task, Task]]:
    """Each fan-out that a task is inside of, with the row that leads to the task, from the innermost outwards."""
    name = task.definition.row
    while name and (fan_out := (row := task if name == task.id else tasks[name]).parent):
        yield fan_out, row
        name = fan_out.definition.row


def without_row_names(text: str, task: Task, tasks: Mapping[str, Task]) -> str:
    """Takes the names of the rows around a task out of the ids in a text, since a row's key may give away its label."""
    for fan_out, row in around(task, tasks):
        text = f"{fan_out.id}/{ANY_ROW}".join(re.split(rf"{re.escape(row.id)}(?![\w%#-])", text))
    return text


def row_names(definition: Definition, known: Mapping[str, Definition]) -> set[str]:
    """The names that the rows around a task give it, such as `item`."""
    names: set[str] = set()
    while definition.row:
        definition = known[definition.row.rpartition("/")[0]]
        names |= definition.spec.row_names
    return names


def written_as(task: Task, tasks: Mapping[str, Task]) -> tuple[Task, int]:
    """The task that stands for this one on the critical path, and the place of its row there. That is the outermost
    fan-out around it, or else the task itself."""
    found = (task, 0)
    for fan_out, row in around(task, tasks) if task.definition.row else ():
        found = (fan_out, row.definition.order)
    return found


def is_visible_from(other: Definition, asker: Definition) -> bool:
    """What is inside a row is found by name only from inside that row."""
    return other.row in (None, asker.row)


def peer_group(definition: Definition) -> tuple[str, str]:
    """What a task shares with its counterparts in the other rows: their fan-out, and their path inside a row. For a
    task that is in no row, it is that task's id."""
    row = definition.row
    return (row.rpartition("/")[0], definition.id.removeprefix(row)) if row else (definition.id, "")


def peer_pattern(definition: Definition) -> str:
    """Its `peer_group` as an id, with `ANY_ROW` in the place of its row's name."""
    fan_out, inside = peer_group(definition)
    return f"{fan_out}/{ANY_ROW}{inside}" if definition.row else definition.id


def patterns_matching(task: str) -> list[str]:
    """Each `peer_pattern` that a task in a row could have. It needs only the id, so the task may have left the plan."""
    names = task.split("/")
    return ["/".join([*names[:place], ANY_ROW, *names[place + 1 :]]) for place in range(1, len(names))]


def rows_to_tolerate(fan_out: Task) -> list[Task]:
    """The failed rows of a fan-out that has nothing else left to do, if there are no more than its `tolerate`."""
    if fan_out.rows_to_start:
        return []
    allowed = fan_out.spec.tolerated(len(fan_out.children))
    if len(fan_out.pending) > allowed or not all(row.is_stuck for row in reversed(fan_out.pending.values())):
        return []
    results = (row.status.result for row in fan_out.active_children.values())
    tolerated_before = sum(bool(result and result.error) for result in results)
    return [
        fan_out.pending[row] for row in sorted(fan_out.pending) if len(fan_out.pending) + tolerated_before <= allowed
    ]


def tolerant_of(failed: Iterable[Task], tasks: Mapping[str, Task]) -> set[str]:
    """The fan-outs that can still finish although some of these tasks are in their rows."""
    rows: dict[str, set[str]] = {}
    for fan_out, row in (pair for task in failed for pair in around(task, tasks)):
        if fan_out.definition.kind.has_rows:
            rows.setdefault(fan_out.id, set()).add(row.id)
    return {one for one, failing in rows.items() if len(failing) <= tasks[one].spec.tolerated(len(tasks[one].children))}
