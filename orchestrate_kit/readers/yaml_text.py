"""YAML as plain data with line numbers, and none of YAML's guessing.

Every scalar stays the text that was typed, so `no`, `1.10` and `1e-3` mean what the key that holds
them needs. We build from the parser's events, which bounds depth before any recursion.
"""

import re
from dataclasses import dataclass
from typing import Any

import yaml

from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.spec import MAX_NESTING
from orchestrate_kit.readers.limits import too_deep

MAX_DEPTH = 2 * MAX_NESTING + 20  # a level of tasks is two levels of YAML

_ODD_SPACE = "[\xa0\u2007\u202f]"
QUOTE_IT = 'Put the text in "quotes", or write `|` and start it on the next line, indented.'


class Bare(str):
    """A scalar that was typed without quotes."""

    line = 0
    lost = ""  # what YAML took from it as a comment or an anchor


class Lines(dict[str, Any]):
    """A mapping that knows the line of each key."""

    def __init__(self) -> None:
        self.lines: dict[str, int] = {}


@dataclass(slots=True)
class _Open:
    """A collection whose end has not come yet."""

    value: Lines | list[Any]
    anchor: str | None
    key: str | None = None


def parse(text: str) -> Any:
    """Parses YAML into `Lines` mappings, lists and strings. An alias gives the same object again, never a copy."""
    builder = _Builder(re.split("\r\n|[\n\r\x85\u2028\u2029]", text))
    try:
        for event in yaml.parse(text, Loader=getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
            builder.take(event)
    except yaml.MarkedYAMLError as error:
        raise _odd_space(builder.lines) or _explain(error, builder.lines) from None
    except (yaml.YAMLError, UnicodeError) as error:
        raise PlanError(f"The plan holds a character that YAML does not allow: {error}") from None
    return builder.documents[0] if builder.documents else None


class _Builder:
    def __init__(self, lines: list[str]) -> None:
        self.lines = lines
        self.documents: list[Any] = []
        self._open: list[_Open] = []
        self._anchors: dict[str, Any] = {}

    def take(self, event: Any) -> None:
        line = event.start_mark.line + 1
        if getattr(event, "tag", None):
            raise PlanError(f"Line {line}: YAML reads a leading `!` as a tag. {QUOTE_IT}")
        if isinstance(event, yaml.ScalarEvent):
            self._place(self._scalar(event, line), event.anchor, line)
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise PlanError(f"Line {line}: YAML reads `*{event.anchor}` as an alias of nothing. {QUOTE_IT}")
            if isinstance(value := self._anchors[event.anchor], Bare) and value.lost.startswith("&"):
                value.lost = ""
            self._place(value, None, line)
        elif isinstance(event, yaml.CollectionStartEvent):
            if len(self._open) >= MAX_DEPTH:
                raise too_deep(line)
            self._open.append(_Open(Lines() if isinstance(event, yaml.MappingStartEvent) else [], event.anchor))
        elif isinstance(event, yaml.CollectionEndEvent):
            closed = self._open.pop()
            self._place(_merged(closed.value, line), closed.anchor, line)

    def _scalar(self, event: Any, line: int) -> str | None:
        if event.style:
            return str(event.value)
        if not event.value:
            return None
        column = event.start_mark.column
        if not event.value.isascii() and (odd := _odd_space(self.lines[line - 1 : line], line, column)):
            raise odd
        value = Bare(event.value)
        value.line = line
        end = event.end_mark
        rest = self.lines[end.line][end.column : end.column + 40] if end.line < len(self.lines) else ""
        if re.match(r" #|\s+#[^\s#]", rest):  # two spaces, `#` and a space is surely a comment
            value.lost = rest.strip()
        elif event.anchor:
            value.lost = f"&{event.anchor}"
        return value

    def _place(self, value: Any, anchor: str | None, line: int) -> None:
        if anchor:
            self._anchors[anchor] = value
        if not self._open:
            if self.documents and value is not None:
                raise PlanError("The text holds a second YAML document, after a `---` line. Remove that line.")
            self.documents += [] if value is None else [value]
            return
        top = self._open[-1]
        if isinstance(top.value, list):
            top.value.append(value)
        elif top.key is not None:
            top.value[top.key], top.key = value, None
        elif not isinstance(value, str):
            raise PlanError(f"Line {line}: YAML reads a leading `{{{{` as a mapping. {QUOTE_IT}")
        elif (first := top.value.lines.get(value)) is not None:
            raise PlanError(f"Line {line}: `{value}` is a duplicate of line {first}. Rename or remove one.")
        else:
            top.key = str(value)
            top.value.lines[top.key] = line


def _odd_space(lines: list[str], first: int = 1, column: int | None = None) -> PlanError | None:
    """An error for the first no-break space that stands where YAML needs a plain one, or None.

    Web pages and word processors put them there, and they look the same. With `column`, only a line whose first word
    starts there counts: elsewhere, such a space is just a part of some text.
    """
    for number, text in enumerate(lines, first):
        found = re.match(rf" *(?:- +)?()(?:-|[\w.-]+:)?{_ODD_SPACE}", text)
        if found and column in (None, found.start(1)):
            return PlanError(f"Line {number}: YAML needs a plain space where this has a no-break space. Type it again.")
    return None


def _merged(value: Lines | list[Any], line: int) -> Lines | list[Any]:
    """Applies YAML's merge key, `<<: *anchor`."""
    if isinstance(value, Lines) and "<<" in value:
        bases = value.pop("<<")
        for base in bases if isinstance(bases, list) else [bases]:
            if not isinstance(base, Lines):
                raise PlanError(f"Line {value.lines.get('<<', line)}: `<<` takes an alias of a mapping.")
            for key, item in base.items():
                value.setdefault(key, item)
                value.lines.setdefault(key, base.lines[key])
    return value


def _explain(error: yaml.MarkedYAMLError, lines: list[str]) -> PlanError:
    problem = f"{error.context or ''} {error.problem or ''}".strip()
    unclosed = "quoted scalar" in problem or "simple key" in problem or "flow" in problem
    mark = (error.context_mark if unclosed else None) or error.problem_mark
    number = min(mark.line + 1 if mark else 1, len(lines))
    text = lines[number - 1]
    if "nesting depth" in problem:
        return too_deep(number)
    if re.match(r" *\t", text):
        advice = "YAML does not allow tabs for indentation. Use spaces."
    elif text.lstrip().startswith("```"):
        advice = "this is a Markdown code fence. Remove it, and the one that closes it."
    elif re.fullmatch(r"(tasks|budget|context):.*", text) and number > 1:
        advice = "what stands above this line is not part of a plan. If it is a title, start it with `#`."
    elif re.search(r":\s+\{\{", text):
        advice = f"YAML reads a leading `{{{{` as a mapping. {QUOTE_IT}"
    elif "mapping values" in problem and re.search(r":\s.*:(\s|$)", text):
        advice = f"YAML reads the colon inside this text as the start of a mapping. {QUOTE_IT}"
    elif re.search(r""":\s+[-"'`@%*&\[{]""", text):
        advice = f"YAML gives a meaning to the first character of this value ({problem}). {QUOTE_IT}"
    else:
        advice = f"this is not valid YAML ({problem}). Check the indentation, and quote text that holds `: `."
    return PlanError(f"Line {number}: {advice}\n    {text.strip()[:200]}")
