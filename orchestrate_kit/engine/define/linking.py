"""From specs to definitions: ids, defaults, and the task that each name refers to."""

import unicodedata
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from orchestrate_kit.agent.mcp_tools import require_mcp
from orchestrate_kit.core.errors import MissingName, PlanError
from orchestrate_kit.core.record import replace
from orchestrate_kit.core.spec import BUILT_IN_TOOLS, CHECKER, TEMPLATED, Reference, Spec
from orchestrate_kit.core.task import Definition, Kind, Task, digest, kind_of
from orchestrate_kit.core.wording import suggest
from orchestrate_kit.engine.values import templates
from orchestrate_kit.engine.values.names import HANDLE, Function, Names
from orchestrate_kit.engine.values.outputs import OutputType
from orchestrate_kit.store.values import is_frozen

ANY_ROW = "*"
_NAMING_KEYS = (*TEMPLATED, "python", "args", "output", "tools")
_FAN_OUT_KEYS = ("for_each", "each", "key", "tolerate", "needs", "gate", "concurrency")


class Mistake(PlanError):
    """A mistake in one key of one task. Whoever knows the source text can add the line."""

    def __init__(self, task: str, key: str, problem: str) -> None:
        super().__init__(f"Task `{task}`: {problem}")
        self.task, self.key, self.problem = task, key, problem


class Definitions(Mapping[str, Definition]):
    """The definitions of a live tree."""

    def __init__(self, tasks: Mapping[str, Task]) -> None:
        self._tasks = tasks

    def __getitem__(self, task: str) -> Definition:
        return self._tasks[task].definition

    def __contains__(self, task: object) -> bool:
        return task in self._tasks

    def __iter__(self) -> Iterator[str]:
        return iter(self._tasks)

    def __len__(self) -> int:
        return len(self._tasks)


def declare(
    name: str, written: Spec, parent: Definition | None, defaults: Spec | None, order: int, **how: Any
) -> Iterator[Definition]:
    """A task and its declared subtasks, parents first, not yet linked. `how` sets fields of the first."""
    spec = written.over(defaults) if written.has_work else written
    if parent and parent.spec.done:
        spec = spec.model_copy(update={"done": True})
    kind = kind_of(spec)
    children = {} if kind is Kind.FAN_OUT else spec.tasks or {}
    task = f"{parent.id}/{name}" if parent else name
    sample = how.pop("sample", None)
    definition = Definition(
        task,
        kind,
        spec if kind is Kind.FAN_OUT else spec.without("tasks"),
        stable_id=digest(parent.stable_id if parent else "", sample or name),
        order=order,
        subtasks=tuple(children),
        template_id=_template_id(parent, ANY_ROW if sample else name)
        if parent and (sample or parent.template_id)
        else "",
        row=task if sample else parent.row if parent else None,
        **how,
    )
    yield definition
    for place, (child, child_spec) in enumerate(children.items()):
        yield from declare(child, child_spec, definition, defaults, place)
    if kind is Kind.GROUP and spec.validates and not spec.done:
        yield checker(definition, list(children))


def checker(parent: Definition, siblings: list[str], spawned: bool = False) -> Definition:
    """The last child that holds a parent's assembled result to the parent's checks."""
    spec = Spec.model_construct(**parent.spec.pick("check", "success", "output", "produces", "timeout", "retries"))
    return closing_child(parent, CHECKER, Kind.CHECK, spec, siblings, spawned)


def closing_child(
    parent: Definition, name: str, kind: Kind, spec: Spec, siblings: list[str], spawned: bool
) -> Definition:
    return Definition(
        f"{parent.id}/{name}",
        kind,
        spec,
        stable_id=digest(parent.stable_id, name),
        order=len(siblings),
        spawned=spawned,
        implied=True,
        row=parent.row,
        needs={sibling: f"{parent.id}/{sibling}" for sibling in siblings},
        template_id=parent.template_id and _template_id(parent, name),
    )


def _template_id(parent: Definition, name: str) -> str:
    return digest(parent.template_id or parent.stable_id, name)


def row_spec(fan_out: Definition) -> Spec:
    return fan_out.spec.without(*_FAN_OUT_KEYS)


def factors(spec: Spec) -> dict[str, Any]:
    """The named lists of a fan-out over every combination; empty for any other."""
    return spec.for_each if isinstance(spec.for_each, dict) and not is_frozen(spec.for_each) else {}


@dataclass
class Linker:
    """Resolves the names in definitions against `known`, which holds every task that they may refer to."""

    known: Mapping[str, Definition]
    names: Names
    defaults: Spec | None

    def link(self, definition: Definition, before: Definition | None = None) -> Definition:
        """Raises Mistake. With `before`, the same task as it was linked earlier, a notebook name may be
        missing: after a restart that is no mistake, and the earlier links stand."""
        if definition.implied:
            return definition
        scope = _Scope(self, definition, before)
        needs = {written: scope.need(written) for written in definition.spec.needs}
        return replace(definition, needs=needs, reads=scope.read_all())

    def reads_of(self, definition: Definition) -> dict[str, str]:
        """What a task that is already linked would read now."""
        return definition.reads if definition.implied else _Scope(self, definition, definition).read_all()


