"""Lets a replay make the same random draws as the run that was exported.

A task's draws come from its stable id. That id is kept when the task is renamed or its row is corrected, so it can
differ from the one that the same task gets in a new store. An export lists the ids that differ. It also lists each
row's turn in a balanced assignment, which depends on the order in which rows were added.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path

from msgspec import MsgspecError, json

from orchestrate_kit.core import fan_outs
from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.record import Record
from orchestrate_kit.core.spec import SEED, Spec
from orchestrate_kit.core.task import digest
from orchestrate_kit.core.tree import Task, unlike_children, walk
from orchestrate_kit.engine.state import recorded
from orchestrate_kit.engine.state.results import Results
from orchestrate_kit.tables import blocks, grids
from orchestrate_kit.tables.identity import identify
from orchestrate_kit.values import templates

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


def turn_of(task: Task, within: Sequence[str], results: Results, replayed: Mapping[str, str]) -> tuple[str, int]:
    """For `balanced`: what the task's stratum draws by, and the number of its row there. Raises PlanError."""
    if recorded_turn := replayed.get(_turn_id(task.definition.stable_id, within)):
        stratum, _, number = recorded_turn.partition("#")
        return stratum, int(number)
    around = fan_outs.around(task, results.state.machine.tasks)
    for fan_out, row in islice((pair for pair in around if pair[0].definition.kind.has_rows), 1):
        turns = results.table(output.record).turns if (output := fan_out.status.output) else {}
        if found := turns.get(blocks.name_of(within)):
            stratum, turn = found["rows"][row.definition.order]
            return digest(task.definition.shared_id, fan_out.definition.stable_id, stratum), turn
    raise PlanError("`balanced` shares out among the rows of a fan-out, so write it in one's rows or their steps")


def _turn_id(stable_id: str, within: Sequence[str]) -> str:
    return digest(stable_id, list(within))


def to_export(results: Results, replayed: Callable[[], Mapping[str, str]]) -> Iterator[dict[str, str]]:
    """The lines of `FILE`. `replayed` gives what `read` does for this plan, and is called only if the plan may draw."""
    state = results.state
    unlike = list(walk(state.machine.tasks.roots(), unlike_children))
    specs = {id(task.spec): task.spec for task in unlike}
    has_seeds = any(SEED in task.status.fingerprint.work for task in unlike if task.status.fingerprint)
    if not (has_seeds or templates.may_draw(state.settings.context) or any(map(_may_draw, specs.values()))):
        return
    parents: dict[Task | None, tuple[str, list[str]]] = {None: ("", [])}  # each one's new id, and those of its rows
    for task in state.machine.every_task():
        (parent, row_ids), definition = parents[task.parent], task.definition
        new_id = digest(parent, row_ids[definition.order] if row_ids else definition.name)
        if task.children:
            parents[task] = (new_id, _new_row_ids(task, results))
        if (drawn_as := replayed().get(definition.stable_id, definition.stable_id)) != new_id:
            yield {"task": task.id, "new_id": new_id, "drawn_as": drawn_as}
        expressions = () if definition.kind.is_template or not definition.row else templates.expressions_in(task.spec)
        for within in {within for expression in expressions for within in templates.strata_in(expression)}:
            turn = "{}#{}".format(*turn_of(task, within, results, replayed()))
            yield {"task": task.id, "new_id": _turn_id(new_id, within), "drawn_as": turn}


def _may_draw(spec: Spec) -> bool:
    return any(templates.may_draw(f"{{{{ {expression} }}}}") for expression in templates.expressions_in(spec))


def _new_row_ids(task: Task, results: Results) -> list[str]:
    if not (task.definition.kind.has_rows and task.status.output):
        return []
    table = results.table(task.status.output.record)
    row_ids = identify(grids.unrepeated(table), ())
    return grids.repeated_ids(row_ids, table.shape[-1]) if table.repeats else row_ids
