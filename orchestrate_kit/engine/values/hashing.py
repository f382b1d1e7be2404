"""Hashes of Python values by content, the same in every process.

The user's functions and classes are hashed by their code, and those of installed libraries by name.
A hash stops at a global: it notes the global's name instead, for the caller to follow.
"""

import builtins
import copyreg
import dataclasses
import hashlib
import importlib.util
import inspect
import sys
import sysconfig
import typing
from collections import deque
from dataclasses import dataclass, field
from enum import Enum
from functools import cache, cached_property
from importlib.resources import files
from pathlib import Path
from types import FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

from pydantic import BaseModel

from orchestrate_kit.core.imports import if_imported
from orchestrate_kit.engine.values import bytecode
from orchestrate_kit.store.values import NOTEBOOK_MODULES

_PLAIN = frozenset({str, int, float, bool, complex, type(None)})
_LARGE = 1000  # containers and objects
_DEEPEST_SETS = 4
_ADDING = frozenset({"append", "appendleft", "extend", "add"})
_INSTALLED = (sysconfig.get_path("stdlib"), str(files("orchestrate_kit")))


@dataclass(frozen=True, eq=False)
class Global:
    scope: dict[str, Any]
    name: str
    mentioned: frozenset[str]  # the names that may be taken from it, if it is one of the user's modules

    @property
    def label(self) -> str:
        module = self.scope.get("__name__")
        is_imported = (
            module not in NOTEBOOK_MODULES and getattr(sys.modules.get(str(module)), "__dict__", None) is self.scope
        )
        return f"{module}.{self.name}" if is_imported else self.name


@dataclass
class Hash:
    digest: str = ""
    globals: list[Global] = field(default_factory=list)
    opaque: set[str] = field(default_factory=set)  # the types of what could not be looked into


def hash_value(value: object) -> Hash:
    hasher = _Hasher(Hash())
    try:
        hasher.feed(value)
    except RecursionError:
        hasher = _Hasher(Hash(opaque={f"deeply nested {type(value).__name__}"}))
    hasher.found.digest = hasher.state.hexdigest()
    return hasher.found


@cache
def is_library(module: str | None) -> bool:
    if module in NOTEBOOK_MODULES or module not in sys.modules:
        return False
    file = getattr(sys.modules[module], "__file__", None)
    return _is_installed(file) if file else module.partition(".")[0] in sys.stdlib_module_names


def _is_installed(file: str) -> bool:
    return file.startswith(_INSTALLED) or bool({"site-packages", "dist-packages"} & {*Path(file).parts})


def _users_module(name: str) -> bool:
    """Imports a module that a function would import when it is called, if the module is the user's own."""
    top = name.partition(".")[0]
    try:
        spec = None if top in sys.stdlib_module_names else importlib.util.find_spec(top)
        return bool(spec and spec.origin and not _is_installed(spec.origin) and importlib.import_module(name))
    except Exception:  # the function will meet the same error, and report it
        return False


def _is_only_added_to(value: object, uses: bytecode.Uses) -> bool:
    """A list that a function only appends to, as to a log, cannot change what it returns."""
    return isinstance(value, list | set | deque) and uses is not None and uses <= _ADDING


