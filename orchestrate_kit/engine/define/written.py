"""Updates the task tree to match the written plan, resetting as few tasks as possible."""

from collections import ChainMap, defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from orchestrate_kit.core.children import declare
from orchestrate_kit.core.errors import MissingName, Mistake, PlanError
from orchestrate_kit.core.key_traits import Is
from orchestrate_kit.core.kinds import Kind
from orchestrate_kit.core.machine import Machine
from orchestrate_kit.core.record import replace
from orchestrate_kit.core.rows import RowSet
from orchestrate_kit.core.spec import MAX_TASKS, Document, Spec, keys_with
from orchestrate_kit.core.task import Definition, State
from orchestrate_kit.core.tree import Task
from orchestrate_kit.engine.define.linker import Definitions, Linker
from orchestrate_kit.engine.define.notebook_names import note_globals
from orchestrate_kit.engine.define.renames import with_identities
from orchestrate_kit.engine.define.requests import check_requests
from orchestrate_kit.engine.define.schemas import note_schemas
from orchestrate_kit.engine.kinds.registry import KINDS
from orchestrate_kit.engine.state import recorded
from orchestrate_kit.engine.state.context import RunContext
from orchestrate_kit.engine.state.plan_state import PlanState
from orchestrate_kit.models.prices import DEFAULT_MODELS
from orchestrate_kit.readers.native import Source
from orchestrate_kit.store.records import dump
from orchestrate_kit.values import templates


@dataclass
class Edit:
    added: list[str] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)
    dropped: list[str] = field(default_factory=list)
    settings_changed: bool = False
    cycles: list[str] = field(default_factory=list)  # a description of each cycle in the edited plan

    def __bool__(self) -> bool:
        return bool(self.added or self.changed or self.dropped or self.settings_changed)


def define(context: RunContext, source: Source) -> Edit:
    """Applies a written plan and says what changed. Raises PlanError, having changed nothing, if it has a mistake."""
    edit = apply(context.state, source.document, definitions_of(context, source))
    note_globals(context.state, context.names.namespace)
    note_schemas(context)
    return edit


def apply(state: PlanState, document: Document, definitions: Mapping[str, Definition]) -> Edit:
    before, settings = state.plan, document.settings
    files = before.files if before.models else state.unused_files_folder(state.journal.path.stem)
    state.set_document(document)
    state.set_plan(replace(before, settings=settings, models=before.models or DEFAULT_MODELS))
    if files and state.home / files != state.files_folder:
        state.set_plan(replace(state.plan, files=files))
    edit = _apply(state, definitions)
    edit.settings_changed = bool(before.models) and before.settings != settings
    if before.settings.defaults != settings.defaults:  # spawning again is free, and hands down the new defaults
        for task in [task for task in state.machine.tasks.values() if _has_spawned(task)]:
            state.machine.reset(task)
    edit.cycles = list(map(str, state.machine.shape.cycles))
    return edit


def definitions_of(context: RunContext, source: Source) -> dict[str, Definition]:
    """The written tasks with their names resolved. It reads only the settings and the written tasks of the state."""
    document, machine = source.document, context.state.machine
    if not document.tasks:
        raise PlanError("The plan has no tasks. Write `tasks:`, then an indented line such as `first: Say hello.`")
    declared = {
        one.id: one
        for place, (name, spec) in enumerate(document.tasks.items())
        for one in declare(name, spec, None, document.defaults, place)
    }
    live = {task.id: task.definition for task in written_tasks(machine)}
    asleep = {task: one for task, (one, _) in machine.dormant.items() if not (one.spawned or one.row)}
    declared = with_identities(declared, live | {task: one for task, one in asleep.items() if task not in live})
    linker = Linker(declared, context.names, document.defaults)
    linked, count = {}, len(declared)
    try:
        if document.context != context.state.settings.context:
            _check_context(document, context)
        _check_recorded(document, context)
        for task, definition in declared.items():
            known = machine.tasks[task].definition if task in machine.tasks else machine.dormant.get(task, [None])[0]
            unchanged = known if known and not _changed_keys(known.spec, definition.spec) else None
            linked[task] = linker.link(definition, unchanged)
            if not unchanged and not definition.spec.done and definition.has_own_keys:
                count += KINDS[definition.kind].try_out(linked[task], context.names, MAX_TASKS - count)
            if definition.has_own_keys and not definition.spec.done:
                check_requests(linked[task], document, context)
    except Mistake as mistake:
        raise PlanError(f"{source.place(mistake.task, mistake.key)}: {mistake.problem}") from None
    return linked


