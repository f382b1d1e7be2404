"""What a person decides about a task. Each checks first, so a refusal changes nothing."""

import unicodedata
from collections.abc import Callable, Mapping, Sequence

from orchestrate_kit.core.attempt import Failure
from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.record import replace
from orchestrate_kit.core.spec import Spec
from orchestrate_kit.core.task import FAILURES, Kind, Reason, State, Task
from orchestrate_kit.core.transitions import Event
from orchestrate_kit.core.wording import listing, printable, suggest
from orchestrate_kit.engine import attempt as attempts
from orchestrate_kit.engine.define.written import define, written_tasks
from orchestrate_kit.engine.inputs.inputs import Inputs
from orchestrate_kit.engine.replays import Replays
from orchestrate_kit.engine.reuse import resolving as shortcuts
from orchestrate_kit.engine.state.context import RunContext
from orchestrate_kit.engine.state.index import key_of
from orchestrate_kit.engine.state.plan_state import PlanState
from orchestrate_kit.engine.values.calling import output_from
from orchestrate_kit.readers.native import Source
from orchestrate_kit.store.records import OutputRecord

Discard = Callable[[str], None]  # gives up a task's attempt under way, if it has one


def find_task(tasks: Mapping[str, Task], name: str) -> Task:
    """By its id, or by the end of its id if only one task has that."""
    name = unicodedata.normalize("NFC", str(name))
    if name in tasks:
        return tasks[name]
    matches = [task for task in tasks if task.endswith(f"/{name}")]
    if len(matches) == 1:
        return tasks[matches[0]]
    if matches:
        raise PlanError(f"`{name}` could be {listing(matches)}. Give the full id.")
    parent = tasks.get(name.rpartition("/")[0])
    near = [task.id for task in tasks.values() if task.parent is parent] or [task for task in tasks if "/" not in task]
    hint = suggest(name, tasks) or f" The tasks are {listing(near, 8)}."
    raise PlanError(f"There is no task `{name}`.{hint}")


def accept(state: PlanState, names: Sequence[str]) -> list[str]:
    """With no names, accepts every task that is READY."""
    tasks = state.machine.tasks
    chosen = [find_task(tasks, name) for name in names]
    for task in chosen:
        if not task.status.finished:
            raise PlanError(f"`{task.id}` has no result to accept yet. See `%plan why {task.id}`.")
    ready = [task for task in dict.fromkeys(chosen or tasks.values()) if task.status.state is State.READY]
    for task in ready:
        assert task.status.result
        state.accept(task.id, task.status.result.origin)
        state.machine.fire(task, Event.ACCEPTED)
    return [task.id for task in ready]


def reject(state: PlanState, name: str, note: str, discard: Discard, replays: Replays) -> str | None:
    """Returns words for the person if the note was given before, and so changes nothing."""
    task = find_task(state.machine.tasks, name)
    if replays.is_old_rejection(state, task, printable(note)):
        led_to = "Its result was made with" if task.status.finished else "It has been rejected with"
        return f"{led_to} that note already, so `{task.id}` is unchanged. For a new attempt, use `%plan retry`."
    if not task.status.finished:
        raise PlanError(f"`{task.id}` has no result to reject yet. See `%plan why {task.id}`.")
    if not note.strip():
        raise PlanError("Say what is wrong with the result: the next attempt is given your note.")
    _redo(state, task, discard)
    state.decide(task.definition, rejections=(*state.decisions(task.definition).rejections, printable(note)))
    return None


def answer(state: PlanState, name: str, text: str, replays: Replays) -> str | None:
    """Returns words for the person if the answer was given before, and so changes nothing."""
    tasks = state.machine.tasks
    task = find_task(tasks, name)
    if replays.is_old_answer(state, task, printable(text)):
        asks = task.status.reason is Reason.QUESTION
        question = f" It now asks: {task.status.detail} If your answer to that is the same, give it again." * asks
        return f"`{task.id}` has had that answer already, so nothing has changed.{question}"
    if task.status.reason is not Reason.QUESTION:
        asking = [other.id for other in tasks.values() if other.status.reason is Reason.QUESTION]
        hint = f" Questions are open on {listing(asking)}." if asking else ""
        raise PlanError(f"`{task.id}` has not asked anything.{hint}")
    if not text.strip():
        raise PlanError(f"The answer is empty. `{task.id}` asks: {task.status.detail}")
    earlier = state.decisions(task.definition).answers
    state.decide(task.definition, answers=(*earlier, (task.status.detail, printable(text))))
    state.machine.fire(task, Event.ANSWERED, detail="")
    return None


def retry(state: PlanState, name: str | None, everything: bool, discard: Discard) -> list[str]:
    """On a parent, or with no task, touches only the failed tasks below it, unless `everything`."""
    machine = state.machine
    roots = [find_task(machine.tasks, name)] if name else [task for task in machine.tasks.values() if not task.parent]
    if everything or (name and not roots[0].children):
        chosen = [task for task in roots if name or not task.status.given]
    else:
        chosen = [task for root in roots for task in root.subtree() if task.status.reason in FAILURES]
    for task in chosen:
        if machine.holds(task):
            _redo(state, task, discard)
    return [task.id for task in chosen]


