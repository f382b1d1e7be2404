"""Hashes of Python values by content, the same in every process.

The rule is that all that code can reach from a value counts, unless it is known not to matter. What cannot be looked
into is noted as opaque, so that the user can be warned. The user's functions and classes are hashed by their code, and
those of installed libraries by name. A hash stops at a global: it notes the global instead, for `Names` to follow.

Stored results are filed under these hashes, so a hash that changes makes users pay again. When something new has to
count, feed it only where it is present, and the hashes of all other values stay as they were. What nearly every value
has, such as a function's name and type hints, goes into a second hash, `details`. `Names` explains how that is used.
"""

import hashlib
import inspect
import os
import sys
import typing
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import PurePath
from types import FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

from orchestrate_kit.core.imports import if_imported
from orchestrate_kit.core.task import digest
from orchestrate_kit.fingerprint import bytecode, parts, reach
from orchestrate_kit.fingerprint.hooks import Reported
from orchestrate_kit.fingerprint.mentions import MOST_TEXTS
from orchestrate_kit.fingerprint.parts import Detail
from orchestrate_kit.store.values import NOTEBOOK_MODULES

_PLAIN = frozenset({str, int, float, bool, complex, type(None)})
_LARGE = 1000  # containers and objects
_DEEPEST_SETS = 4
_LONGEST_TEXT = 5000
_READING_DOCSTRINGS = frozenset({"__doc__", "getdoc", "model_json_schema", "json_schema"})
# A library's function is hashed by its module's name, and stored fingerprints have these names for our own.
_HASHED_AS = {
    "orchestrate_kit.study.alpha": "orchestrate_kit.study.agreeing",
    "orchestrate_kit.study.estimates": "orchestrate_kit.study.estimating",
    "orchestrate_kit.study.plots": "orchestrate_kit.study.plotting",
    "orchestrate_kit.study.scores": "orchestrate_kit.study.scoring",
    "orchestrate_kit.study.votes": "orchestrate_kit.study.voting",
}


@dataclass
class Hash:
    digest: str = ""
    details: str = ""  # empty for plain data
    globals: list[reach.Global] = field(default_factory=list)
    opaque: set[str] = field(default_factory=set)  # descriptions of what could not be looked into
    docstrings: set[str] = field(default_factory=set)  # they count only if some code reads docstrings
    reads_docstrings: bool = False
    libraries: set[str] = field(default_factory=set)  # the top-level modules of the installed code that it refers to
    modules: set[str] = field(default_factory=set)  # the user's own that it has code from
    texts: set[str] = field(default_factory=set)  # those in its code, and the first in its data that may be paths

    @property
    def whole(self) -> str:
        return digest(self.digest, self.details) if self.details else self.digest


def hash_value(value: object) -> Hash:
    hasher = _Hasher(Hash())
    try:
        hasher.feed(value)
    except RecursionError:
        hasher = _Hasher(Hash(opaque={f"deeply nested {type(value).__name__}"}))
    hasher.found.digest, hasher.found.details = hasher.digests()
    return hasher.found


def digest_of(value: object) -> str:
    """`hash_value(value).digest`, which is quicker to find for a number or a text."""
    if type(value) not in _PLAIN:
        return hash_value(value).digest
    return digest(hex(value), True) if type(value) is int else digest(value, False)


def is_same_data(first: object, other: object) -> bool:
    """Whether two values are sure to have the same fingerprint, and to have had it before any edit to the code."""
    kind = type(first)
    if kind in _PLAIN or kind is not type(other):
        return kind is type(other) and (repr(first) == repr(other) if kind in (float, complex) else first == other)
    found = hash_value(first)
    return not (found.globals or found.opaque or found.docstrings) and found.whole == hash_value(other).whole


def hints_of(function: Callable[..., Any]) -> dict[str, Any]:
    """A function's type hints, with those that are written as text resolved where that is possible."""
    for evaluate in (True, False):
        try:
            return inspect.get_annotations(function, eval_str=evaluate)
        except Exception:  # a hint may name something that exists only for a type checker
            continue
    return {}


