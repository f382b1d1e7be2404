"""What a function does and what it reads, from its bytecode, where comments leave no trace."""

import dis
import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from types import CodeType
from typing import Any, NamedTuple

Uses = frozenset[str] | None  # the attributes and keys taken from a variable; None if it is used whole

_NO_EFFECT = ("NOP", "EXTENDED_ARG", "RESUME", "NOT_TAKEN")
_BINDING = ("MAKE_CELL", "LOAD_CLOSURE")


class Reading(NamedTuple):
    steps: tuple[Any, ...]  # the instructions, with jumps as positions in this tuple
    names: frozenset[str]  # every global or attribute that it mentions
    globals: dict[str, Uses]
    assigned: frozenset[str]  # the globals that it sets
    locals: dict[str, Uses]  # its own variables, and those of its closure
    imports: frozenset[str]
    quoted: frozenset[str]  # what its strings mention as `@name`, which is how pandas queries read variables


@lru_cache(maxsize=4096)
def read(code: CodeType) -> Reading:
    everything = list(dis.get_instructions(code))
    kept = [step for step in everything if step.opname not in _NO_EFFECT]
    position, following = {}, len(kept)
    for step in reversed(everything):
        following -= step.opname not in _NO_EFFECT
        position[step.offset] = following
    steps: list[Any] = [code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]]
    names, assigned = set(code.co_names), set[str]()
    imports = {step.argval for step in kept if step.opname == "IMPORT_NAME"}
    quoted = {name for text in code.co_consts if isinstance(text, str) for name in re.findall(r"@(\w+)", text)}
    globals_: dict[str, Uses] = {}
    locals_: dict[str, Uses] = {}
    for index, step in enumerate(kept):
        value = step.argval
        if isinstance(value, CodeType):
            inner = read(value)
            names |= inner.names
            assigned |= inner.assigned
            imports |= inner.imports
            quoted |= inner.quoted
            _merge(globals_, inner.globals.items())
            _merge(locals_, ((name, inner.locals.get(name)) for name in value.co_freevars))
            value = inner.steps
        elif step.opcode in dis.hasjrel:
            value = position.get(value)
        elif step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            _merge(globals_, [(value, _taken(kept[index + 1 : index + 3]))])
        elif step.opname in ("STORE_GLOBAL", "STORE_NAME"):
            assigned.add(value)
        elif (step.opcode in dis.haslocal or step.opcode in dis.hasfree) and step.opname not in _BINDING:
            *others, last = value if isinstance(value, tuple) else (value,)
            loaded = step.opname.rpartition("_FAST")[0].endswith("LOAD") or step.opname == "LOAD_DEREF"
            _merge(
                locals_,
                [*((name, None) for name in others), (last, _taken(kept[index + 1 : index + 3]) if loaded else None)],
            )
        steps.append(
            (step.opname, value if step.opname != "FORMAT_VALUE" and step.opname != "CONVERT_VALUE" else step.arg)
        )
    return Reading(
        tuple(steps), frozenset(names), globals_, frozenset(assigned), locals_, frozenset(imports), frozenset(quoted)
    )


def _taken(following: list[dis.Instruction]) -> Uses:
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
    """What a function takes from one of its parameters. When in doubt, it is all of it."""
    code = getattr(function, "__code__", None)
    if (
        not isinstance(code, CodeType)
        or name not in read(code).steps[0]
        or {"locals", "eval", "vars"} & read(code).names
    ):
        return None
    return read(code).locals.get(name, frozenset())
