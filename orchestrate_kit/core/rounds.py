"""The children of a loop and of a reduce, which are made one at a time and are named 1, 2, 3.

When a round has completed, the state machine queues its parent again, whose kind then gives the next round or none.
Each round depends on the one before it. If an early one is reset, the later ones are removed and decided anew.
"""

from collections.abc import Mapping

from orchestrate_kit.core.children import ANY_ROW, declare
from orchestrate_kit.core.key_traits import Is
from orchestrate_kit.core.kinds import Kind
from orchestrate_kit.core.spec import ITEMS, Spec, keys_with
from orchestrate_kit.core.task import Definition


def declare_round(parent: Definition, number: int | None, defaults: Spec | None) -> list[Definition]:
    """The tasks of one round. With no `number`, they stand for those of any round."""
    name, spec, kind = str(number or ANY_ROW), parent.spec.without(*keys_with(Is.LOOPS_OWN)), None
    if parent.spec.when and spec.has_work:  # like its parent, it is not skipped for reading a skipped task
        spec = spec.model_copy(update={"when": "true"})
    if parent.kind is Kind.REDUCE:
        level = {"for_each": [] if number and number > 1 else spec.reduce, "each": ITEMS, "key": None, "tolerate": "0"}
        spec, kind = spec.without("reduce").model_copy(update=level), Kind.LEVEL
    return list(declare(name, spec, parent, defaults, (number or 1) - 1, spawned=True, row_id=name, kind=kind))


def round_before(definition: Definition, known: Mapping[str, Definition]) -> str | None:
    """The id of the round before this task, if it is a round and is not the first."""
    is_later_row = definition.order and definition.row == definition.id
    parent = definition.parent if is_later_row else None
    return f"{parent}/{definition.order}" if parent and known[parent].kind.has_rounds else None


def previous(definition: Definition, known: Mapping[str, Definition]) -> str | None:
    """The id of the round that `previous` means for a task. None in a first round, and outside any loop."""
    while definition.row:
        row, definition = known[definition.row], known[definition.row.rpartition("/")[0]]
        if definition.kind is Kind.LOOP:
            return round_before(row, known)
    return None
