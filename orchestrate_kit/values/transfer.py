"""Takes the notebook's functions and values to another process, so that they have the same fingerprints there."""

import importlib
import io
import pickle
import re
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import WRAPPER_ASSIGNMENTS, singledispatch
from itertools import chain
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any, cast

from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.task import digest
from orchestrate_kit.core.wording import first_few, listing, shorten
from orchestrate_kit.fingerprint import bytecode
from orchestrate_kit.models import clients
from orchestrate_kit.store.values import NOTEBOOK_MODULES
from orchestrate_kit.values import module_state
from orchestrate_kit.values.names import Names
from orchestrate_kit.workers import pickler

Fingerprints = dict[str, dict[str, str]]  # by name

_NOT_VALUES = ("In", "Out", "exit", "quit", "open", "get_ipython")  # which IPython puts in every notebook


def pack(used: Collection[str], namespace: Mapping[str, Any]) -> tuple[bytes, Fingerprints]:
    """Pickles the `used` names, and the variables that each `module:function` among them reads.

    Raises PlanError, which names all that cannot be taken. The bytes may hold a key, so never write them to disk.
    """
    needed = _with_all_they_reach(used, namespace)
    guessed = _with_all_they_reach(_named_in_strings(needed, namespace), namespace)
    values = {name: namespace[name] for name in needed}
    extra = (name for name in guessed if name not in needed)
    values |= {name: namespace[name] for name in extra if not _problem(namespace[name], namespace)}
    fingerprints, names = fingerprints_of(values, namespace), Names(namespace)
    roots = [*values.values(), *_imported(used, names)]
    variables = module_state.variables_among(chain.from_iterable(map(names.globals_of, roots)))
    try:
        return _pickled((_Notebook(namespace), values, variables, pickler.notebook_cells()), namespace), fingerprints
    except Exception as error:
        problems = {name: problem for name, value in values.items() if (problem := _problem(value, namespace))}
        causes = [name for name in problems if not isinstance(values[name], FunctionType)] or list(problems)
        raise _refusal([f"  `{name}`: {problems[name]}" for name in causes] or [f"  {error}"]) from None


def pack_client(client: Any) -> bytes:
    """Like `pack`, for the plan's client, which `pickle.loads` gives back."""
    if problem := _problem(client, {}):
        raise _refusal([f"  The plan's client: {problem}"])
    return _pickled(client, {})


def _refusal(lines: list[str]) -> PlanError:
    remedy = "Make such things inside the functions that use them, or run without `--detach`."
    return PlanError("\n".join(["These cannot be taken to another process:", *first_few(lines, 10), remedy]))


def unpack(data: bytes, expected: Fingerprints) -> dict[str, Any]:
    """Rebuilds the namespace that `pack` took. Raises PlanError if a value's fingerprint has changed on the way."""
    namespace, values, variables, cells = pickle.loads(data)
    namespace.update(values)
    pickler.stand_in_for_notebook(cells)
    module_state.adopt(variables)
    found = fingerprints_of(values, namespace)
    if changed := [name for name in values if found[name] != expected[name]]:
        raise PlanError(
            f"{listing(changed)} would not be the same in another process, so finished work would be done again. "
            "If a module of yours has been edited, reload it. Otherwise run without `--detach`."
        )
    return cast(dict[str, Any], namespace)


def _with_all_they_reach(wanted: Iterable[str], namespace: Mapping[str, Any]) -> list[str]:
    names, found = Names(namespace), dict.fromkeys(name for name in wanted if name in namespace)
    for name in list(found):
        with suppress(PlanError):  # the run reports a missing name
            found |= dict.fromkeys(names.reached_from(namespace[name]))
    return list(found)


def _imported(used: Iterable[str], names: Names) -> Iterator[object]:
    for reference in (name for name in used if ":" in name):
        with suppress(PlanError):  # the run reports it
            yield names.resolve(reference)


