"""Which code is the user's own, and which variables outside a function that function can reach."""

import builtins
import importlib.util
import re
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from orchestrate_kit.fingerprint.bytecode import Import, Reading, Uses
from orchestrate_kit.fingerprint.hooks import is_installed
from orchestrate_kit.store.values import NOTEBOOK_MODULES

_ADDING = frozenset({"append", "appendleft", "extend", "add"})
_TAKING_A_FORMULA = frozenset({"smf", "from_formula", "ols", "glm", "logit", "dmatrix", "dmatrices", "model_matrix"})
# Code that calls one of these decides while it runs what it will read.
_UNFOLLOWED_GLOBALS = frozenset({"globals", "eval", "exec", "__import__"})
_UNFOLLOWED_NAMES = frozenset(
    {"get_ipython", "import_module", "spec_from_file_location", "run_path", "run_module", "getsource"}
    | {"__subclasses__", "get_type_hints"}
)


@dataclass(frozen=True, eq=False)
class Global:
    """A variable of the notebook or of a module."""

    scope: dict[str, Any]
    name: str
    reader: Reading | None = None  # the function that reads it, to tell which members of a module are used

    @property
    def label(self) -> str:
        return f"{self.scope['__name__']}.{self.name}" if self.is_in_a_module else self.name

    @property
    def is_in_a_module(self) -> bool:
        module = self.scope.get("__name__")
        return module not in NOTEBOOK_MODULES and getattr(sys.modules.get(str(module)), "__dict__", None) is self.scope


def is_library(module: str | None) -> bool:
    """Whether a module is installed, or part of Python. Such code is known by its name, and is never looked into."""
    if module in NOTEBOOK_MODULES or module not in sys.modules:
        return False
    file = getattr(sys.modules[module], "__file__", None)
    if not file and (folders := getattr(sys.modules[module], "__path__", None)):  # a namespace package
        return all(map(is_installed, folders))
    return is_installed(file) if file else module.partition(".")[0] in sys.stdlib_module_names


def is_only_added_to(value: object, uses: Uses) -> bool:
    """Whether a function only adds to this list, set or deque, as to a log. If so, it cannot affect the result."""
    return type(value) in (list, set, deque) and uses is not None and uses <= _ADDING


def globals_read(reading: Reading, scope: dict[str, Any]) -> Iterator[Global]:
    """The globals that a function reads, whether or not they are defined, and the user's modules that it imports."""
    for name, uses in (dict.fromkeys(_named_in_strings(reading, scope)) | reading.globals).items():
        if name in scope:
            if name != "get_ipython" and not is_only_added_to(scope[name], uses):
                yield Global(scope, name, reading)
        elif hasattr(builtins, name):
            if _is_users_builtin(getattr(builtins, name)):
                yield Global(vars(builtins), name, reading)
        elif name not in reading.assigned:
            yield Global(scope, name, reading)
    for statement in sorted(reading.imports):
        yield from (Global(sys.modules, name, reading) for name in _import_users_modules(statement, scope))


def libraries_imported(reading: Reading) -> Iterator[str]:
    """The top-level modules that a function imports when it is called, apart from the user's own."""
    for top in {statement.module.partition(".")[0] for statement in reading.imports} - {"", *NOTEBOOK_MODULES}:
        if top in sys.stdlib_module_names or _is_installed_package(top):
            yield top


def unfollowed(reading: Reading, scope: dict[str, Any]) -> Iterator[str]:
    """Describes each way in which a function reads things that cannot be known before it runs, such as `eval`."""
    calls = (_UNFOLLOWED_GLOBALS & reading.globals.keys() - scope.keys()) | (_UNFOLLOWED_NAMES & reading.names)
    yield from (f"call of {name}()" for name in calls)
    if {"sys", "modules"} <= reading.names:
        yield "lookup in sys.modules"
    if {"sys", "path"} <= reading.names and reading.imports and {"insert", "append"} & reading.names:
        yield "change to sys.path before an import"
    if {"f_globals", "__globals__"} & reading.names:
        yield "lookup in a function's globals"


def members_read(module: ModuleType, name: str = "", reader: Reading | None = None) -> list[Global] | None:
    """What a function may take from a module that it knows as `name`, or None if that is the whole notebook.

    A function that only writes `module.member` reads the members that it mentions. One that passes the module on, or
    looks into it with `getattr`, may read them all.
    """
    if is_library(module.__name__):
        return []
    members = vars(module)
    if reader and name.rpartition(".")[2] not in reader.used_whole and "__dict__" not in reader.names:
        return [Global(members, member, reader) for member in sorted((reader.names | {"__getattr__"}) & members.keys())]
    if module.__name__ in NOTEBOOK_MODULES:
        return None
    kept = ("__getattr__", "__version__", "__all__")
    return [Global(members, member) for member in sorted(members) if not member.startswith("__") or member in kept]


def _is_users_builtin(value: object) -> bool:
    """Whether the user put this value into `builtins`."""
    is_pythons = value is NotImplemented or value is Ellipsis
    return not is_pythons and not is_library(getattr(value, "__module__", None))


def _named_in_strings(reading: Reading, scope: dict[str, Any]) -> Iterator[str]:
    """The variables that libraries find by name: in a pandas query, in a model's formula, and after SQL's FROM."""
    if not reading.names & {"query", "eval", "sql", "execute", *_TAKING_A_FORMULA}:
        return
    held = [scope.get(name) for name in reading.globals]
    held += [item for holder in held if type(holder) in (list, tuple, dict) for item in _items(holder)]
    for text in sorted(reading.strings.union(value for value in held if isinstance(value, str))):
        names = re.findall(r"@(\w+)", text) if {"query", "eval"} & reading.names else []
        if "~" in text and _TAKING_A_FORMULA & reading.names:
            names += re.findall(r"[^\W\d]\w*", text)
        if {"sql", "execute", "query"} & reading.names:
            tables = re.findall(r'(?i)(?:\bfrom\s|\bjoin\s|,)\s*"?(\w+)', text)
            names += (name for name in tables if hasattr(type(scope.get(name)), "shape"))
        yield from (name for name in names if name in scope)


def _items(container: Any) -> Any:
    return container.values() if isinstance(container, dict) else container


def _import_users_modules(statement: Import, scope: dict[str, Any]) -> list[str]:
    """Makes an import that a function would make when it is called, if the module is the user's own."""
    imported = []
    with suppress(Exception):  # the function will meet the same error, and report it
        name = importlib.util.resolve_name(statement.module, scope.get("__package__"))
        top = name.partition(".")[0]
        if top in sys.stdlib_module_names or (top not in NOTEBOOK_MODULES and _is_installed_package(top)):
            return []
        __import__(name, fromlist=statement.members)  # a member may be a submodule that nothing has imported yet
        imported = [name] if statement.members or name == top else [top, name]
    return imported


def _is_installed_package(name: str) -> bool:
    if name in sys.modules:
        return is_library(name)
    spec = importlib.util.find_spec(name)
    return not spec or all(map(is_installed, [spec.origin] if spec.origin else spec.submodule_search_locations or ()))
