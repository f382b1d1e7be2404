"""Finds the shell context of each `{{ }}` in a command, such as quotes, arithmetic or a here-document.

The caller replaces each `{{ }}` with HOLE. Only as much of bash is parsed as this takes.
"""

import re
from enum import Enum
from typing import NamedTuple

HOLE = "\0"


class Quotes(Enum):
    NONE = ""
    SINGLE = "'"
    ESCAPING = "$'"
    DOUBLE = '"'
    COMMENT = "#"
    DOCUMENT = "<<"
    QUOTED_DOCUMENT = "<<'"


class Hole(NamedTuple):
    quotes: Quotes
    is_arithmetic: bool = False  # bash evaluates what is here as an expression, whatever its quotes
    is_reread: bool = False  # it is one part of a text that a shell will read again, as after `eval`
    end_word: str = ""  # of the here-document that it is in


_TOKEN = re.compile(
    r"""\\[^\0]|\$?\(\(|\)\)|\$[(\['{]|<<<|<<-?[ \t]*(?P<word>'[^'\n\0]+'|"[^"\n\0]+"|\\?[\w.-]+)|(?<![^\s;&|(])\#"""
    r"""|[()\[\]}'"`;&|\n\0]""",
    re.DOTALL,
)
_CLOSING = {'"': '"', "`": "`", "((": "))", "(": ")", "$[": "]", "[": "]", "${": "}"}
_WORD_START = r"""(?:[^\s"']|"[^"]*"|'[^']*')*?(?:"[^"]*|'[^']*)?"""
_COMMAND = r"\s*(?:(?:if|then|else|elif|do|while|until|time|command|builtin|sudo|exec|!|\{|\w+=\S*)\s+)*"
_SHELL = r"""(?:(?:\S*/)?(?:ba|da|z|k)?sh|"?\$\{?(?:SHELL|BASH)\}?"?)"""
_OPTIONS = r"(?:[\s\\]+(?:[-+]\w*o\s+\w+|[-+]-?\w+))*"
_COMPARING = r"-(?:eq|ne|lt|le|gt|ge)"
_ARITHMETIC_COMMAND = re.compile(rf"{_COMMAND}(?:let\s|(?:declare|typeset|local)\s+-\w*i)")
_REREADING_COMMAND = re.compile(
    rf"{_COMMAND}(?:(?:eval|trap|watch)\s+|ssh\s+(?:-\S+\s+)*\S+\s+)(?P<rest>.*)"
    rf"|(?:.*\s)?(?:(?:{_SHELL}{_OPTIONS}|(?:flock|su)\s.*)[\s\\]+-\w*c|{_SHELL}{_OPTIONS}\s*<<<)"
    rf"[\s\\]+(?P<word>{_WORD_START})",
    re.DOTALL,
)
_PIPED_TO_A_SHELL = re.compile(rf"[^;&\n]*\|\s*{_SHELL}{_OPTIONS}\s*(?:$|[;&|)\n])")
_READING_A_DOCUMENT = re.compile(rf"{_COMMAND}(?:{_SHELL}{_OPTIONS}\s*|ssh\s+(?:-\S+\s+)*\S+\s*(?:{_SHELL}\s*)?)")
_EVALUATES_VARIABLES = re.compile(
    rf"\(\(|\$\[|\[\[.*{_COMPARING}|\$\{{[#!]?\w+(\[|:(?![-=?+]))|\$\{{!|\w\[.*\]\+?=|\s-v\s"
    r"|\b(let|declare|typeset|local|unset|read)\s"
)


def evaluates_variables(script: str) -> bool:
    """Whether anything in a script could take a variable's text for an expression or for a variable's name."""
    return bool(_EVALUATES_VARIABLES.search(script))


def holes_in(script: str) -> list[Hole]:
    return _Scanner(script).scan()