class _Hasher:
    """A small value is hashed in full each time that it is met, so that a copy hashes as its original does. A large
    one is hashed once, or objects that refer to each other would take exponential time."""

    def __init__(self, found: Hash) -> None:
        self.found = found
        self.state = hashlib.blake2b(digest_size=10)
        self._known: dict[int, tuple[int, object]] = {}  # what we are inside of, and the large values so far
        self._steps = self._sets = 0

    def say(self, *words: object) -> None:
        self.state.update(ascii(words).encode())

    def feed(self, value: Any) -> None:
        if type(value) in _PLAIN:
            self.say(hex(value) if type(value) is int else value, type(value) is int)
        elif id(value) in self._known:
            self.say("again", self._known[id(value)][0])
        else:
            self._known[id(value)] = (len(self._known), value)
            self._steps = before = self._steps + 1
            self._feed_composite(value)
            if self._steps - before < _LARGE:
                del self._known[id(value)]

    def _feed_composite(self, value: Any) -> None:
        kind = type(value)
        if kind in (list, tuple):
            self.say(kind.__name__, len(value))
            for item in value:
                self.feed(item)
        elif kind in (dict, MappingProxyType):
            self.feed(["dict", *value.items()])
        elif kind in (set, frozenset):
            self.say("set", sorted(map(self._apart, value)))
        elif kind in (bytes, bytearray):
            self.say(kind.__name__, len(value))
            self.state.update(value)
        elif isinstance(value, ModuleType):
            self.say("module", value.__name__)
        elif kind is FunctionType:
            self._feed_function(value)
        elif kind is MethodType:
            self.feed([value.__func__, value.__self__])
        elif origin := typing.get_origin(value):
            self.feed([origin, typing.get_args(value)])
        elif isinstance(value, type):
            self._feed_class(value)
        elif not self._feed_table(value):
            self._feed_object(value)

    def _apart(self, value: object) -> str:
        """A set's order differs between processes, so its members must not know of each other."""
        if self._sets == _DEEPEST_SETS:
            raise RecursionError
        hasher = _Hasher(self.found)
        hasher._known, hasher._sets = dict(self._known), self._sets + 1
        hasher.feed(value)
        self._steps += hasher._steps
        return hasher.state.hexdigest()

    def _feed_function(self, function: FunctionType) -> None:
        reading, scope = bytecode.read(function.__code__), function.__globals__
        if is_library(scope.get("__name__")):
            self.say(scope["__name__"], function.__code__.co_qualname)
            if "<locals>" not in function.__code__.co_qualname:
                return
        else:
            attributes = {name: value for name, value in vars(function).items() if not name.startswith("__")}
            self.feed([reading.steps, function.__defaults__, function.__kwdefaults__, attributes])
            self._note_globals(reading, scope)
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            try:
                value = cell.cell_contents
            except ValueError:  # not bound yet
                continue
            if not _is_only_added_to(value, reading.locals.get(name)):
                self.feed(value)

    def _note_globals(self, reading: bytecode.Reading, scope: dict[str, Any]) -> None:
        quoted = dict.fromkeys(reading.quoted & scope.keys()) if {"query", "eval"} & reading.names else {}
        for name, uses in (quoted | reading.globals).items():
            if name not in scope and name in ("globals", "eval", "exec"):
                self.found.opaque.add(f"call of {name}()")
            elif name in scope and _is_only_added_to(scope[name], uses):
                continue
            elif name in scope or not (hasattr(builtins, name) or name in reading.assigned):
                self.found.globals.append(Global(scope, name, reading.names))
        self.found.globals += (
            Global(sys.modules, name, reading.names) for name in reading.imports if _users_module(name)
        )

    def _feed_class(self, cls: type) -> None:
        if is_library(cls.__module__):
            self.say(cls.__module__.partition(".")[0], cls.__qualname__)
            return
        self.feed([cls.__name__, cls.__bases__, inspect.get_annotations(cls)])
        if issubclass(cls, Enum):
            self.feed([(member.name, member.value) for member in cls])
        elif issubclass(cls, BaseModel):
            for name, info in cls.model_fields.items():
                default = [] if info.is_required() else [info.default_factory or info.default]
                self.feed([name, info.annotation, info.description, info.alias, info.metadata, default])
        for name, member in vars(cls).items():
            parts = [getattr(member, part, None) for part in ("__func__", "fget")]
            code = member.func if isinstance(member, cached_property) else next(filter(None, parts), member)
            if isinstance(code, FunctionType):
                generated = name.startswith("__annotate") or (dataclasses.is_dataclass(cls) and name == "__repr__")
                if not generated and not is_library(inspect.unwrap(code).__globals__.get("__name__")):
                    self.feed([name, code])
            elif not (name.startswith("__") or name.endswith("_") or name == "_abc_impl" or hasattr(member, "__get__")):
                self.feed([name, member] if not issubclass(cls, Enum) else name)

    def _feed_table(self, value: Any) -> bool:
        """Arrays and tables by value, whatever their layout in memory."""
        numpy, pandas = if_imported("numpy"), if_imported("pandas")
        if numpy and type(value) is numpy.ndarray:
            self.say("array", str(value.dtype), value.shape)
            self.feed(value.tolist() if value.dtype.hasobject else value.tobytes())
        elif pandas and isinstance(value, pandas.DataFrame):
            columns = (column.array for _, column in value.items())
            self.feed(["table", value.index, value.columns, *columns])
        elif pandas and isinstance(value, pandas.Series):
            self.feed(["series", value.name, value.index, value.array])
        elif pandas and isinstance(value, pandas.Index):
            levels = (value.get_level_values(level).array for level in range(value.nlevels))
            self.feed(["index", list(value.names), *levels])
        elif pandas and isinstance(value, pandas.api.extensions.ExtensionArray):
            self.say(str(value.dtype))
            if isinstance(value, pandas.Categorical):
                self.feed([value.categories, value.ordered, value.codes])
            elif value.dtype.kind in "Mm":
                self.feed(value.to_numpy(dtype=value.dtype.base))
            else:
                self.feed(value.to_numpy() if isinstance(value, pandas.arrays.NumpyExtensionArray) else value.tolist())
        else:
            return False
        return True

    def _feed_object(self, value: Any) -> None:
        try:
            wrapped = vars(value).get("__wrapped__") if callable(value) and hasattr(value, "__dict__") else None
            reducer = copyreg.dispatch_table.get(type(value))
            recipe = wrapped or (reducer(value) if reducer else value.__reduce_ex__(4))
        except Exception:
            self.found.opaque.add(type(value).__name__)
            recipe = type(value).__name__
        if isinstance(recipe, tuple):
            recipe = [list(part or ()) if index in (3, 4) else part for index, part in enumerate(recipe)]
        self.feed(["object", recipe])
