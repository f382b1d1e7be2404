"""Which of the notebook's names a plan needs, so that after a restart we can say which to define again.

Nothing here imports a module or unpickles a value.
"""

import builtins
import inspect
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from types import FunctionType
from typing import Any

from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.record import replace
from orchestrate_kit.core.spec import Spec
from orchestrate_kit.core.tree import Task
from orchestrate_kit.engine.state.plan_state import PlanState
from orchestrate_kit.fingerprint import bytecode
from orchestrate_kit.values import templates
from orchestrate_kit.values.outputs import BUILT_IN_TYPES


def note_globals(state: PlanState, namespace: Mapping[str, Any]) -> None:
    """Stores which globals the plan's functions and classes read, since they cannot be inspected after a restart."""
    specs = {id(task.spec): task.spec for task in state.machine.tasks.values() if not task.definition.template_id}
    names = {name for spec in specs.values() for step in spec.subtree() for name in _code_in(step)}
    state.set_plan(replace(state.plan, globals_read=_globals_read(sorted(names), namespace, state.plan.globals_read)))


def missing_names(state: PlanState, namespace: Mapping[str, Any]) -> list[str]:
    """The names that unfinished tasks use, themselves or through their functions, and that are not defined."""
    tasks = (task for task in state.machine.tasks.values() if not task.status.finished)
    return [name for name in names_used(tasks, state, namespace) if name not in namespace]


def names_used(tasks: Iterable[Task], state: PlanState, namespace: Mapping[str, Any]) -> list[str]:
    """The notebook's names that these tasks use, themselves or through their functions."""
    used = dict.fromkeys(name for task in tasks if task.owner is task for name in _names_in(task.spec, _bound_in(task)))
    read = _globals_read(used, namespace, state.plan.globals_read)
    used |= dict.fromkeys(name for names in read.values() for name in names)
    return list(used)


def functions_in_modules(spec: Spec) -> Iterator[str]:
    """The functions that a task, or a task written below it, names as `module:function`."""
    return (one for step in spec.subtree() for one in step.functions if isinstance(one, str) and ":" in one)


def _globals_read(
    names: Iterable[str], namespace: Mapping[str, Any], earlier: Mapping[str, list[str]]
) -> dict[str, list[str]]:
    """Maps each name to the globals that its code reads, and does the same for those globals in turn.

    For a name that is not defined now, the answer is taken from `earlier`.
    """
    found: dict[str, list[str]] = {}
    waiting = list(names)
    for name in waiting:  # grows while we read it
        if name not in found:
            found[name] = _read_by(namespace[name], namespace) if name in namespace else earlier.get(name, [])
            waiting += found[name]
    return {name: read for name, read in found.items() if read}


def _read_by(value: Any, namespace: Mapping[str, Any]) -> list[str]:
    read: dict[str, None] = {}
    for member in vars(value).values() if isinstance(value, type) else [value]:
        member = member.fget if isinstance(member, property) else member
        function = inspect.unwrap(member) if inspect.isroutine(member) else member
        if isinstance(function, FunctionType) and function.__globals__ is namespace:
            reading = bytecode.read(function.__code__)
            read |= dict.fromkeys(name for name in reading.globals if name not in reading.assigned)
    return [name for name in read if not hasattr(builtins, name) and name != "get_ipython"]


def _bound_in(task: Task) -> set[str]:
    """The names that the plan itself gives a task."""
    definition = task.definition
    around = (task, *task.ancestors()) if definition.template_id else (task,)
    rows = (name for one in around for name in one.spec.inner_names)
    others = (other.rpartition("/")[2] for other in (definition.reads | definition.tests).values())
    own = definition.id.split("/") if definition.spec.until else ()
    return {*definition.reads, *definition.tests, *own, *others, *rows, *templates.BUILTINS, templates.RESULT}


def _code_in(spec: Spec) -> Iterator[str]:
    """The notebook's functions and classes that a task names."""
    yield from (one.partition(".")[0] for one in spec.functions if isinstance(one, str) and ":" not in one)
    if isinstance(spec.output, str) and ":" not in spec.output:
        unquoted = re.sub(r"""(["']).*?\1""", "", spec.output)
        yield from sorted(set(re.findall(r"(?<![.\w])[^\W\d]\w*", unquoted)) - BUILT_IN_TYPES.keys() - {"None"})


def _names_in(spec: Spec, bound: set[str]) -> Iterator[str]:
    yield from _code_in(spec)
    bound = bound | {*(spec.tasks or ())} if spec.until else bound
    with suppress(PlanError):
        expressions = list(templates.expressions_in(spec))
        yield from (name for one in expressions for name in templates.slot(one, bound).variables if name not in bound)
    for child in (spec.tasks or {}).values():
        yield from _names_in(child, bound | {*(spec.tasks or ()), *child.inner_names})
