"""Takes the notebook's functions and values to another process, so that they have the same fingerprints there."""

import io
import linecache
import pickle
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from types import FunctionType, ModuleType
from typing import Any

from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.wording import first_few, listing, shorten
from orchestrate_kit.engine.values import bytecode
from orchestrate_kit.engine.values.names import Names
from orchestrate_kit.models import access
from orchestrate_kit.store.values import NOTEBOOK_MODULES
from orchestrate_kit.workers import sending

_NOT_VALUES = ("In", "Out", "exit", "quit", "open", "get_ipython")  # which IPython puts in every notebook


def pack(used: Iterable[str], namespace: Mapping[str, Any], client: Any) -> bytes:
    """Raises PlanError, which names all that cannot be taken. The bytes may hold a key, so never write them to disk."""
    needed = _with_all_they_reach(used, namespace)
    guessed = _with_all_they_reach(_named_in_strings(needed, namespace), namespace)
    values = {name: namespace[name] for name in needed}
    values |= {
        name: namespace[name] for name in guessed if name not in needed and not _problem(namespace[name], namespace)
    }
    try:
        return _pickled(
            (_Notebook(namespace), values, _fingerprints(values, namespace), client, sending.notebook_cells()),
            namespace,
        )
    except Exception as error:
        labelled = {f"`{name}`": value for name, value in values.items()} | {"The plan's client": client}
        problems = {label: problem for label, value in labelled.items() if (problem := _problem(value, namespace))}
        causes = [label for label in problems if not isinstance(labelled[label], FunctionType)] or list(problems)
        lines = [f"  {label}: {problems[label]}" for label in causes] or [f"  {error}"]
        remedy = "Make such things inside the functions that use them, or run without `--detach`."
        raise PlanError(
            "\n".join(["These cannot be taken to another process:", *first_few(lines, 10), remedy])
        ) from None


def unpack(data: bytes) -> tuple[dict[str, Any], Any]:
    """The namespace and the client. Raises PlanError rather than let a changed value pass for an edit."""
    namespace, values, expected, client, cells = pickle.loads(data)
    namespace.update(values)
    linecache.cache.update(cells)
    found = _fingerprints(values, namespace)
    if changed := [name for name in values if found[name] != expected[name]]:
        raise PlanError(
            f"{listing(changed)} would not be the same in another process, so finished work would be done again. "
            "If a module of yours has been edited, reload it. Otherwise run without `--detach`."
        )
    return namespace, client


def _with_all_they_reach(wanted: Iterable[str], namespace: Mapping[str, Any]) -> list[str]:
    names, found = Names(namespace), dict.fromkeys(name for name in wanted if name in namespace)
    for name in list(found):
        with suppress(PlanError):  # the run reports a missing name
            found |= dict.fromkeys(names.reached_from(namespace[name]))
    return list(found)


def _named_in_strings(functions: list[str], namespace: Mapping[str, Any]) -> Iterator[str]:
    """A function may spawn tasks that name other functions and values, as in `task.spawn("a", python="clean")`."""
    seen, waiting = {*functions, *_NOT_VALUES}, list(functions)
    for name in waiting:  # grows while we read it
        value = namespace[name]
        if isinstance(value, FunctionType) and "spawn" in (reading := bytecode.read(value.__code__)).names:
            constants = (one for one in value.__code__.co_consts if isinstance(one, tuple))
            words = set(re.findall(r"[^\W\d_]\w*", " ".join([*reading.strings, *map(repr, constants)])))
            waiting += (found := sorted(word for word in words - seen if word in namespace))
            seen.update(found)
            yield from found


def _fingerprints(values: Mapping[str, Any], namespace: Mapping[str, Any]) -> dict[str, object]:
    names, found = Names(namespace), dict[str, object]()
    for name, value in values.items():
        try:
            found[name] = names.fingerprint(name, value)
        except PlanError as error:
            found[name] = str(error)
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


class _Pickler(sending.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if access.is_sdk_client(value):
            return access.remade(value), ()
        if hasattr(type(value), "_in_another_process"):  # a Plan
            return value._in_another_process(self.notebook)
        return super().reducer_override(value)


def _pickled(value: object, namespace: Mapping[str, Any]) -> bytes:
    pickler = _Pickler(buffer := io.BytesIO())
    pickler.notebook = _Notebook(namespace)
    if namespace.get("__name__") in NOTEBOOK_MODULES:
        pickler.globals_ref[id(namespace)] = pickler.notebook  # the functions' globals, which would else be a copy
    pickler.dump(value)
    return buffer.getvalue()