def _check_context(document: Document, context: RunContext) -> None:
    if document.defaults and document.defaults.literal:
        return
    try:
        for expression in templates.split(document.context)[1]:
            templates.slot(expression, ()).evaluate(context.names.__getitem__)
    except MissingName as missing:
        raise Mistake(
            "", "context", f"`{missing.name}` is not a variable in the notebook.{context.names.suggest(missing.name)}"
        ) from None
    except PlanError as error:
        raise Mistake("", "context", str(error)) from None


def _check_recorded(document: Document, context: RunContext) -> None:
    for name in set(document.recorded) - set(context.state.settings.recorded):
        try:
            recorded.locate(name, context.state.journal.path)
        except PlanError as error:
            raise Mistake("", "recorded", str(error)) from None


def _changed_keys(before: Spec, now: Spec) -> set[str]:
    if dump(before) == dump(now):
        return set()
    old, new = before.model_dump(), now.model_dump()
    return {key for key in new if repr(old[key]) != repr(new[key])}  # by repr, because 1 == 1.0 == True


def _has_spawned(task: Task) -> bool:
    return any(child.definition.spawned for child in task.active_children.values()) or bool(task.rows)


def written_tasks(machine: Machine) -> Iterator[Task]:
    """The tasks that are written in the plan's text, as opposed to spawned, parents first."""
    tasks = [task for task in machine.tasks.values() if not task.parent]
    for task in tasks:
        yield task
        tasks += (child for child in task.active_children.values() if not child.definition.spawned)


def _apply(state: PlanState, definitions: Mapping[str, Definition]) -> Edit:
    """Adds, edits and drops tasks to match `definitions`, then resets those that the edits invalidate.

    A dropped task becomes dormant: it leaves the tree but keeps its status, in case it is written into the plan again.
    """
    machine = state.machine
    edit = Edit(dropped=[task.id for task in written_tasks(machine) if task.id not in definitions])
    for dropped in edit.dropped:
        if dropped in machine.tasks:
            machine.remove(machine.tasks[dropped], dormant=True)
    _give_up_old_names(machine, definitions)
    asleep = _dormant_children(machine)
    stale: list[Task] = []
    for definition in definitions.values():
        task = machine.tasks.get(definition.id)
        if task is None:
            edit.added.append(definition.id)
            task = _wake(machine, definition.id, asleep)
        if task and definition.spec.done and task.status.finished and not (task.spec.done or task.definition.spawned):
            continue  # marking a task `done` after it has run keeps its result
        if task and (task.definition.spawned or task.spec.done != definition.spec.done):
            edit.changed.append(task.id)
            machine.reset(task)
            machine.remove(task)
            task = None
        if task is None:
            machine.add(definition)
        elif (keys := _changed_keys(task.spec, definition.spec)) or task.definition != definition:
            edit.changed += [task.id] if keys else []
            stale += [task] if _invalidates(task, definition, keys) else []
            machine.edit(task, definition)
            if "rounds" in keys:
                machine.reconsider(task)
    for task in stale:
        said = state.decisions(task.definition)
        if task.status.finished and (said.answers or said.rejections):  # they were about the task before the edit
            state.decide(task.definition, answers=(), rejections=())
    _reset_invalidated_tasks(machine, stale)
    return edit


def _give_up_old_names(machine: Machine, definitions: Mapping[str, Definition]) -> None:
    """Removes what stands under an id that a renamed task has left or taken, so that no two share a stable id."""
    ids = {one.stable_id: task for task, one in definitions.items()}

    def is_outdated(one: Definition) -> bool:
        return ids.get(one.stable_id, one.id) != one.id or definitions.get(one.id, one).stable_id != one.stable_id

    for task in [task for task in written_tasks(machine) if is_outdated(task.definition)]:
        if machine.holds(task):
            machine.reset(task)
            machine.remove(task)
    gone: set[str | None] = set()
    for definition, _ in sorted(machine.dormant.values(), key=lambda one: one[0].id.count("/")):
        if is_outdated(definition) or (definition.parent in gone and (definition.spawned or definition.row)):
            gone.add(definition.id)
            machine.retire(definition.id)


def _dormant_children(machine: Machine) -> Mapping[str | None, list[Definition]]:
    children: defaultdict[str | None, list[Definition]] = defaultdict(list)
    for definition, _ in machine.dormant.values():
        children[definition.parent].append(definition)
    return children


