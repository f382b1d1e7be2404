"""Finds the task that each name in a definition refers to, which gives the task its dependencies."""

import unicodedata
from collections import ChainMap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from orchestrate_kit.agent.mcp_tools import require_mcp
from orchestrate_kit.core import fan_outs, rounds
from orchestrate_kit.core.children import ANY_ROW
from orchestrate_kit.core.errors import MissingName, Mistake, PlanError
from orchestrate_kit.core.key_traits import Is
from orchestrate_kit.core.key_types import Reference
from orchestrate_kit.core.kinds import Kind
from orchestrate_kit.core.record import replace
from orchestrate_kit.core.spec import BUILT_IN_TOOLS, CONTINUED, PREVIOUS, ROUND, TEMPLATED, Spec, keys_with, texts_in
from orchestrate_kit.core.task import Definition
from orchestrate_kit.core.tree import Task
from orchestrate_kit.core.wording import suggest
from orchestrate_kit.engine.define import conditions
from orchestrate_kit.engine.kinds.loop import round_names
from orchestrate_kit.engine.kinds.registry import KINDS
from orchestrate_kit.values import templates
from orchestrate_kit.values.names import HANDLE, Function, Names
from orchestrate_kit.values.outputs import OutputType

_NEVER_FILLED = [key for key in keys_with(Is.EXPRESSION) if key not in TEMPLATED]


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


@dataclass
class Linker:
    """Resolves the names in definitions against `known`, which holds every task that they may refer to."""

    known: Mapping[str, Definition]
    names: Names
    defaults: Spec | None

    def link(self, definition: Definition, before: Definition | None = None) -> Definition:
        """Returns the definition with its `needs`, `reads` and `tests` resolved to task ids. Raises Mistake.

        `before` is the same task as it was linked earlier. If it is given, a notebook name may be missing: that is
        normal after a restart, and the earlier links are kept.
        """
        if not definition.has_own_keys:
            return definition
        scope = _Scope(self, definition, before)
        needs = {written: scope.need(written) for written in definition.spec.needs}
        return replace(definition, needs=needs, reads=scope.read_all(), tests=scope.tests)

    def reads_of(self, definition: Definition) -> dict[str, str]:
        """The `reads` that an already linked task would have if it were linked again now."""
        return _Scope(self, definition, definition).read_all() if definition.has_own_keys else definition.reads


