"""Puts values into a command so that the shell never reads them as code.

A value that is not a plain word is assigned to a variable at the top of the script, and the command
refers to that variable in the way that suits the quotes around it. So even if we misjudge those quotes,
the worst outcome is odd text.
"""

import re
import shlex
from collections.abc import Sequence

from orchestrate_kit.core.errors import PlanError

_HOLE = "\0"
_TOKEN = re.compile(
    r"""\\[^\0]|\$\(\(|\)\)|\$\(|<<<|<<-?[ \t]*(?P<quote>['"\\]?)(?P<word>\w+)['"]?|(?<!\S)\#|[()'"`\n\0]""", re.DOTALL
)
_REFERENCES = {
    "": '"${%s}"',
    "(": '"${%s}"',
    "`": '"${%s}"',
    "#": "${%s}",
    '"': "${%s}",
    "<<": "${%s}",
    "'": "'\"${%s}\"'",
}
_NO_PLACE = {"((": "arithmetic", "<<'": "a quoted here-document"}


def fill(texts: Sequence[str], values: Sequence[str]) -> str:
    """Joins `texts` with one of `values` in each gap. Raises PlanError where no quoting would be safe."""
    if any(_HOLE in text for text in (*texts, *values)):
        raise PlanError("A command cannot hold a NUL character.")
    assignments, script = list[str](), [texts[0]]
    for value, context, text in zip(values, _contexts(_HOLE.join(texts)), texts[1:], strict=True):
        if re.fullmatch(r"[\w@%+:./-]+", value, re.ASCII):
            script += [value, text]
        elif context in _NO_PLACE:
            raise PlanError(f"The value {value[:40]!r} cannot be put safely inside {_NO_PLACE[context]}.")
        else:
            name = f"_value{len(assignments) + 1}"
            assignments.append(f"{name}={shlex.quote(value)}\n")
            script += [_REFERENCES[context] % name, text]
    return "".join(assignments + script)


def _contexts(script: str) -> list[str]:
    """What each hole in the script is inside of."""
    found: list[str] = []
    inside, position, documents = [""], 0, list[tuple[str, str]]()
    while token := _TOKEN.search(script, position):
        text, position, now = token[0], token.end(), inside[-1]
        if text == _HOLE:
            found.append("((" if "((" in inside else now)
        elif now == "'":
            position = token.start() + 1  # nothing is special here, not even a backslash
            inside = inside[:-1] if text[0] == "'" else inside
        elif text == "\n" and now != '"':
            inside = inside[:-1] if now == "#" else inside
            while documents:
                word, context = documents.pop(0)
                end = re.compile(rf"^\t*{word}$|\Z", re.MULTILINE).search(script, position)
                assert end
                found += [context] * script.count(_HOLE, position, end.end())
                position = end.end()
        elif now == "#":
            continue
        elif (now, text) in (('"', '"'), ("`", "`"), ("((", "))"), ("(", ")"), ("(", "))")):
            inside.pop()
            position = token.start() + (2 if now == "((" else 1)
        elif text in ("$(", "$((", "`") or (now != '"' and text in "('\"#"):
            inside.append(text.removeprefix("$"))
        elif token["word"] and now not in ('"', "(("):
            documents.append((token["word"], "<<'" if token["quote"] else "<<"))
    return found
