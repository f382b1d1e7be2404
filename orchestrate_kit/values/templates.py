"""Parses and evaluates `{{ }}` slots. We find them ourselves, so other text stays plain; Jinja's sandbox runs them."""

import re
import unicodedata
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache, wraps
from typing import Any

from jinja2 import ChainableUndefined, StrictUndefined, TemplateError, Undefined, meta, nodes, pass_context
from jinja2.sandbox import ImmutableSandboxedEnvironment

from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.spec import EXPRESSIONS, TEMPLATED, Spec
from orchestrate_kit.core.wording import sentence, shorten, suggest
from orchestrate_kit.values.chance import Draws, in_a_fixed_order, refuse_if_varying
from orchestrate_kit.values.pairs import pairs
from orchestrate_kit.values.text import MISSING, is_missing

BUILTINS = {function.__name__: function for function in (len, list, max, min, range, round, sorted, sum)}

RESULT = "result"  # in a check's command

_SLOT = re.compile(r"""\{\{((?>"[^"\n]*"|'[^'\n]*'|(?!\}\}|\{\{).)*+)(\}\})?""", re.DOTALL)
_HEAD = re.compile(r"[^\s.\[|()]+")
_DRAWS = "(draws)"  # the variable through which filters get the Draws; no template can name it
_ORDERED_FILTERS = "batch first join last list map reject rejectattr select selectattr slice string unique"
_LITERAL_HINT = "For plain braces write {{ '{{' }}, or set `literal: true`."


class _Absent(ChainableUndefined):
    """The result of a skipped task, or `previous` in a first round. Whatever is taken or worked out from it is absent
    too, and like NaN it is neither more nor less than anything. So `a.score > 3 or b.score > 3` still looks at `b`."""

    def _same(self, *_: Any, **__: Any) -> Any:
        return self

    def _false(self, _: Any) -> Any:
        return False

    __call__ = __neg__ = __abs__ = __round__ = __add__ = __radd__ = __sub__ = __rsub__ = _same
    __mul__ = __rmul__ = __truediv__ = __rtruediv__ = __floordiv__ = __mod__ = __pow__ = _same
    __lt__ = __le__ = __gt__ = __ge__ = _false

    def __eq__(self, other: object) -> bool:
        return other is None or other is self

    def __hash__(self) -> int:
        return hash(None)

    def __str__(self) -> str:
        return MISSING


ABSENT = _Absent()


def _with_none(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_with_none, value))
    if type(value) is dict:
        return {key: _with_none(item) for key, item in value.items()}
    return None if value is ABSENT else value


class _Sandbox(ImmutableSandboxedEnvironment):
    def getattr(self, obj: Any, attribute: str) -> Any:
        return self._field(obj, attribute, super().getattr)

    def getitem(self, obj: Any, argument: Any) -> Any:
        return self._field(obj, argument, super().getitem)

    def call(self, context: Any, function: Any, /, *args: Any, **keywords: Any) -> Any:
        """Calls a function from a template, with its chance seeded. The notebook's functions get None for ABSENT."""
        if not any(function is builtin for builtin in BUILTINS.values()):
            args = tuple(None if argument is ABSENT else argument for argument in args)
        if function is list:
            args = tuple(map(in_a_fixed_order, args))
        function, keywords = context[_DRAWS].seeded(function, keywords)
        return super().call(context, function, *args, **keywords)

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
    sandbox.tests["none"] = lambda value: value is None or value is ABSENT
    sandbox.filters |= {name: _sorting_sets(sandbox.filters[name]) for name in _ORDERED_FILTERS.split()}
    sandbox.filters |= {"random": _drawing(Draws.choice), "shuffle": _drawing(Draws.shuffled)}
    sandbox.filters |= {"balanced": _drawing(Draws.balanced), "pairs": pairs}
    return sandbox


def _sorting_sets(jinja_filter: Callable[..., Any]) -> Callable[..., Any]:
    return wraps(jinja_filter)(lambda *args, **keywords: jinja_filter(*map(in_a_fixed_order, args), **keywords))


def _drawing(draw: Callable[..., Any]) -> Callable[..., Any]:
    def as_filter(context: Any, options: Any, *args: Any, **keywords: Any) -> Any:
        return options if options is ABSENT else draw(context[_DRAWS], options, *args, **keywords)

    return pass_context(as_filter)


@dataclass(slots=True)
class Lookup:
    """Gives the value of each name in one of a task's templates, and holds that template's random draws."""

    value_of: Callable[[str], Any]
    draws: Draws

    def __call__(self, name: str) -> Any:
        return self.value_of(name)


