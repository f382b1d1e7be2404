"""Lets a replay make the same random draws as the run that was exported.

A task's draws come from its stable id. That id is kept when the task is renamed or its row is corrected, so it can
differ from the one that the same task gets in a new store. An export lists the ids that differ.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from msgspec import MsgspecError, json

from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.record import Record
from orchestrate_kit.core.spec import EXPRESSIONS, TEMPLATED, Spec
from orchestrate_kit.core.task import digest
from orchestrate_kit.core.tree import Task
from orchestrate_kit.engine.state import recorded
from orchestrate_kit.engine.state.results import Results
from orchestrate_kit.tables import grids
from orchestrate_kit.tables.identity import identify
from orchestrate_kit.values.templates import may_draw

FILE = "draws.jsonl"


class _Line(Record, frozen=True):
    new_id: str
    drawn_as: str


def read(names: Iterable[str], own_store: Path) -> dict[str, str]:
    """From the exports that `recorded` names: a task's stable id here -> the id that it draws by. Raises PlanError."""
    found: dict[str, str] = {}
    for path in (recorded.locate(name, own_store).with_name(FILE) for name in names):
        try:
            lines = json.Decoder(_Line).decode_lines(path.read_text("utf-8-sig")) if path.is_file() else []
        except (MsgspecError, OSError, UnicodeError) as error:
            raise PlanError(f"{path} cannot be read: {error}.") from None
        found = {line.new_id: line.drawn_as for line in lines} | found
    return found


def to_export(results: Results, replayed: Callable[[], Mapping[str, str]]) -> Iterator[dict[str, str]]:
    """The lines of `FILE`. `replayed` gives what `read` does for this plan, and is called only if the plan may draw."""
    state = results.state
    specs = {id(task.spec): task.spec for task in state.machine.tasks.values()}
    if not may_draw(state.settings.context) and not any(map(_may_draw, specs.values())):
        return
    parents: dict[Task | None, tuple[str, list[str]]] = {None: ("", [])}  # each one's new id, and those of its rows
    for task in state.machine.every_task():
        (parent, row_ids), definition = parents[task.parent], task.definition
        new_id = digest(parent, row_ids[definition.order] if row_ids else definition.name)
        if task.children:
            parents[task] = (new_id, _new_row_ids(task, results))
        if (drawn_as := replayed().get(definition.stable_id, definition.stable_id)) != new_id:
            yield {"task": task.id, "new_id": new_id, "drawn_as": drawn_as}


def _may_draw(spec: Spec) -> bool:
    slots = (f"{{{{ {expression} }}}}" for _, expression in spec.expressions(*EXPRESSIONS))
    return any(map(may_draw, (*slots, *(text for key in TEMPLATED for text in spec.templates(key)))))


def _new_row_ids(task: Task, results: Results) -> list[str]:
    if not (task.definition.kind.has_rows and task.status.output):
        return []
    table = results.table(task.status.output.record)
    row_ids = identify(grids.unrepeated(table), ())
    return grids.repeated_ids(row_ids, table.shape[-1]) if table.repeats else row_ids