def _wake(machine: Machine, task: str, asleep: Mapping[str | None, list[Definition]]) -> Task | None:
    """Brings back a dormant task as it was, with all that it had spawned."""
    if task not in machine.dormant:
        return None
    woken = machine.add(*machine.dormant[task])
    spawned = [child for child in asleep.get(task, ()) if child.spawned]
    for child in spawned:
        machine.add(*machine.dormant[child.id])
        spawned += asleep.get(child.id, ())
    return woken


def _invalidates(task: Task, definition: Definition, keys: set[str]) -> bool:
    """Whether a task must be reset now that it has this definition. `keys` are the spec keys that changed."""
    before, status = task.definition, task.status
    if status.given:
        return False
    harmless = {*keys_with(Is.SCHEDULING), *(keys_with(Is.LIMIT) if status.finished and not _has_spawned(task) else ())}
    harmless |= set() if status.finished else {"tolerate"}
    harmless |= {"rounds"} if before.kind is Kind.LOOP and definition.spec.rounds >= len(task.children) else set()
    if before.kind is Kind.GROUP:
        harmless |= {*keys_with(Is.VALIDATION)} - {*keys_with(Is.PATH)}  # they belong to its last child
    elif before.subtasks != definition.subtasks:
        return True
    relinked = any(getattr(before, link) != getattr(definition, link) for link in ("kind", "needs", "reads", "tests"))
    return relinked or before.first_names != definition.first_names or bool(keys - harmless)


def _reset_invalidated_tasks(machine: Machine, stale: list[Task]) -> None:
    """Resets the `stale` tasks, and any task that has started although its dependencies or its parent are not ready."""
    for task in stale:
        machine.reset(task)
    for task in list(machine.tasks.values()):
        if (
            machine.holds(task)
            and task.status.state is not State.QUEUED
            and not task.status.given
            and _is_ahead(task, machine)
        ):
            machine.reset(task)
    for task in list(written_tasks(machine)):
        if task.children and machine.holds(task):
            machine.review(task)


def _is_ahead(task: Task, machine: Machine) -> bool:
    """Whether a task should not have started: its parent's own work is not done, or a dependency is unfinished."""
    parent = task.parent
    if parent and parent.status.skipped:
        return False
    if parent and not (parent.status.waiting or parent.status.finished or parent.is_between_rounds):
        return True
    others = (machine.tasks.get(other) for other in task.definition.dependencies) if task.unmet else ()
    return any(other is None or not other.status.finished for other in others)


def relink(context: RunContext) -> Callable[[], None]:
    """Works out tasks' links again, since a function's parameters may have changed after the plan was defined. So
    may an output's class, whose schema is stored again.

    Raises PlanError for a mistake in a written task. Otherwise it returns a function that applies the new links.
    """
    state, machine = context.state, context.state.machine
    linker = Linker(Definitions(machine.tasks), context.names, state.settings.defaults)
    changed = {}
    for task in machine.tasks.values():
        definition, spec = task.definition, task.spec
        try:
            is_linked = (spec.python or spec.check or spec.tasks) and not task.is_in_template
            if is_linked and (reads := linker.reads_of(definition)) != definition.reads:
                changed[task] = replace(definition, reads=reads)
            elif task.rows and _has_other_links(task.rows, linker):
                changed[task] = definition
        except Mistake:
            if not any(one.definition.spawned for one in (task, *task.ancestors())):
                raise  # a spawned task fails by itself, when its turn comes

    def apply() -> None:
        for task, definition in changed.items():
            machine.edit(task, definition)
        for task in changed:
            machine.reset(task)
        note_schemas(context)

    return apply


def _has_other_links(rows: RowSet, linker: Linker) -> bool:
    known = ChainMap({step.id: step for step in rows.template}, linker.known)  # type: ignore[arg-type]
    inner = Linker(known, linker.names, linker.defaults)
    return any(inner.reads_of(step) != step.reads for step in rows.template)


def merged(document: Document, addition: Document) -> Document:
    """Returns `document` with `addition` merged in. An added task replaces the task of the same name, unless its only
    key is `tasks`: then its subtasks are merged into that task's.
    """
    keys = {key: getattr(addition, key) for key in addition.model_fields_set}
    return document.model_copy(update={**keys, "tasks": _merged_tasks(document.tasks, addition.tasks)})


def _merged_tasks(tasks: Mapping[str, Spec], addition: Mapping[str, Spec]) -> dict[str, Spec]:
    result = dict(tasks)
    for name, spec in addition.items():
        if name in tasks and spec.model_fields_set == {"tasks"}:
            spec = tasks[name].model_copy(update={"tasks": _merged_tasks(tasks[name].tasks or {}, spec.tasks or {})})
        result[name] = spec
    return result