class _Scope:
    """The names that one task can see."""

    def __init__(self, linker: Linker, definition: Definition, before: Definition | None) -> None:
        self.reads: dict[str, str] = {}
        self._linker, self._known, self._names = linker, linker.known, linker.names
        self._definition, self._before = definition, before
        self._row_names: set[str] = set()
        row = definition.row
        while row:
            fan_out = self._known[row.rpartition("/")[0]]
            self._row_names |= {fan_out.spec.each, *factors(fan_out.spec)}
            row = fan_out.row

    def _mistake(self, key: str, problem: str) -> Mistake:
        return Mistake(self._definition.id.replace(f"/{ANY_ROW}", ""), key, problem)

    def _matches(self, name: str) -> Iterator[Definition]:
        """Siblings first, then further out. Rows are found only by their full id."""
        scope = self._definition.id
        while scope:
            scope = scope.rpartition("/")[0]
            found = self._known.get(f"{scope}/{name}" if scope else name)
            if found and not found.implied and not (scope and self._known[scope].kind is Kind.FAN_OUT):
                yield found

    def _visible(self) -> list[str]:
        """For suggestions: each task by the name that would find it."""
        me = self._definition
        near = (one.name if not one.parent or me.is_inside(one.parent) else one.id for one in self._known.values())
        return [name for name in near if name != me.name]

    def need(self, written: str) -> str:
        name, me = unicodedata.normalize("NFC", written.strip()), self._definition.id
        found = None
        for match in self._matches(name):
            if (found := match.id) != me:
                break
        if found is None:
            nested = [task for task in self._known if task.endswith(f"/{name}")]
            hint = f" Did you mean `{nested[0]}`?" if nested else suggest(name, self._visible())
            hint = f" For several, write `needs: [{name}]`." if "," in name else hint
            raise self._mistake("needs", f"it needs `{name}`, but there is no such task.{hint}")
        return found

    def __contains__(self, name: object) -> bool:
        return self._task_for(str(name)) is not None

    def _task_for(self, name: str) -> str | None:
        me = self._definition
        for match in self._matches(name):
            has_no_output = me.is_inside(match.id) and match.kind in (Kind.GROUP, Kind.FAN_OUT)
            if match.id != me.id and not has_no_output:
                return match.id
        return None

    def _bind(self, name: str) -> bool:
        if name in self._row_names:
            return True
        if task := self._task_for(name):
            self.reads[name] = task
        return task is not None

    def _undefined(self, key: str, name: str, what: str) -> None:
        if self._before is None or name in self._before.reads:
            hint = self._names.suggest(name, [*self._visible(), *self._row_names, *BUILT_IN_TOOLS * (key == "tools")])
            raise self._mistake(key, f"`{name}` is not {what}.{hint or ' Define it first.'}")

    def _read_expression(self, key: str, expression: str) -> None:
        for name in templates.slot(expression, self).variables:
            if not self._bind(name) and name not in self._names and name not in templates.BUILTINS:
                self._undefined(key, name, "a task or a variable in the notebook")

    def _read_function(self, key: str, reference: Reference) -> None:
        function, args = self._names.function(reference), self._definition.spec.args or {}
        for parameter in function.fillable[key == "check"]:
            name = parameter.name
            filled = name in args or name == HANDLE or self._bind(name)
            if not filled and parameter.default is parameter.empty and not self._definition.row:  # else a column
                hint = suggest(name, [*self._visible(), *args]) or f" Give it under `args`, or add a task `{name}`."
                raise PlanError(f"nothing fills the parameter `{name}` of `{function.name}`.{hint}")

    def _check_args(self, functions: list[Function]) -> None:
        known: list[str] = []
        for function in functions:
            if function.takes_any_keyword:
                return
            known += function.parameters
        for name in self._definition.spec.args or ():
            if known and name not in known:
                raise PlanError(f"`{functions[0].name}` has no parameter `{name}`.{suggest(name, known)}")

    def _read_key(self, key: str) -> None:
        spec = self._definition.spec
        for text in spec.templates(key) if key in TEMPLATED and not spec.literal else ():
            for expression in templates.split(text)[1]:
                if (key, expression) != ("check", templates.RESULT):
                    self._read_expression(key, expression)
        if key == "for_each":
            for source in factors(spec).values() or [spec.for_each]:
                if isinstance(source, str):
                    self._read_expression(key, templates.source_expression(source))
        elif key in ("python", "check"):
            for reference in spec.check_functions if key == "check" else filter(None, [spec.python]):
                self._read_function(key, reference)
        elif key == "args" and spec.python:
            self._check_args([self._names.function(one) for one in (spec.python, *spec.check_functions)])
        elif key == "tools":
            for reference in spec.function_tools:
                self._names.function(reference).as_tool  # noqa: B018 (it raises if there can be none)
            if any(isinstance(tool, dict) and "mcp" in tool for tool in spec.tools):
                require_mcp()
        elif key == "output" and spec.output:
            OutputType(spec.output, self._names)

    def _read(self, keys: Iterable[str]) -> None:
        for key in filter(self._definition.spec.model_fields_set.__contains__, keys):
            try:
                self._read_key(key)
            except MissingName as missing:
                self._undefined(key, missing.name, f"defined{missing.hint}")
                earlier = self._before.reads if self._before else {}
                self.reads |= {name: task for name, task in earlier.items() if task in self._known}
            except Mistake:
                raise
            except PlanError as error:
                raise self._mistake(key, str(error)) from None

    def read_all(self) -> dict[str, str]:
        spec = self._definition.spec
        if not spec.done:
            self._read(_NAMING_KEYS) if spec.for_each is None else self._read_fan_out()
        return self.reads

    def _read_fan_out(self) -> None:
        """A fan-out waits for all that its rows will need, which an imagined row tells us."""
        me, linker = self._definition, self._linker
        self._read(["for_each"])
        row = {one.id: one for one in declare(ANY_ROW, row_spec(me), me, linker.defaults, 0, sample=ANY_ROW)}
        inner = Linker(ChainMap(row, linker.known), linker.names, linker.defaults)  # type: ignore[arg-type]
        for one in row.values():
            for task in inner.link(one, self._before).dependencies:
                if task not in row:
                    self.reads[f"/{task}"] = task
