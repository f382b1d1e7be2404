"""What a task is given: its rendered text, its arguments and other tasks' results.

A task's fingerprint is made from the very same things, here and nowhere else, so the two cannot differ.
"""

import copy
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

from orchestrate_kit.core.errors import PlanError, suggest
from orchestrate_kit.core.task import Fingerprint, Kind, Output, Result, Task, digest
from orchestrate_kit.engine import templates
from orchestrate_kit.engine.bytecode import parameter_uses
from orchestrate_kit.engine.hashing import hash_value
from orchestrate_kit.engine.linking import HANDLE, factors, fillable
from orchestrate_kit.engine.names import Function
from orchestrate_kit.engine.places import FILE_TOOLS, Place, folder_of, matching, workspace_at
from orchestrate_kit.engine.rows import Row, Table, fields_of, table_of
from orchestrate_kit.engine.text import MISSING, as_text
from orchestrate_kit.engine.workbench import Workbench
from orchestrate_kit.store.values import is_frozen
from orchestrate_kit.workers import quoting
from orchestrate_kit.workers.snapshots import file_hash


class Given(NamedTuple):
    """A value that is known by its hashes, and is loaded only if the work has to be done."""

    parts: dict[str, str]
    load: Callable[[], Any]


class Inputs:
    """Any property may raise MissingName, or PlanError if the task cannot be given what it asks for."""

    def __init__(self, task: Task, bench: Workbench) -> None:
        self.task = task
        self.bench = bench
        self.spec = task.spec
        self.kind = task.definition.kind
        self._tasks = bench.state.machine.tasks
        # A closing child works to its parent's words, and its checks see its parent's names.
        self._owner = task.parent if task.definition.closing and task.parent else task
        self._sources: dict[str, str] = {}

    # Names

    @cached_property
    def _row(self) -> dict[str, Any]:
        """The names that its rows give it, the innermost winning."""
        names: dict[str, Any] = {}
        row = self.task.definition.row
        while row and (fan_out := self._tasks[row].parent) and fan_out.status.output:
            item = self.bench.results.table(fan_out.status.output.record).items[self._tasks[row].definition.order]
            names = {fan_out.spec.each: item, **(Row.to_dict(item) if factors(fan_out.spec) else {}), **names}
            row = fan_out.definition.row
        return names

    @property
    def row_digest(self) -> str:
        return hash_value(self._row).digest

    def _identity(self, other: Task) -> Output | Result | None:
        return other.status.output if self.task.definition.is_inside(other.id) else other.status.result

    def _result(self, name: str, task: str) -> Given:
        """Another task's result or, for an ancestor, that task's own output."""
        other, results = self._tasks[task], self.bench.results
        identity = self._identity(other)
        load = results.own if self.task.definition.is_inside(task) else results.of
        return Given({f"input:{name}": identity.digest if identity else ""}, partial(load, other))

    def _value(self, name: str) -> Any:
        reads, names = self._owner.definition.reads, self.bench.names
        if name in self._row:
            return self._row[name]
        if name in reads:
            return self._result(name, reads[name]).load()
        return templates.BUILTINS[name] if name in templates.BUILTINS and name not in names else names[name]

    # Text

    def pieces(self, template: str, missing: str = MISSING, later: str = "") -> tuple[tuple[str, ...], list[str]]:
        """The plain texts of a template, and the values that go between them. The slot `later` is left empty."""
        if self._owner.spec.literal:
            return (template,), []
        texts, expressions = templates.split(template)
        return texts, ["" if expression == later else self._fill(expression, missing) for expression in expressions]

    def _fill(self, expression: str, missing: str) -> str:
        reads, bench = self._owner.definition.reads, self.bench
        slot = templates.slot(expression, reads)
        if slot.wants_folder:
            [name] = slot.variables
            if not (folder := folder_of(self._tasks[reads[name]], bench.state) if name in reads else None):
                raise PlanError(f"`{name}` has no folder: it is not a task with a `workspace` or `produces`.")
            return str(folder)
        sources: dict[str, str] = {}
        for name in slot.variables:
            if name in reads:
                sources |= self._result(name, reads[name]).parts
            elif name not in self._row and name in bench.names:
                sources[f"variable:{name}"] = bench.names.variable_digest(name)
        self._sources |= sources
        if not self._row.keys().isdisjoint(slot.variables):
            text = as_text(slot.evaluate(self._value), missing)
            self._sources[f"row:{expression}"] = digest(text)
            return text
        if (key := (expression, missing, *sources.items())) in bench.texts:
            return bench.texts[key]
        return bench.remember(key, as_text(slot.evaluate(self._value), missing))

    def _render(self, template: str) -> str:
        return templates.join(*self.pieces(template))

    @cached_property
    def prompt(self) -> str:
        return self._render(self._owner.spec.prompt or "")

    @property
    def prompt_pieces(self) -> list[tuple[str, bool]]:
        """The prompt in parts, each marked if it comes from the task's row or from a task inside that row."""
        reads, inside = self.task.definition.reads, f"{self.task.definition.row}/"
        texts, values = self.pieces(self.spec.prompt or "")
        pieces = [(texts[0], False)]
        for expression, value, text in zip(
            templates.split(self.spec.prompt or "")[1] if values else (), values, texts[1:], strict=True
        ):
            names = templates.slot(expression, reads).variables
            pieces += [
                (value, any(name in self._row or f"{reads.get(name)}/".startswith(inside) for name in names)),
                (text, False),
            ]
        return pieces

    def command(self, template: str, is_check: bool = False) -> Callable[[Any], str]:
        """A function from the result that is being checked, if any, to the script."""
        texts, values = self.pieces(template, "", templates.RESULT if is_check else "")
        holes = [is_check and one == templates.RESULT for one in templates.split(template)[1]] if values else []
        return lambda result: quoting.fill(
            texts, [as_text(result, "") if hole else value for hole, value in zip(holes, values, strict=True)]
        )

    @cached_property
    def success(self) -> str:
        return self._render(self.spec.success).strip()

    @cached_property
    def context(self) -> str:
        return plan_context(self.bench)

    @cached_property
    def goals(self) -> list[tuple[str, str]]:
        """The prompts of its ancestors, outermost first."""
        goals, bench = [], self.bench
        for ancestor in self._owner.ancestors():
            if ancestor.definition.kind is Kind.AGENT:
                key = (ancestor.id, ancestor.status.attempt)
                goals.append((ancestor.id, bench.texts.get(key) or bench.remember(key, Inputs(ancestor, bench).prompt)))
        return goals[::-1]

    # Files

    @cached_property
    def place(self) -> Place:
        """A subtask works where its parent did. Below a group with a workspace, each task has that workspace."""
        state = self.bench.state
        for task in self._lineage if self.kind is not Kind.FAN_OUT else ():
            written, output = task.spec.workspace, task.status.output
            if task.definition.kind is Kind.FAN_OUT:
                continue  # its rows have its keys
            if (
                task is not self.task
                and output
                and output.files
                and (written or state.path(output.files.folder).is_relative_to(state.home))
            ):
                return Place(state.path(output.files.folder))
            if written:
                [path] = task.spec.templates("workspace")
                scope = self if task is self.task else Inputs(task, self.bench)
                return workspace_at(scope._render(path), isinstance(written, dict), state)
        return Place(private=self.kind is Kind.AGENT and any(tool in FILE_TOOLS for tool in self.spec.tools))

    @cached_property
    def produces(self) -> list[str]:
        return list(map(self._render, self.spec.produces))

    @cached_property
    def files(self) -> dict[str, Path]:
        """Its input files by name. The subtasks that an agent spawns are given that agent's."""
        parent, definition = self.task.parent, self.task.definition
        if not self.spec.files:
            inherits = parent and parent.definition.kind is Kind.AGENT and definition.spawned and not definition.closing
            return Inputs(parent, self.bench).files if parent and inherits else {}
        return matching(
            map(self._render, self.spec.files),
            self.place.base,
            self.bench.state,
            "There is no file `{pattern}` in {base}.",
        )

    @property
    def folders(self) -> dict[str, Path]:
        """Where its dependencies' files are."""
        named = (self.task.definition.needs | self.task.definition.reads).items()
        return {name: folder for name, other in named if (folder := folder_of(self._tasks[other], self.bench.state))}

    # Other tasks' results

    @cached_property
    def _lineage(self) -> list[Task]:
        return [self.task, *self.task.ancestors()]

    @cached_property
    def needed(self) -> dict[str, Given]:
        """What it and its ancestors list under `needs`, except where a prompt already says what it wants."""
        needed: dict[str, Given] = {}
        for task in reversed(self._lineage):
            if needs := task.definition.needs:
                templated = task.definition.kind in (Kind.AGENT, Kind.FAN_OUT)
                read = {*self.task.definition.reads.values()} if self.kind is Kind.AGENT else set()
                read |= {*task.definition.reads.values()} if templated else set()
                needed |= {name: self._result(name, other) for name, other in needs.items() if other not in read}
        return needed

    @cached_property
    def attached(self) -> dict[str, Given]:
        """What an agent is shown beside its prompt."""
        attached, definition, parent = dict(self.needed), self.task.definition, self.task.parent
        has_output = parent and parent.status.output and parent.definition.kind is not Kind.FAN_OUT
        if parent and has_output and parent.id not in definition.reads.values():
            given = self._result("its parent's output", parent.id)
            attached = {f"output of {parent.definition.name}": given, **attached}
        if parent and definition.is_row and self.prompt and not any(label[:4] == "row:" for label in self._sources):
            item = self._row[parent.spec.each]
            attached[parent.spec.each] = Given({f"row:{parent.spec.each}": hash_value(item).digest}, lambda: item)
        return attached

    @cached_property
    def dependencies(self) -> dict[str, Given]:
        """Its own dependencies, by the names that it uses for them."""
        definition = self.task.definition
        read = {name: other for name, other in definition.reads.items() if not definition.is_inside(other)}
        return {name: self._result(name, other) for name, other in (definition.needs | read).items()}

    def _effects(self) -> Iterator[tuple[str, str]]:
        """Work upstream that may have changed what it finds, whatever that work returned."""
        for task in self._lineage:
            definition = task.definition
            if task is not self.task and task.status.output and task.status.output.effects:
                yield "effects of its parent", task.status.output.effects
            if definition.needs or definition.reads:
                read = {} if definition.kind is Kind.FAN_OUT else definition.reads
                for name, other in (definition.needs | read).items():
                    if (identity := self._identity(self._tasks[other])) and identity.effects:
                        yield f"effects:{name}", identity.effects

    # Arguments

    def arguments(self, function: Function, *, is_check: bool = False) -> dict[str, Given]:
        """What fills each parameter, apart from the `task` handle and a check's result."""
        args, reads = self._owner.spec.args or {}, self._owner.definition.reads
        given = {}
        for parameter in fillable(function, is_check):
            name = parameter.name
            if name in args:
                given[name] = self._argument(name, args[name])
            elif name == HANDLE:
                continue
            elif name in self._row:
                given[name] = _row_argument(name, self._row[name], function)
            elif name in reads:
                given[name] = self._result(name, reads[name])
            elif name in self._columns:
                given[name] = _row_argument(name, self._columns[name], function)
            elif parameter.default is parameter.empty:
                hint = suggest(name, [*self._row, *map(str, self._columns)])
                raise PlanError(f"Nothing fills the parameter `{name}` of `{function.name}`.{hint}")
        if any(parameter.kind is parameter.VAR_KEYWORD for parameter in function.parameters):
            given |= {name: self._argument(name, value) for name, value in args.items()}
        return given

    @cached_property
    def _columns(self) -> dict[Any, Any]:
        return {name: cell for item in self._row.values() for name, cell in (fields_of(item) or {}).items()}

    def _argument(self, name: str, value: Any) -> Given:
        names, label = self.bench.names, f"argument:{name}"
        parts = names.fingerprint(label, names.codec.thaw(value)) if is_frozen(value) else {label: digest(value)}
        return Given(parts, partial(names.codec.thaw, value))

    def takes_handle(self, function: Function) -> bool:
        named = any(parameter.name == HANDLE for parameter in function.parameters)
        return named and HANDLE not in (self._owner.spec.args or {})

    def _call_parts(self, function: Function, *, is_check: bool = False) -> dict[str, str]:
        parts = dict(function.fingerprint)
        for given in self.arguments(function, is_check=is_check).values():
            parts |= given.parts
        if self.takes_handle(function):
            uses = parameter_uses(function.call, HANDLE)
            if uses is None or "id" in uses:
                parts["id"] = digest(self.task.id)
            for given in self.dependencies.values():
                parts |= given.parts
        return parts

    # Rows

    @cached_property
    def table(self) -> Table:
        """The rows that a fan-out would have now, not yet named."""
        lists = {name: self._rows(source) for name, source in factors(self.spec).items()}
        return table_of(lists or self._rows(self.spec.for_each))

    def _rows(self, source: Any) -> Any:
        if not isinstance(source, str):
            return self.bench.names.codec.thaw(source)
        return templates.slot(templates.source_expression(source), self.task.definition.reads).evaluate(self._value)

    # The fingerprint

    @property
    def models(self) -> list[str]:
        """The model for the first attempt, and for each retry in turn."""
        return [self.bench.state.model_id(model) for model in self.spec.model or [self.spec.complexity]]

    @cached_property
    def fingerprint(self) -> Fingerprint:
        if self.kind is Kind.FAN_OUT:
            return Fingerprint({"rows": hash_value(self.table.source).digest, "key": digest(self.spec.key)})
        work = self._work_parts()
        for given in (self.attached if self.kind is Kind.AGENT else self.needed).values():
            work |= given.parts
        for label, effects in self._effects():
            work[label] = digest(work[label], effects) if label in work else effects
        work |= {f"file:{name}": file_hash(path) for name, path in self.files.items()}
        if self.place.folder:
            work["workspace"] = digest(self.bench.state.portable(self.place.folder), self.place.private)
        checks = self._check_parts()
        if self.spec.output:
            output = self.bench.output_type(self.spec.output)
            if self.kind in (Kind.AGENT, Kind.SHELL):  # text that is stored can be parsed again by an edited class
                work["output type"] = digest(output.schema)
                checks |= output.fingerprint
            else:
                work |= output.fingerprint
        return Fingerprint(work, checks, self._sources)

    def _work_parts(self) -> dict[str, str]:
        if self.spec.python:
            return self._call_parts(self.bench.names.function(self.spec.python))
        if self.kind is Kind.SHELL:
            return {"command": digest(self.pieces(self.spec.shell or "", missing=""))}
        if self.kind is Kind.CHECK:
            return {}
        work = {"prompt": digest(self.prompt), "model": digest(self.models, self.spec.effort)}
        if self.spec.tools:
            work["tools"] = digest([tool for tool in self.spec.tools if not is_frozen(tool)])
        for function in map(self.bench.names.function, self.spec.function_tools):
            work |= function.fingerprint | {f"tool:{function.name}": digest(function.call.__doc__)}
        if self.context:
            work["context"] = digest(self.context)
        if self.goals:
            work["parent's prompt"] = digest([goal for _, goal in self.goals])
        return work

    def _check_parts(self) -> dict[str, str]:
        checks: dict[str, str] = {}
        for place, reference in enumerate(self.spec.check_functions):
            parts = self._call_parts(self.bench.names.function(reference), is_check=True)
            checks |= {
                label if label not in checks else f"{label} ({place})": part
                for label, part in parts.items()
                if checks.get(label) != part
            }
        if commands := [self.pieces(command, "", templates.RESULT) for command in self.spec.check_commands]:
            checks["check"] = digest(commands)
        if self.produces:
            checks["files to produce"] = digest(self.produces)
        if self.success:
            checks["success criterion"] = digest(self.success, self.bench.state.model_id("judge"))
        return checks


def _row_argument(name: str, item: Any, function: Function) -> Given:
    """A function that only takes certain columns from its row is unaffected by the others."""
    uses = parameter_uses(function.call, name)
    by_column = (
        isinstance(item, dict)
        and uses is not None
        and uses <= set(item) - (set() if isinstance(item, Row) else set(dir(dict)))
    )
    read = [(column, item[column]) for column in sorted(uses or ())] if by_column else item
    return Given({f"row:{name}": hash_value(read).digest}, partial(copy.deepcopy, item))


def plan_context(bench: Workbench) -> str:
    """The plan's `context`, in which `{{ }}` sees the notebook's variables only."""
    settings = bench.state.settings
    if settings.defaults and settings.defaults.literal:
        return settings.context
    if (text := bench.texts.get(("context", settings.context))) is None:
        texts, expressions = templates.split(settings.context)
        values = [as_text(templates.slot(one, ()).evaluate(bench.names.__getitem__)) for one in expressions]
        text = bench.remember(("context", settings.context), templates.join(texts, values))
    return text
