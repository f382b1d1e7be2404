"""Takes the variables of the user's own modules to another process.

That process imports such a module afresh, so it would miss a `config.RATE = 3` that the notebook has run, and its
result would be filed under a fingerprint that says 3. So the variables that a function reaches go with it. The receiver
replaces only those that differ from its own, since a copy of a sentinel such as `object()` would not do for it.
"""

import importlib
import pickle
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from types import ModuleType
from typing import Any, NamedTuple

from orchestrate_kit.core.errors import NotReloaded, PlanError
from orchestrate_kit.fingerprint.hashes import Hash, hash_value
from orchestrate_kit.fingerprint.modules import require_up_to_date
from orchestrate_kit.fingerprint.parts import is_library_class
from orchestrate_kit.fingerprint.reach import Global
from orchestrate_kit.workers import pickler

_PLAIN = (str, int, float, bool, list, tuple, dict, set)
_adopted: dict[tuple[str, str], str] = {}  # the digest that each variable was last given here, by module and path
_adopting = threading.Lock()


class Variable(NamedTuple):
    module: str
    path: str  # a global, or `Class.attribute`
    digest: str
    pickled: bytes


def variables_among(reached: Iterable[tuple[Global, Hash]]) -> list[Variable]:
    """Pickles the modules' variables among these globals. A lock, say, is skipped: the receiver has made its own."""
    variables = {}
    for found, hashed in reached:
        if found.is_in_a_module and found.scope.get("__spec__"):
            for path, value, digest in _variables_of(found.name, found.scope[found.name], hashed):
                with suppress(Exception):
                    module = found.scope["__name__"]
                    variables[module, path] = Variable(module, path, digest, pickler.pickled(value))
    return list(variables.values())


def _variables_of(name: str, value: Any, hashed: Hash) -> Iterator[tuple[str, Any, str]]:
    if not isinstance(value, ModuleType) and not hashed.opaque:
        yield name, value, hashed.whole
    if isinstance(value, type) and not is_library_class(value):
        for attribute, held in vars(value).items():
            if attribute[0] != "_" and type(held) in _PLAIN:
                yield f"{name}.{attribute}", held, hash_value(held).whole


def adopt(variables: Iterable[Variable]) -> None:
    """Sets the variables in this process. Raises PlanError if it imported a module before its file was edited."""
    with _adopting:
        for module, path, digest, pickled in variables:
            holder: Any = sys.modules.get(module) or _imported(module)
            if holder is None:  # it was sent whole, with `cloudpickle.register_pickle_by_value`
                continue
            try:
                require_up_to_date(vars(holder))
            except NotReloaded:
                raise PlanError(f"It has an older version of the module `{module}`. Restart the workers.") from None
            if _adopted.get((module, path)) != digest:
                owner, _, name = path.rpartition(".")
                holder = getattr(holder, owner) if owner else holder
                if name not in vars(holder) or hash_value(vars(holder)[name]).whole != digest:
                    setattr(holder, name, pickle.loads(pickled))
                _adopted[module, path] = digest


def _imported(module: str) -> ModuleType | None:
    with suppress(ModuleNotFoundError):
        return importlib.import_module(module)
    return None


class WithVariables:
    """Calls a function. When it is unpickled, the variables are adopted and it turns into that function."""

    def __init__(self, function: Callable[..., Any], reached: list[tuple[Global, Hash]]) -> None:
        self._function, self._reached = function, reached

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        return self._function(*args, **named)

    @cached_property
    def _variables(self) -> list[Variable]:
        return variables_among(self._reached)

    def __reduce__(self) -> tuple[Any, ...]:
        return _arrived, (self._variables, self._function)


def _arrived(variables: list[Variable], function: Callable[..., Any]) -> Callable[..., Any]:
    adopt(variables)
    return function
