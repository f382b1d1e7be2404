"""Markdown as lines: which are headings and checkboxes, and which are only quoted code.

We scan it ourselves because real plans nest fences of equal length, which CommonMark miscounts.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

_FENCE = re.compile(r"\s*(`{3,}|~{3,})([^`]*)$")
_HEADING = re.compile(r" {0,3}(#{1,6})\s+(.*)")
_BOX = re.compile(r"(?:[-*+]|\d+[.)])\s*\[([ xX~/-]?)\](?!\()\\?\*?\s*(.*)")
_PACKAGE = re.compile(r"`[^`]*`|[\w@/.:\[\]+#-]+")
_VERSIONED = re.compile(r"`?[\w@/.\[\]-]+(?: ?[<>=~^@]{1,2} ?| v?(?=\d+\.))\d[\w.*+]*`?")
_WORK = re.compile(
    r"(?<![\w-])(phases?|tasks?|steps?|stor(y|ies)|US\d+|setup|foundation(al)?|all|both|above|previous|TBD)(?![\w-])",
    re.IGNORECASE,
)


class Line(NamedTuple):
    number: int
    text: str
    is_code: bool = False
    level: int = 0  # of a heading
    box: str | None = None  # what is between a checkbox's brackets
    label: str = ""  # what follows the hashes or the box, without bold marks

    @property
    def indent(self) -> int:
        return len(self.text.expandtabs(4)) - len(self.text.expandtabs(4).lstrip())

    @property
    def ticked(self) -> bool:
        return self.box in ("x", "X")


def scan(text: str) -> list[Line]:
    texts = re.split(r"\r\n|[\r\n]", text)
    code = _fenced(texts, nesting=True) or _fenced(texts, nesting=False) or []
    lines, in_comment = [], False
    for number, (one, is_code) in enumerate(zip(texts, code, strict=True), 1):
        in_comment = in_comment or (not is_code and one.lstrip().startswith("<!--"))
        if is_code or in_comment:
            lines.append(Line(number, one, is_code=True))
        elif heading := _HEADING.match(one):
            lines.append(Line(number, one, level=len(heading[1]), label=heading[2].replace("**", "").strip()))
        elif box := _BOX.match(one.lstrip()):
            lines.append(Line(number, one, box=box[1], label=box[2].replace("**", "").strip()))
        else:
            lines.append(Line(number, one))
        in_comment = in_comment and "-->" not in one
    return lines


def unwrapped(text: str) -> str:
    """Removes a code fence around the whole text, as when a plan is copied from a chat. Lines keep their numbers."""
    first, _, rest = text.strip().partition("\n")
    inside, _, last = rest.rpartition("\n")
    if not (fence := _FENCE.match(first.rstrip())) or last.strip() != fence[1]:
        return text
    if fence[2].strip().lower() not in ("markdown", "md") and re.search(rf"^{fence[1]}\s*$", inside, re.MULTILINE):
        return text  # the first fence closes early, so the text only starts and ends with code
    return "\n" * (text[: len(text) - len(text.lstrip())].count("\n") + 1) + inside + "\n"


def _fenced(texts: list[str], nesting: bool) -> list[bool] | None:
    """For each line, whether it is part of a fenced code block.

    With `nesting`, a fence that names a language opens a block even inside another, and the result is None if that
    leaves a block open.
    """
    code, fences = [], list[str]()
    for text in texts:
        fence = _FENCE.match(text)
        code.append(bool(fences or fence))
        if fence and (not fences or fence[1].startswith(fences[-1])):
            if fences and not fence[2].strip():
                fences.pop()
            elif nesting or not fences:
                fences.append(fence[1])
    return None if fences and nesting else code


def id_in(line: Line, pattern: re.Pattern[str]) -> str:
    """The id that starts a heading or a checkbox, or nothing."""
    found = pattern.match(line.label)
    return found[1] if found else ""


def joined(lines: list[Line]) -> str:
    return "\n".join(line.text.rstrip() for line in lines).strip("\n")


def below(lines: list[Line], head: Line, is_task: set[int]) -> Iterator[Line]:
    """The lines that belong to a task's heading or checkbox. `is_task` has the numbers of all such lines."""
    for number in range(head.number, len(lines)):
        line = lines[number]
        is_outside = line.level <= head.level and line.level if head.level else line.level
        is_beside = not head.level and not line.is_code and line.text.strip() and line.indent <= head.indent
        starts_anew = line.box is not None or not lines[number - 1].text.strip()
        if line.number in is_task or is_outside or (is_beside and starts_anew):
            return
        yield line


def field(line: Line) -> tuple[str, str] | None:
    """The name and value of a line such as `- **Depends on:** Task 2`."""
    found = None if line.is_code else re.match(r"[\s*_+-]*+([A-Za-z][A-Za-z ]{0,30})[*_]*:[*_]*(.*)", line.text)
    return (found[1].strip().lower(), found[2].strip()) if found else None


DEPENDS = ("depends on", "dependencies", "dependency", "depends", "blocked by", "requires", "prerequisites")
_RANGE = r"\s*(?:[-\u2013\u2014~]|\.\.+|to|through)\s*"


def references(text: str, pattern: str) -> list[tuple[str, str]]:
    """The ids that match `pattern` in a text, as ranges."""
    found = re.finditer(rf"(?<![\w.])({pattern})(?:{_RANGE}({pattern}|\d+))?(?!\w)", text, re.IGNORECASE)
    return [(one[1], one[2] or one[1]) for one in found]


def says_none(text: str) -> bool:
    return not re.search(r"\w", text) or bool(re.match(r"\W*(none|nothing|no |n/?a\b)", text, re.IGNORECASE))


def names_packages(text: str) -> bool:
    """Whether a list of "dependencies" is of software, such as `numpy, pandas>=2`, and not of work to be done first."""
    if _WORK.search(re.sub(r"`[^`]*`", "", text)):
        return False
    items = [item for part in re.split(r",|\band\b|\s[+&]\s", text) if (item := part.strip(" *_:."))]
    return any(map(_VERSIONED.fullmatch, items)) or all(map(_PACKAGE.fullmatch, items))


def number_of(task: str) -> str:
    """`T-007`, `t7` and `Task 7` are all 7."""
    return re.sub(r"^(tasks?|t)?[\s#-]*0*(?=\d)", "", task.casefold())
