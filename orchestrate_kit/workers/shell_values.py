"""Puts values into a command so that the shell never reads them as code, or as part of the syntax around them.

A value is assigned to a variable at the top of the script, and the command refers to that variable in the way that
suits the quotes around it. So even if we misjudge those quotes, the worst outcome is odd text. Only a plain word in a
harmless place is written into the command itself, which keeps it readable and lets `{1..{{ n }}}` work.

No quoting helps where bash evaluates a variable's text again, as in arithmetic or after `eval`. There a value that
could run is refused.
"""

import re
import shlex
from collections.abc import Sequence

from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.workers.shell_syntax import HOLE, Hole, Quotes, evaluates_variables, holes_in

_REFERENCES = {Quotes.NONE: '"${%s}"', Quotes.SINGLE: "'\"${%s}\"'", Quotes.ESCAPING: "'\"${%s}\"$'"}
_PLAIN = re.compile(r"[\w@%+:./-]+", re.ASCII)
_HARMLESS = re.compile(r"[\w@%+:,=./-]+")  # one word to a shell, however often it is read
_NUMBER = re.compile(r"\s*[-+]?\d+(\.\d+)?\s*", re.ASCII)
_KEYWORDS = re.compile(r"if|then|el(se|if)|fi|case|esac|for|select|while|until|do(ne)?|in|function|time|coproc|-\w\w?")
_JOINS_WHAT_FOLLOWS = re.compile(r"(\$\w+|[~&]|\\\w+|=~\s*\S*)$")
_JOINS_WHAT_PRECEDES = re.compile(r"\0*[<>=(]|\+=")
# A subscript that holds a command, as in `a[$(command)]`. Three words in a row before it make bash give up first.
_SUBSCRIPT = re.compile(r"\w\[(?=[^\]]*[`$\"'\\\[]).*?(?:\$[({]|`|[<>]\()", re.DOTALL)
_PROSE = re.compile(r"[^\[]*?\w\s+\w+\s+\w+\s")


def fill(texts: Sequence[str], values: Sequence[str]) -> str:
    """Joins `texts` with one of `values` in each gap. Raises PlanError where no quoting would be safe."""
    if any(HOLE in text for text in (*texts, *values)):
        raise PlanError("A command cannot hold a NUL character.")
    template, assignments, script = HOLE.join(texts), list[str](), ""
    for place, (value, hole) in enumerate(zip(values, holes_in(template), strict=True)):
        script, after = _kept_apart(script + texts[place], hole.quotes), HOLE.join(texts[place + 1 :])
        _refuse_if_unsafe(value, hole, template)
        if hole.is_arithmetic:
            script += value.strip()
        elif _can_be_written_in(value, hole, script, after):
            script += value
        elif hole.quotes is Quotes.QUOTED_DOCUMENT:
            raise _unsafe(value, "a quoted here-document")
        else:
            name = f"_value{len(assignments) + 1}"
            export = "export " if "export -f" in template else ""  # the function that holds it runs in another shell
            assignments.append(f"{export}{name}={shlex.quote(value)}\n")
            script += _REFERENCES.get(hole.quotes, "${%s}") % name
    return "".join([*assignments, script, texts[-1]])


def _kept_apart(script: str, quotes: Quotes) -> str:
    """Makes a `$` or a backslash that stands just before a value mean itself, as in `${{ price }}`."""
    ending = re.search(r"(?<!\\)(?:\\\\)*([$\\])$", script[-200:])
    if not ending or quotes in (Quotes.SINGLE, Quotes.QUOTED_DOCUMENT) or script.endswith("$$"):
        return script
    return script if (quotes, ending[1]) == (Quotes.ESCAPING, "$") else f"{script[:-1]}\\{ending[1]}"


def _can_be_written_in(value: str, hole: Hole, before: str, after: str) -> bool:
    """Whether a value can go straight into the command, with no variable, and not be taken for shell syntax."""
    line = before.rpartition("\n")[2] + value + after.partition("\n")[0]
    if not _PLAIN.fullmatch(value) or hole.quotes is Quotes.ESCAPING or line.strip("\t\0") == hole.end_word:
        return False
    if hole.quotes is Quotes.QUOTED_DOCUMENT:
        return True
    is_syntax = hole.quotes is Quotes.NONE and (_KEYWORDS.fullmatch(value) or _JOINS_WHAT_PRECEDES.match(after))
    return not is_syntax and not _JOINS_WHAT_FOLLOWS.search(before[-200:])


def _refuse_if_unsafe(value: str, hole: Hole, template: str) -> None:
    if hole.is_arithmetic and not _NUMBER.fullmatch(value):
        raise _unsafe(value, "arithmetic", "Only a number can: give the task that it comes from `output: int`.")
    if _HARMLESS.fullmatch(value) or hole.quotes is Quotes.COMMENT:
        return
    if hole.is_reread:
        remedy = """Pass it as an argument instead, as in `bash -c 'echo "$1"' _ {{ value }}`."""
        raise _unsafe(value, "text that a shell reads a second time", remedy)
    if not _PROSE.match(value) and _SUBSCRIPT.search(value) and evaluates_variables(template):
        raise _unsafe(value, "this command", "Bash would run the part in brackets if it took the value for a number.")


def _unsafe(value: str, where: str, remedy: str = "") -> PlanError:
    return PlanError(f"The value {value[:40]!r} cannot be put safely inside {where}. {remedy}".strip())
