"""Parses and evaluates `{{ }}` slots. We find them ourselves, so other text stays plain; Jinja's sandbox runs them."""

import re
import unicodedata
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Any

from jinja2 import StrictUndefined, TemplateError, Undefined, meta
from jinja2.sandbox import ImmutableSandboxedEnvironment

from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.wording import sentence, shorten, suggest
from orchestrate_kit.engine.values.text import is_missing

BUILTINS = {function.__name__: function for function in (len, list, max, min, range, round, sorted, sum)}

RESULT = "result"  # in a check's command

_SLOT = re.compile(r"""\{\{((?>"[^"\n]*"|'[^'\n]*'|(?!\}\}|\{\{).)*+)(\}\})?""", re.DOTALL)
_HEAD = re.compile(r"[^\s.\[|()]+")
_LITERAL_HINT = "For plain braces write {{ '{{' }}, or set `literal: true`."


class _Sandbox(ImmutableSandboxedEnvironment):
    def getattr(self, obj: Any, attribute: str) -> Any:
        return self._field(obj, attribute, super().getattr)

    def getitem(self, obj: Any, argument: Any) -> Any:
        return self._field(obj, argument, super().getitem)

    def _field(self, obj: Any, name: Any, otherwise: Callable[[Any, Any], Any]) -> Any:
        """Looks up a field. A key wins over a method, so that columns can be called `items` or `values`."""
        if not isinstance(obj, Mapping):
            return otherwise(obj, name)
        if name in obj:
            return None if is_missing(obj[name]) else obj[name]
        if isinstance(found := otherwise(obj, name), Undefined):
            keys = list(map(str, obj))
            hint = suggest(str(name), keys) or f" It has {shorten(', '.join(keys), 120)}."
            return self.undefined(f"there is no `{name}` in it.{hint}")
        return found


@cache
def _sandbox() -> _Sandbox:
    sandbox = _Sandbox(undefined=StrictUndefined)
    sandbox.globals.clear()
    return sandbox


@dataclass(frozen=True)
class Slot:
    written: str
    variables: dict[str, str]  # the name in the plan -> the variable in the compiled expression
    compiled: Callable[..., Any]
    wants_folder: bool = False  # `{{ task | folder }}`: where that task's files are, rather than its result

    def evaluate(self, value_of: Callable[[str], Any]) -> Any:
        variables = {variable: value_of(name) for name, variable in self.variables.items()}
        try:
            value = self.compiled(variables)
            return str(value) if isinstance(value, Undefined) else value  # str raises for an undefined
        except Exception as error:
            raise PlanError(sentence(f"in {{{{ {self.written} }}}}, {error}")) from None


@lru_cache(maxsize=4096)
def split(template: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The plain texts, and the expressions in the gaps between them."""
    parts = _SLOT.split(template)
    for expression, closed in zip(parts[1::3], parts[2::3], strict=True):
        if not closed:
            raise PlanError(f"`{{{{{shorten(expression, 30)}` is never closed. {_LITERAL_HINT}")
    return tuple(parts[::3]), tuple(unicodedata.normalize("NFC", part.strip()) for part in parts[1::3])


def join(texts: Sequence[str], values: Sequence[str]) -> str:
    return "".join(text + value for text, value in zip(texts, [*values, ""], strict=True))


def slot(expression: str, tasks: Container[str]) -> Slot:
    """Compiles the expression inside one `{{ }}`.

    It may start with the name of one of `tasks` even if that is not an identifier (`lit-review`, `report/methods`,
    `1.10`).
    """
    if folder := re.fullmatch(r"([^\s|]+)\s*\|\s*folder", expression):
        return replace(slot(folder[1], tasks), wants_folder=True)
    head = _HEAD.match(expression)
    odd_names = (name for name in (expression, head[0] if head else "") if not name.isidentifier())
    return _compile(expression, next((name for name in odd_names if name and name in tasks), ""))


@lru_cache(maxsize=4096)
def _compile(expression: str, odd_name: str) -> Slot:
    source = "_task" + expression.removeprefix(odd_name) if odd_name else expression
    try:
        found = meta.find_undeclared_variables(_sandbox().parse(f"{{{{ {source} }}}}"))
        compiled = _sandbox().compile_expression(source, undefined_to_none=False)
    except (TemplateError, RecursionError) as error:
        why = str(error).splitlines()[0].rstrip(".")
        raise PlanError(f"{{{{ {shorten(expression, 60)} }}}} cannot be read: {why}. {_LITERAL_HINT}") from None
    return Slot(
        expression, {odd_name if name == "_task" and odd_name else name: name for name in sorted(found)}, compiled
    )


def source_expression(written: str) -> str:
    """The expression in a `for_each`, which may be written bare or inside `{{ }}`."""
    texts, expressions = split(written)
    return expressions[0] if expressions and not "".join(texts).strip() else written.strip()