class _Scanner:
    def __init__(self, script: str, outermost: str = "") -> None:
        self._script, self._position = script, 0
        self._found: list[Hole] = []
        self._inside = [outermost]  # the quotes and brackets that are open
        self._commands = [0]  # where the current command starts, at each level of `(` and backticks
        self._documents: list[Hole] = []  # here-documents that begin after this line

    def scan(self) -> list[Hole]:
        while token := _TOKEN.search(self._script, self._position):
            text, self._position, now = token[0], token.end(), self._inside[-1]
            if text == HOLE:
                self._found.append(self._hole(token.start()))
            elif now in ("'", "$'"):  # only the closing quote is special here, and in `$'` a backslash
                self._position = token.end() if now == "$'" and text[0] == "\\" else token.start() + 1
                self._inside = self._inside[:-1] if text[0] == "'" else self._inside
            elif text == "\n" and now not in ('"', "<<"):
                self._end_line()
            elif now != "#":
                self._take(token, now)
        return self._found

    def _take(self, token: re.Match[str], now: str) -> None:
        text, is_quoted = token[0], now in ('"', "<<")
        if (closing := _CLOSING.get(now)) and text.startswith(closing):
            self._position = token.start() + len(closing)
            if self._inside.pop() in "(`":
                self._commands.pop()
        elif text in ("$((", "$[", "${") or (not is_quoted and text in ("((", "'", "$'", '"', "#")):
            self._inside.append(text.replace("$(", "("))
        elif text in ("$(", "`") or (not is_quoted and text == "("):
            self._inside.append(text.removeprefix("$"))
            self._commands.append(token.end())
        elif text == "[" and (now in ("${", "$[", "[") or (not is_quoted and self._starts_a_subscript(token))):
            self._inside.append(text)
        elif is_quoted:
            self._position = token.end() if text[0] == "\\" else token.start() + 1
        elif token["word"] and now != "((":
            is_reread = bool(_READING_A_DOCUMENT.fullmatch(self._script, self._commands[-1], token.start()))
            is_reread |= bool(_PIPED_TO_A_SHELL.match(self._script, token.end()))
            word = token["word"].strip("'\"\\")
            quotes = Quotes.DOCUMENT if word == token["word"] else Quotes.QUOTED_DOCUMENT
            self._documents.append(Hole(quotes, is_reread=is_reread, end_word=word))
        elif text in ";&|" and not self._is_in_a_test(token.start()):
            self._commands[-1] = token.end()

    def _starts_a_subscript(self, token: re.Match[str]) -> bool:
        """As in `counts[...]=1`."""
        follows_a_name = bool(re.match(r"\w", self._script[max(0, token.start() - 1)]))
        return follows_a_name and bool(re.compile(r"[^\s\]]*\]\+?=").match(self._script, token.end()))

    def _is_in_a_test(self, position: int) -> bool:
        start = self._commands[-1]
        return self._script.rfind("[[ ", start, position) > self._script.rfind("]]", start, position)

    def _end_line(self) -> None:
        if self._inside[-1] == "#":
            self._inside.pop()
        while self._documents:
            document = self._documents.pop(0)
            last_line = re.compile(rf"^\t*{re.escape(document.end_word)}$|\Z", re.MULTILINE)
            end = last_line.search(self._script, self._position)
            assert end
            body, self._position = self._script[self._position : end.end()], end.end()
            is_expanded = document.quotes is Quotes.DOCUMENT
            for hole in _Scanner(body, "<<").scan() if is_expanded else [document] * body.count(HOLE):
                self._found.append(hole._replace(is_reread=document.is_reread, end_word=document.end_word))
        self._commands[-1] = self._position

    def _hole(self, position: int) -> Hole:
        quoting = next(mark for mark in reversed(self._inside) if mark not in ("${", "[", "$[", "(("))
        # Inside `${ }` a value needs quotes of its own, or its `&` and `*` would mean something.
        quotes = Quotes.NONE if quoting in "(`" or self._inside[-1] == "${" else Quotes(quoting)
        if quotes is Quotes.COMMENT:
            return Hole(quotes)
        before, after = self._script[self._commands[-1] : position], self._script[position + 1 :]
        is_operand = self._is_in_a_test(position) and bool(
            re.search(rf"{_COMPARING}\s+\S*$", before) or re.match(rf"\S*\s+{_COMPARING}\s", after)
        )
        own = self._inside[max((place for place, mark in enumerate(self._inside) if mark in "(`"), default=0) :]
        is_offset = "${" in own and bool(re.search(r"\$\{[^{}]*:(?![-=?+])[^{}]*$", before))
        is_index = "[" in own and not re.search(r"\s-\w*A\b", self._script)  # `declare -A` makes arrays with text keys
        is_arithmetic = (
            is_operand or is_offset or is_index or bool({"((", "$["} & {*own} or _ARITHMETIC_COMMAND.match(before))
        )
        outer = (self._script[start:position] for start in self._commands[:-1])
        is_reread = _is_reread(before, after) or any(_REREADING_COMMAND.fullmatch(mark) for mark in outer)
        return Hole(quotes, is_arithmetic, is_reread and quotes is not Quotes.DOCUMENT)


def _is_reread(before: str, after: str) -> bool:
    """Whether a value between these two texts is only a part of a text that a shell will parse again.

    A value that is the whole of what `eval` or `sh -c` reads is meant to be run, as when a plan runs the script that an
    agent wrote. One that is only a part of it was meant as a word.
    """
    stands_alone = bool(re.match(r"""["']?[ \t]*(?:$|[;&|)\n<>])""", after))
    if _PIPED_TO_A_SHELL.match(after) and (echoed := re.match(r"\s*(?:echo|printf(?:\s+\S*%s\S*)?)\s+(.*)", before)):
        return bool(echoed[1].strip("\"'")) or not stands_alone
    if not (found := _REREADING_COMMAND.fullmatch(before)):
        return False
    if found["word"] is not None:
        ends_the_word = re.match(re.escape(found["word"]) + r"(?:\s|$|[;&|)])", after)
        return found["word"] not in ("", '"', "'") or not ends_the_word
    return bool(found["rest"].strip("\"'")) or not stands_alone
