"""What a function does and what it reads, taken from its bytecode, where comments leave no trace.

We read bytecode and not source, because source can be missing, or can have been edited since the function was defined.
"""

import dis
import inspect
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from types import CodeType
from typing import Any, NamedTuple

Uses = frozenset[str] | None  # the attributes and keys taken from a variable; None if it is used whole

_NO_EFFECT = ("NOP", "EXTENDED_ARG", "RESUME", "NOT_TAKEN")
_BINDING = ("MAKE_CELL", "LOAD_CLOSURE")
_LOADING_AN_ATTRIBUTE = ("LOAD_ATTR", "LOAD_METHOD")
_KIND_OF_FUNCTION = (
    inspect.CO_VARARGS
    | inspect.CO_VARKEYWORDS
    | inspect.CO_GENERATOR
    | inspect.CO_COROUTINE
    | inspect.CO_ASYNC_GENERATOR
)


class Import(NamedTuple):
    module: str  # with its leading dots, if the import is relative
    members: tuple[str, ...]  # the names after `from module import`


@dataclass
class Reading:
    """What was found in one function, and in the functions and classes that are defined inside it."""

    steps: list[Any]  # its parameters' names, then its instructions, with jumps as positions among them
    signatures: list[Any]  # how each function takes its arguments, and whether it is a generator or async
    names: set[str]  # every global or attribute that it mentions
    globals: dict[str, Uses] = field(default_factory=dict)
    locals: dict[str, Uses] = field(default_factory=dict)  # its own variables, and those of its closure
    assigned: set[str] = field(default_factory=set)  # the globals that it sets
    used_whole: set[str] = field(default_factory=set)  # variables and attributes that are not followed by a dot
    imports: set[Import] = field(default_factory=set)
    strings: set[str] = field(default_factory=set)

    def include(self, inner: "Reading", shared: Iterable[str]) -> None:
        """Adds what a nested function does. `shared` are the variables that it takes from this one."""
        self.signatures += inner.signatures
        self.names |= inner.names
        self.assigned |= inner.assigned
        self.used_whole |= inner.used_whole
        self.imports |= inner.imports
        self.strings |= inner.strings
        _merge(self.globals, inner.globals.items())
        _merge(self.locals, ((name, inner.locals.get(name)) for name in shared))


@lru_cache(maxsize=4096)
def read(code: CodeType) -> Reading:
    everything = list(dis.get_instructions(code))
    kept = [step for step in everything if step.opname not in _NO_EFFECT]
    position, following = {}, len(kept)
    for step in reversed(everything):
        following -= step.opname not in _NO_EFFECT
        position[step.offset] = following
    reading = Reading(
        steps=[code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]],
        signatures=[(code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags & _KIND_OF_FUNCTION)],
        names=set(code.co_names),
    )
    for index, step in enumerate(kept):
        after = kept[index + 1 : index + 3]
        value = code.co_consts[step.arg or 0] if step.opname == "KW_NAMES" else step.argval  # 3.11 omits these
        if isinstance(value, CodeType):
            reading.include(read(value), value.co_freevars)
            value = tuple(read(value).steps)
        elif step.opcode in dis.hasjrel:
            value = position.get(value)
        elif step.opname in ("FORMAT_VALUE", "CONVERT_VALUE"):
            value = step.arg
        elif after and (after[0].opname, after[0].argval) == ("STORE_NAME", "__firstlineno__"):
            value = None  # from Python 3.13, a class records the line that it starts on
        else:
            _note_names(reading, step, after)
        reading.steps.append((step.opname, value))
    _note_imports(reading, kept)
    if any(step.opname == "PUSH_EXC_INFO" for step in kept):  # it has a `try` or a `with`
        handlers = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
        guarded = {offset: position[entry.target] for entry in handlers for offset in range(entry.start, entry.end)}
        reading.steps.append(("handlers", tuple(guarded.get(step.offset) for step in kept)))
    return reading


def _note_names(reading: Reading, step: dis.Instruction, after: list[dis.Instruction]) -> None:
    value, loaded = step.argval, None
    if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
        _merge(reading.globals, [(loaded := value, _taken(after))])
    elif step.opname in ("STORE_GLOBAL", "STORE_NAME"):
        reading.assigned.add(value)
    elif step.opname in _LOADING_AN_ATTRIBUTE:
        loaded = value
    elif step.opname == "LOAD_CONST" and isinstance(value, str):
        reading.strings.add(value)
    elif (step.opcode in dis.haslocal or step.opcode in dis.hasfree) and step.opname not in _BINDING:
        # From Python 3.13, one instruction can deal with two variables.
        *others, last = value if isinstance(value, tuple) else (value,)
        if step.opname.rpartition("_FAST")[0].endswith("LOAD") or step.opname == "LOAD_DEREF":
            loaded = last
        _merge(reading.locals, [*((name, None) for name in others), (last, _taken(after) if loaded else None)])
        reading.used_whole.update(others if step.opname.startswith("LOAD") else ())
    if loaded and after[0].opname not in _LOADING_AN_ATTRIBUTE:
        reading.used_whole.add(loaded)


def _note_imports(reading: Reading, steps: list[dis.Instruction]) -> None:
    for index, step in enumerate(steps):
        if step.opname == "IMPORT_NAME":
            level, members = (op.argval for op in steps[index - 2 : index])
            reading.imports.add(Import("." * level + step.argval, members or ()))
        if step.opname in ("IMPORT_NAME", "IMPORT_FROM"):
            # In `import a as b`, what is done with `b` is done with `a`.
            alias = next((op.argval for op in steps[index : index + 4] if op.opname.startswith("STORE")), None)
            if (alias[0] if isinstance(alias, tuple) else alias) in reading.used_whole:
                reading.used_whole.add(step.argval.rpartition(".")[2])


def _taken(following: list[dis.Instruction]) -> Uses:
    """The attribute or key that these instructions take from the value just loaded. None if it is used whole."""
    match [(step.opname, step.argrepr if step.opname == "BINARY_OP" else step.argval) for step in following]:
        case [("LOAD_ATTR" | "LOAD_METHOD", str(name)), *_]:
            return frozenset([name])
        case [("LOAD_CONST", str(key)), ("BINARY_SUBSCR", _) | ("BINARY_OP", "[]")]:
            return frozenset([key])
    return None


def _merge(into: dict[str, Uses], more: Iterable[tuple[str, Uses]]) -> None:
    for name, uses in more:
        known = into.get(name, frozenset())
        into[name] = None if uses is None or known is None else known | uses


def parameter_uses(function: Callable[..., Any], name: str) -> Uses:
    """The attributes and keys that a function takes from a parameter. None means all of it, or that we cannot tell."""
    code = getattr(function, "__code__", None)
    if not isinstance(code, CodeType) or name not in (reading := read(code)).steps[0]:
        return None
    is_in_a_query = any(re.search(rf"@{name}\b", text) for text in reading.strings)
    if is_in_a_query or {"locals", "eval", "exec", "vars", "f_locals"} & reading.names:
        return None
    return reading.locals.get(name, frozenset())