class _Hasher:
    """Walks a value and feeds its parts into one hash.

    A small value is hashed in full each time that it is met, so that a copy hashes as its original does. A large one is
    hashed once, or objects that refer to each other would take exponential time.
    """

    def __init__(self, found: Hash) -> None:
        self.found = found
        self._state = hashlib.blake2b(digest_size=10)
        self._details: list[str] = []
        self._known: dict[int, tuple[int, object]] = {}  # by id: values being walked, and large ones seen
        self._steps = self._sets = 0
        self._in_a_detail = False

    def digests(self) -> tuple[str, str]:
        return self._state.hexdigest(), digest(self._details) if self._details else ""

    def say(self, *words: object) -> None:
        self._state.update(ascii(words).encode())

    def feed(self, value: Any) -> None:
        if type(value) in _PLAIN:
            self.say(hex(value) if type(value) is int else value, type(value) is int)
            if type(value) is str and ("." in value or "/" in value):
                self._note_text(value)
        elif type(value) is Detail:
            self._feed_detail(list(value))
        elif type(value) is Reported:  # whether it was imported before or after the hooks were installed
            self.feed(value.function)
        elif id(value) in self._known:
            self.say("again", self._known[id(value)][0])
        else:
            self._known[id(value)] = (len(self._known), value)
            self._steps = before = self._steps + 1
            self._feed_composite(value)
            if self._steps - before < _LARGE:
                del self._known[id(value)]

    def _note_text(self, text: str) -> None:
        if len(self.found.texts) <= MOST_TEXTS and len(text) < _LONGEST_TEXT:
            self.found.texts.add(text)

    def _note_module(self, module: str | None) -> None:
        if module and reach.is_library(module):
            self.found.libraries.add(module.partition(".")[0])
        elif module and module in sys.modules and module not in NOTEBOOK_MODULES:
            self.found.modules.add(module)

    def _feed_composite(self, value: Any) -> None:
        kind = type(value)
        if kind in (list, tuple):
            self.say(kind.__name__, len(value))
            for item in value:
                self.feed(item)
        elif kind in (dict, MappingProxyType):
            self.feed(["dict", *value.items()])
        elif kind in (set, frozenset):
            members = sorted(map(self._apart, value))
            self.say("set", [member for member, _ in members])
            self._details += (details for _, details in members if details)
        elif kind in (bytes, bytearray):
            self.say(kind.__name__, len(value))
            self._state.update(value)
        elif isinstance(value, ModuleType):
            self._feed_module(value)
        elif kind is FunctionType:
            self._feed_function(value)
        elif kind is MethodType:
            self.feed([value.__func__, value.__self__])
        elif origin := typing.get_origin(value):
            self.feed([origin, typing.get_args(value)])
        elif isinstance(value, type):
            self._feed_class(value)
        elif not self._feed_array(value):
            self._feed_object(value)

    def _apart(self, value: object) -> tuple[str, str]:
        """Hashes one member of a set with a separate hasher.

        A set's order differs between processes, so a member's hash must not depend on which members came before it.
        """
        if self._sets == _DEEPEST_SETS:
            raise RecursionError
        hasher = _Hasher(self.found)
        hasher._known, hasher._sets, hasher._in_a_detail = dict(self._known), self._sets + 1, self._in_a_detail
        hasher.feed(value)
        self._steps += hasher._steps
        return hasher.digests()

    def _feed_detail(self, value: object) -> None:
        """Adds a value to the `details` hash instead of the main digest.

        Here classes are hashed by name, no global is followed, and nothing is reported as opaque. A type hint only
        names a class: if the code uses that class, it is reached in another way.
        """
        if not self._in_a_detail:
            hasher = _Hasher(Hash())
            hasher._in_a_detail = True
            hasher.feed(value)
            self._details.append(hasher.digests()[0])

    def _feed_module(self, module: ModuleType) -> None:
        self.say("module", module.__name__)
        self._note_module(module.__name__)
        if (members := reach.members_read(module)) is None:
            self.found.opaque.add("notebook as a whole")
        self.found.globals += members or ()

    def _feed_function(self, function: FunctionType) -> None:
        code, scope = function.__code__, function.__globals__
        reading = bytecode.read(code)
        self._note_module(scope.get("__name__"))
        if reach.is_library(scope.get("__name__")):
            self.say(_HASHED_AS.get(scope["__name__"], scope["__name__"]), code.co_qualname)
            if "<locals>" not in code.co_qualname:
                return
            self._feed_detail([function.__defaults__, function.__kwdefaults__])
            if hasattr(function, "dispatch") and hasattr(function, "registry"):  # from `functools.singledispatch`
                self.feed(function.registry)
                return
            if raw := getattr(function, "raw_function", None):  # `pydantic.validate_call` would keep the notebook
                self.feed([raw, hints_of(raw)])
                return
        else:
            attributes = {name: value for name, value in vars(function).items() if not name.startswith("__")}
            self.feed([tuple(reading.steps), function.__defaults__, function.__kwdefaults__, attributes])
            self._feed_detail([function.__name__, reading.signatures, hints_of(function)])
            self.found.globals += reach.globals_read(reading, scope)
            self.found.libraries.update(reach.libraries_imported(reading))
            self.found.texts |= reading.strings
            self.found.opaque.update(reach.unfollowed(reading, scope))
            self.found.docstrings.add(digest(function.__name__, function.__doc__))
            self.found.reads_docstrings |= bool(_READING_DOCSTRINGS & reading.names)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            try:
                value = cell.cell_contents
            except ValueError:  # not bound yet
                continue
            if not reach.is_only_added_to(value, reading.locals.get(name)):
                self.feed(value)

    def _feed_class(self, cls: type) -> None:
        self._note_module(cls.__module__)
        if parts.is_library_class(cls):
            self.say(cls.__module__.partition(".")[0], cls.__qualname__)
        elif self._in_a_detail:
            self.say(cls.__name__)
        else:
            self.found.docstrings.add(digest(cls.__name__, cls.__doc__))
            for part in parts.class_parts(cls):
                self.feed(part)
            self.found.globals += parts.named_in_hints(cls)

    def _feed_array(self, value: Any) -> bool:
        numpy, pandas = if_imported("numpy"), if_imported("pandas")
        if numpy and type(value) is numpy.ndarray:
            self.say("array", str(value.dtype), value.shape)
            fields = [value[name] for name in value.dtype.names or ()]
            if fields and sum(one.nbytes for one in fields) < value.nbytes:  # the gaps between them hold any bytes
                self.feed(fields)
            else:
                self.feed(value.tolist() if value.dtype.hasobject else value.tobytes())
        elif pandas and isinstance(value, pandas.api.extensions.ExtensionArray):
            self.say(str(value.dtype))
            if isinstance(value, pandas.Categorical):
                self.feed([value.categories, value.ordered, value.codes])
            elif value.dtype.kind in "Mm":
                self.feed(value.to_numpy(dtype=value.dtype.base))
            else:
                self.feed(value.to_numpy() if isinstance(value, pandas.arrays.NumpyExtensionArray) else value.tolist())
        elif table := parts.table_parts(value):
            self.feed([part for part in table if type(part) is not Detail])
            for detail in (part for part in table if type(part) is Detail):
                self.feed(detail)
        else:
            return False
        return True

    def _feed_object(self, value: Any) -> None:
        self._note_module(value.__module__ if inspect.isbuiltin(value) else type(value).__module__)
        if isinstance(value, PurePath):
            self._note_text(os.path.join(os.curdir, value))
        try:
            recipe = parts.object_parts(value)
        except Exception:
            self.found.opaque.add(type(value).__name__)
            recipe = type(value).__name__
        self.feed(["object", recipe])
        if isinstance(recipe, str):  # it is known by a name, which `math.log` and `numpy.log` share
            self._feed_detail([type(value), value.__module__ if inspect.isbuiltin(value) else None])
