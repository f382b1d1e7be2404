"""Puts right a store whose process died. It needs only the file, spends nothing, and is one commit."""

import re
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from orchestrate_kit.core import endings
from orchestrate_kit.core.attempt import Ending, Stop
from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.record import replace
from orchestrate_kit.core.spec import TEMPLATED, Spec
from orchestrate_kit.core.task import Reason, State, Task
from orchestrate_kit.engine.defining.linking import factors
from orchestrate_kit.engine.memory.reuse import key_of
from orchestrate_kit.engine.memory.state import PlanState
from orchestrate_kit.engine.values import templates
from orchestrate_kit.engine.values.outputs import BUILT_IN_TYPES
from orchestrate_kit.store.records import AttemptRecord

LOST = Stop(Ending.LOST, Reason.LOST, "Its process ended while it was running.")


@dataclass
class Recovery:
    """What recovery changed."""

    lost: list[str] = field(default_factory=list)
    settled: dict[str, State] = field(default_factory=dict)
    uncertain_usd: float = 0.0


def recover(state: PlanState) -> Recovery:
    """Only for a state that was just loaded under the store's lock, which proves that no run is live."""
    machine, found = state.machine, Recovery()
    for run in [run for run in state.runs.values() if run.outcome is None]:
        state.set_run(replace(run, seconds=max(0.0, state.journal.last_written - run.started), outcome="lost"))
    charged: dict[int, float] = {}
    in_batches = {one.call.number for one in state.batched.values()}  # these are still under way
    for call in [call for call in state.ledger.open.values() if call.number not in in_batches]:
        state.add_call(replace(call, open=False, uncertain=True))
        charged[call.attempt] = charged.get(call.attempt, 0.0) + call.cost.usd
    found.uncertain_usd = sum(charged.values())
    for task in [task for task in machine.tasks.values() if task.status.state is State.RUNNING]:
        found.lost.append(task.id)
        _log_loss(state, task)
        endings.stop(machine, task, LOST, charged.get(task.status.attempt, 0.0))
    before = len(machine.changes.moves)
    machine.settle(machine.tasks.values())
    found.settled = {move.task: move.status.state for move in machine.changes.moves[before:]}
    state.commit()
    return found


def _log_loss(state: PlanState, task: Task) -> None:
    definition, status = task.definition, task.status
    number = state.tally(definition.lineage).attempts + 1
    key = key_of(definition, status.fingerprint) if status.fingerprint else ""
    record = AttemptRecord(status.attempt, status.run, LOST.ending, number, LOST.reason, LOST.detail)
    state.add_attempt(task.id, replace(record, lineage=definition.lineage, key=key))


def missing_names(tasks: Iterable[Task], namespace: Container[str]) -> list[str]:
    """The notebook names that these tasks use and that are not defined. Nothing is imported or unpickled."""
    missing: dict[str, None] = {}
    for task in tasks:
        fan_outs = (
            [one.spec for one in (task, *task.ancestors()) if one.spec.for_each is not None]
            if task.definition.row or task.spec.for_each is not None
            else []
        )
        bound = {
            *task.definition.reads,
            *templates.BUILTINS,
            templates.RESULT,
            *(name for spec in fan_outs for name in (spec.each, *factors(spec))),
        }
        bound |= {other.rpartition("/")[2] for other in task.definition.reads.values()}
        if not task.definition.closing:
            missing |= dict.fromkeys(name for name in _names_in(task.spec, bound) if name not in namespace)
    return list(missing)


def _names_in(spec: Spec, bound: set[str]) -> Iterator[str]:
    for reference in (spec.python, *spec.check_functions, *spec.function_tools):
        if isinstance(reference, str) and ":" not in reference:
            yield reference.partition(".")[0]
    if isinstance(spec.output, str) and ":" not in spec.output:
        unquoted = re.sub(r"""(["']).*?\1""", "", spec.output)
        yield from set(re.findall(r"(?<![.\w])[^\W\d]\w*", unquoted)) - BUILT_IN_TYPES.keys() - {"None"}
    with suppress(PlanError):
        sources = [source for source in factors(spec).values() or [spec.for_each] if isinstance(source, str)]
        texts = [] if spec.literal else [text for key in TEMPLATED for text in spec.templates(key)]
        expressions = [
            *map(templates.source_expression, sources),
            *(one for text in texts for one in templates.split(text)[1]),
        ]
        yield from (name for one in expressions for name in templates.slot(one, bound).variables if name not in bound)
    for child in (spec.tasks or {}).values():
        yield from _names_in(child, bound | {*(spec.tasks or ()), child.each, *factors(child)})