def _redo(state: PlanState, root: Task, discard: Discard) -> None:
    for task in root.subtree():
        definition, status = task.definition, task.status
        discard(task.id)
        key = (
            key_of(definition, status.fingerprint)
            if status.fingerprint
            else state.reuse.latest_key.get(definition.stable_id)
        )
        if key and status.reason not in FAILURES:  # a failed task has no result to refuse
            state.void(task.id, key)
        if state.override(definition) or definition.stable_id in state.reuse.blocked:
            state.decide(definition, override=None)
    for task in [root, *(task for task in root.subtree() if task.status.given and root.status.given)]:
        state.machine.reset(task)


def override(context: RunContext, name: str, value: object, discard: Discard, replays: Replays) -> str | None:
    state = context.state
    task = find_task(state.machine.tasks, name)
    if task.definition.subtasks or task.definition.kind in (Kind.FAN_OUT, Kind.CHECK):
        raise PlanError(f"The result of `{task.id}` is assembled from other tasks. Override one of those.")
    try:
        value = context.output_type(task.spec.output).from_value(value) if task.spec.output else value
        draft = output_from(value, context.names.codec)
    except Failure as failure:
        raise PlanError(f"`{task.id}` cannot take that value. {failure.detail}") from None
    if replays.is_old_override(state, task, draft.digest):
        return f"That value was set and then rejected, so `{task.id}` is unchanged. To set it anyway, do so again."
    given = shortcuts.given_digest(task, context) if not task.unmet else ""
    earlier, cost = state.override(task.definition), sum(one.status.cost for one in task.subtree())
    if earlier and state.output(earlier).digest == draft.digest:  # the same record, so that an accept of it stands
        record = earlier
    else:
        stored = OutputRecord("", draft.value.codec, draft.digest, draft.preview)
        record = state.add_output(task.id, stored, draft.value).record
    cost = state.decisions(task.definition).override_cost if earlier else cost
    state.decide(task.definition, override=record, override_inputs=given, override_cost=cost)
    discard(task.id)
    state.machine.reset(task)
    if task.runnable and isinstance(shortcut := shortcuts.find(Inputs(task, context)), shortcuts.Resolved):
        attempts.take_shortcut(state, task, 0, shortcut)
    return None


def drop(context: RunContext, name: str) -> str:
    machine = context.state.machine
    if not any(f"/{task}".endswith(f"/{name}") for task in machine.tasks) and _was_dropped(context.state, name):
        return name  # the notebook is being run again
    task = find_task(machine.tasks, name)
    inside = set(task.subtree())
    dependents = {other: None for one in inside for other in machine.dependents_of(one) if other not in inside}
    if needing := [other.id for other in dependents if not other.definition.implied]:
        raise PlanError(f"`{task.id}` is needed by {listing(needing)}. Drop or edit those first.")
    if task.definition.row or task.definition.implied:
        raise PlanError(
            f"`{task.id}` follows from its parent's definition. Edit that, or use `tolerate` or `override`."
        )
    siblings = task.parent.parts() if task.parent else [one for one in machine.tasks.values() if not one.parent]
    if sum(not one.definition.implied for one in siblings) == 1 and not (
        task.parent and task.parent.spec.has_work and not task.definition.spawned
    ):
        raise PlanError(
            f"`{task.id}` is the only task "
            + (f"of `{task.parent.id}`. Drop that instead." if task.parent else "of the plan.")
        )
    if task in set(written_tasks(machine)):
        document = context.state.document()
        define(context, Source(document.model_copy(update={"tasks": _without(document.tasks, task.id.split("/"))})))
    elif task.parent and task.parent.status.output:
        context.state.decide(task.definition, dropped=task.parent.status.output.record)
        machine.remove(task)
        for closing in dependents:
            needs = {key: other for key, other in closing.definition.needs.items() if other != task.id}
            machine.edit(closing, replace(closing.definition, needs=needs))
            machine.reset(closing)
        machine.review(task.parent)
    return task.id


def _was_dropped(state: PlanState, name: str) -> bool:
    """Whether a spawned task of this name was dropped. One that is written comes back with its `%%plan` cell."""
    sql = "FROM journal WHERE kind = 'decisions' AND (data->>'$.decisions.dropped') NOTNULL AND suffix(task, ?)"
    return bool(state.journal.query(sql, f"/{name.rpartition('/')[2]}"))


def _without(tasks: Mapping[str, Spec], path: list[str]) -> dict[str, Spec]:
    first, *rest = path
    if not rest:
        return {name: spec for name, spec in tasks.items() if name != first}
    return {**tasks, first: tasks[first].model_copy(update={"tasks": _without(tasks[first].tasks or {}, rest)})}