def _named_in_strings(functions: list[str], namespace: Mapping[str, Any]) -> Iterator[str]:
    """Yields the variables that these functions name when they spawn, as in `task.spawn("a", python="clean")`."""
    seen, waiting = {*functions, *_NOT_VALUES}, list(functions)
    for name in waiting:  # grows while we read it
        value = namespace[name]
        if isinstance(value, FunctionType) and "spawn" in (reading := bytecode.read(value.__code__)).names:
            constants = (holder for holder in value.__code__.co_consts if isinstance(holder, tuple))
            words = set(re.findall(r"[^\W\d_]\w*", " ".join([*reading.strings, *map(repr, constants)])))
            waiting += (found := sorted(word for word in words - seen if word in namespace))
            seen.update(found)
            yield from found


def fingerprints_of(values: Mapping[str, Any], namespace: Mapping[str, Any]) -> Fingerprints:
    """Fingerprints each value. A function's docstring counts too, since a model is shown that of a tool."""
    names, found = Names(namespace), Fingerprints()
    for name, value in values.items():
        try:
            found[name] = names.fingerprint(name, value, skips_missing=True)
        except PlanError as error:
            found[name] = {"its error": str(error)}
        if isinstance(value, FunctionType):
            found[name]["its docstring"] = digest(value.__doc__)
    return found


def _problem(value: object, namespace: Mapping[str, Any]) -> str:
    try:
        _pickled(value, namespace)
    except Exception as error:
        return shorten(str(error), 200)
    return ""


class _Notebook:
    """Stands for the namespace. In the other process it is that of a module of the same name, as it is here."""

    def __init__(self, namespace: Mapping[str, Any]) -> None:
        self._name = namespace.get("__name__")

    def __reduce__(self) -> tuple[Any, ...]:
        return _namespace_of, (self._name if self._name in NOTEBOOK_MODULES else None,)


def _namespace_of(module: str | None) -> dict[str, Any]:
    return vars(sys.modules.setdefault(module, ModuleType(module))) if module else {}


class _Pickler(pickler.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if clients.is_sdk_client(value):
            return clients.remade(value), ()
        if hasattr(type(value), "_in_another_process"):  # a Plan
            return value._in_another_process(self.notebook)
        recipe = super().reducer_override(value)
        if type(value) is FunctionType and recipe is not NotImplemented and (module := _module_of(value)):
            return _in_its_module(value, module) if recipe[0] is not singledispatch else recipe
        return recipe


def _module_of(function: FunctionType) -> str | None:
    """The importable module whose globals a function has, if there is one."""
    name = function.__globals__.get("__name__", "")
    is_its_own = getattr(sys.modules.get(name), "__dict__", None) is function.__globals__
    return name if is_its_own and name not in NOTEBOOK_MODULES and function.__globals__.get("__spec__") else None


def _in_its_module(function: FunctionType, module: str) -> tuple[Any, ...]:
    """Pickles a module's function that cannot be imported by name, such as a decorator's wrapper or a kernel's `open`.

    cloudpickle would give it a copy of the module's globals, and it would then be fingerprinted as the notebook's code.
    """
    names = (*WRAPPER_ASSIGNMENTS, "__defaults__", "__kwdefaults__", "__dict__")
    attributes, closure = {name: getattr(function, name) for name in names}, {}
    for place, cell in enumerate(function.__closure__ or ()):
        with suppress(ValueError):  # it is not bound yet
            closure[place] = cell.cell_contents
    return _empty_function, (function.__code__, module), (attributes, closure), None, None, _fill_function


def _empty_function(code: CodeType, module: str) -> FunctionType:
    closure = tuple(CellType() for _ in code.co_freevars)
    return FunctionType(code, vars(importlib.import_module(module)), closure=closure)


def _fill_function(function: Any, state: tuple[dict[str, Any], dict[int, Any]]) -> None:
    attributes, closure = state
    for name, value in attributes.items():
        setattr(function, name, value)
    for place, value in closure.items():
        function.__closure__[place].cell_contents = value


def _pickled(value: object, namespace: Mapping[str, Any]) -> bytes:
    writer = _Pickler(buffer := io.BytesIO())
    writer.notebook = _Notebook(namespace)
    if namespace.get("__name__") in NOTEBOOK_MODULES:
        writer.globals_ref[id(namespace)] = writer.notebook  # the functions' globals, which would else be a copy
    writer.dump(value)
    return buffer.getvalue()