@dataclass(frozen=True)
class Slot:
    written: str
    variables: dict[str, str]  # the name in the plan -> the variable in the compiled expression
    compiled: Callable[..., Any]
    tree: nodes.Node
    has_calls: bool  # other than to BUILTINS, so that its value may vary by itself
    wants_folder: bool = False  # `{{ task | folder }}`: where that task's files are, rather than its result

    def evaluate(self, value_of: Callable[[str], Any]) -> Any:
        """Returns the expression's value. Draws are arbitrary unless `value_of` is a Lookup, as when trying it out."""
        variables = {variable: value_of(name) for name, variable in self.variables.items()}
        draws = value_of.draws if isinstance(value_of, Lookup) else Draws()
        try:
            count, value = draws.count, self._value(variables, draws)
            if self.has_calls and draws.steady is not None and self.written not in draws.steady:
                refuse_if_varying(value, lambda: self._value(variables, replace(draws, count=count)))
                draws.steady.add(self.written)
            return value
        except Exception as error:
            raise PlanError(sentence(f"in {{{{ {self.written} }}}}, {error}")) from None

    def _value(self, variables: dict[str, Any], draws: Draws) -> Any:
        value = self.compiled({**variables, _DRAWS: draws})
        value = _with_none(value) if any(variable is ABSENT for variable in variables.values()) else value
        return str(value) if isinstance(value, Undefined) else value  # str raises for an undefined


def may_draw(template: str) -> bool:
    """False only if the template is sure to make no random draw."""
    return any(re.search(r"random|shuffle|balanced|\(", expression) for expression in _SLOT.split(template)[1::3])


def expressions_in(spec: Spec) -> Iterator[str]:
    """All those in a task's own keys. Raises PlanError."""
    yield from (source_expression(one) for _, one in spec.expressions(*EXPRESSIONS))
    for key in () if spec.literal else TEMPLATED:
        yield from (one for text in spec.templates(key) for one in split(text)[1])


def strata_in(expression: str) -> list[tuple[str, ...]]:
    """The columns that each `balanced` in an expression goes by. Raises PlanError unless they are written out."""
    found = []
    head = _HEAD.match(expression)
    tree = slot(expression, [head[0]] if head else ()).tree if "balanced" in expression else nodes.Template([])
    for call in (one for one in tree.find_all(nodes.Filter) if one.name == "balanced"):
        try:
            [within] = [one.as_const() for one in (*call.args, *(keyword.value for keyword in call.kwargs))] or [()]
            found.append((within,) if isinstance(within, str) else tuple(map(str, within)))
        except (nodes.Impossible, TypeError, ValueError):
            raise PlanError("`balanced` takes columns' names in quotes, as in `balanced(within='party')`.") from None
    return found


def first_names(text: str) -> list[str]:
    """The name that each `{{ }}` starts with. The text need not be a valid template."""
    return [found[0] for expression in _SLOT.split(text)[1::3] if (found := _HEAD.match(expression.strip()))]


def escaped(text: str) -> str:
    """The template that gives this text."""
    return text.replace("{{", "{{ '{{' }}")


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
    return _compile(expression, starts_with(expression, tasks))


def starts_with(expression: str, tasks: Container[str]) -> str:
    """The task whose name is not an identifier and starts the expression, or "" if there is none."""
    head = _HEAD.match(expression)
    odd_names = (name for name in (expression, head[0] if head else "") if not name.isidentifier())
    return next((name for name in odd_names if name and name in tasks), "")


@lru_cache(maxsize=4096)
def _compile(expression: str, odd_name: str) -> Slot:
    source = "_task" + expression.removeprefix(odd_name) if odd_name else expression
    try:
        found = meta.find_undeclared_variables(tree := _sandbox().parse(f"{{{{ {source} }}}}"))
        compiled = _sandbox().compile_expression(source, undefined_to_none=False)
    except (TemplateError, RecursionError) as error:
        why = str(error).splitlines()[0].rstrip(".")
        raise PlanError(f"{{{{ {shorten(expression, 60)} }}}} cannot be read: {why}. {_LITERAL_HINT}") from None
    variables = {odd_name if name == "_task" and odd_name else name: name for name in sorted(found)}
    called = (call.node for call in tree.find_all(nodes.Call))
    has_calls = not all(isinstance(callee, nodes.Name) and callee.name in BUILTINS for callee in called)
    return Slot(expression, variables, compiled, tree, has_calls)


def source_expression(written: str) -> str:
    """The expression under a key such as `for_each`, which may be written bare or inside `{{ }}`."""
    texts, expressions = split(written)
    if expressions[1:] or (expressions and "".join(texts).strip()):
        raise PlanError(f"`{shorten(written, 60)}` is one expression, so write the names in it without `{{{{ }}}}`.")
    return expressions[0] if expressions else written.strip()