class _Scope:
    """The names that one task can see."""

    def __init__(self, linker: Linker, definition: Definition, before: Definition | None) -> None:
        self.reads: dict[str, str] = {}
        self.tests: dict[str, str] = {}
        self._linker, self._known, self._names = linker, linker.known, linker.names
        self._definition, self._before = definition, before
        self._row_names = fan_outs.row_names(definition, self._known)

    def _mistake(self, key: str, problem: str) -> Mistake:
        key = "reduce" if key == "for_each" and self._definition.kind is Kind.LEVEL else key
        return Mistake(self._definition.id.replace(f"/{ANY_ROW}", ""), key, problem)

    def _matches(self, name: str) -> Iterator[Definition]:
        """The tasks that a name could mean: a sibling first, then further out. Only a row sees its own steps."""
        scope = self._definition.id
        while scope:
            scope = scope.rpartition("/")[0]
            found = self._known.get(f"{scope}/{name}" if scope else name)
            if found and found.is_named and (not found.row or self._definition.is_inside(found.row)):
                yield found

    def _visible(self) -> list[str]:
        """The name by which this task could refer to each other task, for "did you mean" hints."""
        me = self._definition
        near = (one.name if not one.parent or me.is_inside(one.parent) else one.id for one in self._known.values())
        return [name for name in near if name != me.name]

    def need(self, written: str, key: str = "needs") -> str:
        name, me = unicodedata.normalize("NFC", written.strip()), self._definition.id
        found = None
        for match in self._matches(name):
            if (found := match.id) != me:
                break
        if found is None:
            nested = [task for task in self._known if task.endswith(f"/{name}")]
            hint = f" Did you mean `{nested[0]}`?" if nested else suggest(name, self._visible())
            hint = f" For several, write `needs: [{name}]`." if "," in name and key == "needs" else hint
            raise self._mistake(key, f"it {key} `{name}`, but there is no such task.{hint}")
        return found

    def _continued(self, written: str) -> str:
        other = self._known[self.need(written, "continues")]
        if not other.kind.calls_model or other.subtasks or other.id == self._definition.id:
            what = "another task that has a `prompt`, and no rows, rounds or `tasks`"
            hint = " Make both of them steps of one row." if other.kind.has_rows else ""
            raise self._mistake("continues", f"it can continue only {what}, and `{written}` is not one.{hint}")
        seen, earlier = {self._definition.id}, other
        while earlier.spec.continues and earlier.id not in seen:
            seen.add(earlier.id)
            earlier = self._known[_Scope(self._linker, earlier, None).need(earlier.spec.continues, "continues")]
        if earlier.id in seen:
            raise self._mistake("continues", f"its conversation goes round in a circle, through `{earlier.name}`.")
        return other.id

    def __contains__(self, name: object) -> bool:
        return self._task_for(str(name)) is not None

    def _task_for(self, name: str) -> str | None:
        """The id of the task that a name reads. It skips this task and enclosing groups and fan-outs."""
        me = self._definition
        for match in self._matches(name):
            has_no_output = me.is_inside(match.id) and match.kind.holds_tasks
            if match.id != me.id and not has_no_output:
                return match.id
        return None

    def _bind(self, name: str, found: dict[str, str]) -> bool:
        """Whether a name comes from a row or is a task. If it is a task, it is added to `found`."""
        if name in self._row_names:
            task = rounds.previous(self._definition, self._known) if name == PREVIOUS else None
        else:
            task = self._task_for(name)
        if task:
            found[name] = task
        return task is not None or name in self._row_names

    def _undefined(self, key: str, name: str, what: str) -> None:
        """Raises Mistake for an unknown name, unless the task was linked before and the name was not a task then."""
        if self._before is None or name in self._before.reads or name in self._before.tests:
            steps, tools = self._definition.spec.tasks or (), BUILT_IN_TOOLS if key == "tools" else ()
            hint = self._names.suggest(name, [*self._visible(), *steps, *self._row_names, *tools])
            raise self._mistake(key, f"`{name}` is not {what}.{hint or ' Define it first.'}")

    def _read_expression(self, key: str, expression: str) -> None:
        for name in templates.slot(expression, self).variables:
            self._read_name(key, name, self.reads)

    def _read_name(self, key: str, name: str, found: dict[str, str]) -> None:
        if not self._bind(name, found) and name not in self._names and name not in templates.BUILTINS:
            self._undefined(key, name, "a task or a variable in the notebook")

    def _read_condition(self, key: str, written: str) -> None:
        me, defaults, expression = self._definition, self._linker.defaults, templates.source_expression(written)
        inside = round_names(me) if key == "until" else {}
        slot = templates.slot(expression, inside if templates.starts_with(expression, inside) else self)
        for name in slot.variables.keys() - inside.keys():
            self._read_name(key, name, self.tests)

        def spec_of(name: str) -> Spec | None:
            if inside.get(name) and me.spec.tasks:
                return me.spec.tasks[name].over(defaults)
            if name in inside:
                return None if name == ROUND else me.spec.without("when")
            other = self._known.get(self.tests.get(name, ""))
            return other.spec if other and other.is_named and not other.subtasks else None

        if not me.template_id or ANY_ROW in me.id:  # what holds for any row need not be checked for each
            conditions.check_types(slot, spec_of, self._names)
            if inside:
                conditions.check_can_end(slot, inside, me.spec.rounds)

    def _read_function(self, key: str, reference: Reference) -> None:
        function, args = self._names.function(reference), self._definition.spec.args or {}
        for parameter in function.fillable[key == "check"]:
            name = parameter.name
            filled = name in args or name == HANDLE or self._bind(name, self.reads)
            may_be_column = bool(self._definition.template_id)
            if not filled and parameter.default is parameter.empty and not may_be_column:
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
        if key in ("python", "check"):
            for reference in spec.check_functions if key == "check" else filter(None, [spec.python]):
                self._read_function(key, reference)
        elif key == "args" and spec.python:
            self._check_args([self._names.function(one) for one in (spec.python, *spec.check_functions)])
        elif key == "tools":
            for reference in spec.function_tools:
                self._names.function(reference).as_tool  # noqa: B018 (it raises if there can be none)
            if spec.servers:
                require_mcp()
        elif key == "output" and spec.choices:
            for _, written in spec.expressions(key):
                self._read_expression(key, templates.source_expression(written))
        elif key == "output" and spec.output:
            OutputType(spec.output, self._names)

    def _check_listed_values(self, key: str) -> None:
        """The values that are listed under `for_each` or `reduce` are data, which may hold braces of its own. So they
        are not filled in, and are refused only if their braces name something, as they would in a template."""
        spec = self._definition.spec
        lists = spec.factors.values() if key == "for_each" and spec.factors else [getattr(spec, key)]
        for text in (text for one in lists if not isinstance(one, str) for text in texts_in(one) if "{{" in text):
            for name in templates.first_names(text):
                if name in self or name in self._names or name in (*self._row_names, *spec.inner_names):
                    raise PlanError(
                        f"`{{{{ {name} }}}}` is not filled in inside a list of values. Write it in the prompt, or "
                        "write the list as an expression in quotes. If the braces are data, put the list in a variable."
                    )

    @contextmanager
    def _reading(self, key: str) -> Iterator[None]:
        """Turns an error into a Mistake in this key."""
        try:
            yield
        except MissingName as missing:
            self._undefined(key, missing.name, f"defined{missing.hint}")
            earlier = self._before.reads if self._before else {}
            self.reads |= {name: task for name, task in earlier.items() if task in self._known}
        except Mistake:
            raise
        except PlanError as error:
            raise self._mistake(key, str(error)) from None

    def read_all(self) -> dict[str, str]:
        """Finds the tasks that this one reads, through its templates and its functions' parameters, as name -> id."""
        me, linker = self._definition, self._linker
        if me.spec.done:
            return {}
        if earlier := rounds.round_before(me, self._known):
            self.reads[PREVIOUS] = earlier
        for key, written in (("when", me.condition), ("until", me.spec.until if me.kind is Kind.LOOP else None)):
            if written:
                with self._reading(key):
                    self._read_condition(key, written)
        for key in me.spec.pick(*_NEVER_FILLED) if not (self._before or me.spawned or me.spec.literal) else ():
            with self._reading(key):
                self._check_listed_values(key)
        if me.spec.continues and me.kind.calls_model:
            self.reads[CONTINUED] = self._continued(me.spec.continues)
        sources = KINDS[me.kind].dependencies(me, linker.defaults)
        for key in filter(me.spec.model_fields_set.__contains__, sources.keys):
            with self._reading(key):
                self._read_key(key)
        for key, written in sources.expressions:
            with self._reading(key):
                self._read_expression(key, templates.source_expression(written))
        if children := {one.id: one for one in sources.children}:
            inner = Linker(ChainMap(children, linker.known), linker.names, linker.defaults)  # type: ignore[arg-type]
            for one in (inner.link(child, self._before) for child in children.values()):
                inputs = {*one.needs.values(), *one.reads.values()}
                for task in (task for task in one.dependencies if task not in children):
                    (self.reads if task in inputs else self.tests)[f"/{task}"] = task
        return self.reads
