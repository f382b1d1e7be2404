"""Finds what a shell script may read, from its words.

Each word that is a file, a folder or a pattern counts as handed to its program, and so do the paths that are mentioned
in the scripts among those files. A few common programs are known to read less than that.
"""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from orchestrate_kit.fingerprint.accesses import (
    ALTERED,
    EVERYTHING,
    HANDED,
    PROBED,
    READ,
    READ_UNLESS_WRITTEN,
    REMOVED,
    WROTE,
    Recording,
    is_a_setting,
    kind_of,
    may_be_an_input,
    signature,
    split_pattern,
)
from orchestrate_kit.fingerprint.mentions import note_mentioned, quoted_in

LARGEST_SCRIPT = 1_000_000  # bytes

_KEYWORDS = {"if", "then", "elif", "else", "do", "while", "until", "!", "{", "time", "env", "export", "exec", "nohup"}
_READING_NO_FILES = {"echo", "printf", "sleep", "exit", "true", "false", "seq", "date", "set", "basename", "dirname"}
_CHANGING = {"rm": REMOVED, "rmdir": REMOVED, "mkdir": ALTERED, "touch": ALTERED, "tee": ALTERED, "chmod": ALTERED}
_LISTING = {"ls": "*", "find": EVERYTHING, "tree": EVERYTHING, "du": EVERYTHING}
_READING_ALL_BY_DEFAULT = re.compile(r"(rg|ag|ack) |e?grep (.* )?-(\w*[rR]|-recursive)|git (grep|diff|status)")
_VIEWERS = {"cat", "head", "tail", "wc", "grep", "rg", "sed", "diff", "cp", "mv", "nl"}  # they do not run a script
_SHELLS = ("sh", "bash", "zsh", "dash")
_SCRIPT_SUFFIXES = (".r", ".rmd", ".qmd", ".jl", ".js", ".mjs", ".ts", ".pl", ".rb", ".m", ".do", ".sql", ".awk")
_EACH = "\1"  # stands for the variable of a `for` loop
_PYTHON = re.compile(r"python[\d.]*|pytest")
_VARIABLE = re.compile(r"\$(?:(\w+)|\{[#!]?(\w+)[^}]*\})")
_INSERTED_VALUE = re.compile(r"""(?<=_value)\d+=(?:'[^']*'|"'")+""")  # a long one is no path, and is slow to split
_HERE_DOCUMENT = re.compile(r"<<-?\s*['\"]?(\w+)['\"]?([^\n]*\n)(.*?)^\s*\1$", re.DOTALL | re.MULTILINE)
_IMPORT = re.compile(r"(?:^|[;\"'])[ \t]*(?:from +([\w.]+) +import +\(?([\w, ]+)|import +([\w., ]+))", re.MULTILINE)


class ScriptReader:
    """Goes through a script and notes what it names. It errs towards noting too much.

    What is named by Python code, or is a folder given to Python, goes to `in_python`. That is needed only if the
    program could not report for itself.
    """

    def __init__(self, named: Recording, in_python: Recording, environment: Mapping[str, str]) -> None:
        self._named, self._in_python, self._environment = named, in_python, environment
        self._assigned: dict[str, str] = {}
        self._followed: set[str] = set()

    def script(self, text: str, folder: str) -> None:
        text = _INSERTED_VALUE.sub(lambda found: found[0] if len(found[0]) < 1000 else "=", text.replace("\0", ""))
        for _, _, body in _HERE_DOCUMENT.findall(text):
            self._source(body, folder, self._in_python if re.search(r"\bpython", text) else self._named)
            _VARIABLE.sub(self._value, body)
        for words in _simple_commands(_HERE_DOCUMENT.sub(r"\2", text)):
            folder = self._command(words, folder)

    def _value(self, reference: re.Match[str]) -> str:
        name = reference[1] or reference[2]
        if name not in self._assigned and not name.isdigit():
            self._named.note_variable(name, self._environment.get(name))
        return self._assigned.get(name, self._environment.get(name, ""))

    def _command(self, words: list[str], folder: str) -> str:
        """Notes what one command names, and returns the folder that the next command runs in."""
        for inner in (text for word in words for text in re.findall(r"\$\(([^()]*)\)|`([^`]*)`", word)):
            self.script("".join(inner), folder)
        words = self._without_redirections([_VARIABLE.sub(self._value, word) for word in words], folder)
        while words and (words[0] in _KEYWORDS or re.match(r"\w+=", words[0])):
            name, is_assignment, value = words.pop(0).partition("=")
            self._assigned |= {name: value} if is_assignment else {}
        if not words:
            return folder
        program, rest = os.path.basename(words[0]), words[1:]
        names = [(word.partition("=")[2] if word[:1] == "-" else word).replace("**", "*") for word in rest]
        names = [name.replace(_EACH, "*") for name in names if name != _EACH]  # the loop has named its own values
        paths = [os.path.join(folder, os.path.expanduser(name)) for name in names if 0 < len(name) < 1000]
        if program in ("cd", "pushd"):
            return paths[0] if paths else folder
        if program == "printenv":
            _VARIABLE.sub(self._value, " ".join(f"${name}" for name in names))
        elif program in _CHANGING:
            self._named.accesses |= {(_CHANGING[program], path): "" for path in paths}
        elif program in _LISTING:
            self._listing(words, [text for text in paths if kind_of(text) or "*" in text[len(folder) :]], folder)
        elif program in ("test", "[", "[["):
            for path in (path for path in paths if kind_of(path) or re.search(r"\w[./]\w", path[len(folder) :])):
                self._named.note_file(PROBED, path)
        elif program in _READING_NO_FILES:
            self._listing(["ls"], [path for path in paths if re.fullmatch(r"\S*\*\S*", path[len(folder) :])], "")
        else:
            self._program(words, paths, folder)
        return folder

    def _without_redirections(self, words: list[str], folder: str) -> list[str]:
        kept, rest = list[str](), iter(words)
        for word in rest:
            if not re.fullmatch(r"&?[<>]+[&|]?", word):
                kept.append(word)
            elif (target := next(rest, "")) and not word.endswith("&"):
                path = os.path.join(folder, os.path.expanduser(target))
                if word == "<":
                    self._note_input(path)
                elif ">" in word:
                    self._named.note(ALTERED if ">>" in word else WROTE, path)
        return kept

    def _listing(self, words: list[str], paths: list[str], folder: str) -> None:
        program = os.path.basename(words[0])
        pattern = EVERYTHING if any(re.match(r"-\w*R", word) for word in words) else _LISTING[program]
        if program == "find":  # its patterns are for names at any depth
            paths = list(filter(kind_of, paths))
        for path in paths or filter(None, [folder]):
            if kind_of(path) == "file":
                self._named.note_file(PROBED, path)
            elif not kind_of(path):
                self._named.note_listing(*split_pattern(path, folder or os.getcwd()))
            elif "-exec" in words or "-print0" in words:
                self._named.note_handed(path)
            elif may_be_an_input(path):
                self._named.note_listing(path, pattern)

    def _program(self, words: list[str], paths: list[str], folder: str) -> None:
        program = os.path.basename(words[0])
        is_python = any(_PYTHON.fullmatch(os.path.basename(word)) for word in words[:3]) or program.endswith(".py")
        if program == "for" and words[1:]:
            self._assigned[words[1]] = _EACH
        if program in ("cp", "mv") and len(paths) > 1:
            *paths, target = paths
            is_folder = kind_of(target) == "folder"
            for path in paths:
                self._named.note(WROTE, os.path.join(target, os.path.basename(path)) if is_folder else target)
        if _READING_ALL_BY_DEFAULT.match(" ".join([program, *words[1:]])) and not any(map(kind_of, paths[1:])):
            paths = [*paths, folder]
        if program == "make":
            self._follow(os.path.join(folder, "Makefile"), folder, is_shell=True)
        if "-c" in words[:-1] or "-e" in words[:-1]:
            code = words[words.index("-c" if "-c" in words[:-1] else "-e") + 1]
            if program in _SHELLS:
                self.script(code, folder)
            else:
                self._source(code, folder, self._in_python if is_python else self._named)
        arguments = words[2:] if program in _SHELLS else words[1:]
        self._assigned |= {str(place): word for place, word in enumerate(arguments[:9], 1)}  # a script's `$1`
        own = os.path.join(folder, words[0]) if "/" in words[0] else shutil.which(words[0]) or ""
        if own and not is_a_setting(own) and not _PYTHON.fullmatch(program) and not own.startswith(sys.prefix + "/bin"):
            self._follow(own, folder, is_shell=False)
        is_shell = program in (*_SHELLS, "source", ".")
        for path in paths:
            if kind_of(path) == "file":
                self._follow(path, folder, is_shell, is_run=program not in _VIEWERS)
            elif kind_of(path) == "folder":
                (self._in_python if is_python else self._named).note_handed(path)
            elif re.fullmatch(r"[^\s'\"]*(\*\S*|\w[./]\w+)", os.path.relpath(path, folder)) and "://" not in path:
                self._named.note_handed(path)

    def _note_input(self, path: str) -> None:
        """Notes a file as read, even if an earlier line writes it: in `test -f x || make > x`, that may not run."""
        if (WROTE, path) in self._named.accesses:
            self._named.note(READ_UNLESS_WRITTEN, path, signature(path))
        self._named.note_file(HANDED, path)

    def _follow(self, path: str, folder: str, is_shell: bool, is_run: bool = True) -> None:
        """Notes a file and, if it is a script, what it names."""
        self._note_input(path)
        if path in self._followed or not is_run or not (text := text_of(path)):
            return
        self._followed.add(path)
        first_line = text.partition("\n")[0] if text.startswith("#!") else ""
        if path.endswith(".py") or "python" in first_line:
            self._python(text, path, folder)
        elif is_shell or path.endswith(".sh") or first_line.endswith("sh"):
            self.script(text, folder)
        elif first_line or path.lower().endswith(_SCRIPT_SUFFIXES):
            self._source(text, folder, self._named)

    def _python(self, text: str, path: str, folder: str) -> None:
        self._source(text, folder, self._in_python)
        for module in imports_in(text):
            stem = os.path.join(os.path.dirname(path), *module.split("."))
            for file in {f"{stem}.py", os.path.join(stem, "__init__.py")} - self._followed:
                if kind_of(file) == "file":
                    self._followed.add(file)
                    self._in_python.note_file(READ, file)
                    self._python(text_of(file), file, folder)

    def _source(self, code: str, folder: str, into: Recording) -> None:
        """Notes the paths and the variables that are written in code of any language, and follows its scripts."""
        before = set(into.accesses)
        note_mentioned(into, tuple(dict.fromkeys(quoted_in(code))), [], folder)
        for name in re.findall(r"(?i)(?:env|environ|environ\.get)(?:[\[({]\s*['\"]?|\.)((?-i:[A-Z][A-Z\d_]+))", code):
            into.note_variable(name, self._environment.get(name))
        for kind, path in set(into.accesses) - before:
            if kind == HANDED and path.lower().endswith((".sh", ".py", *_SCRIPT_SUFFIXES)) and into is self._named:
                self._follow(path, folder, is_shell=False)


def _simple_commands(script: str) -> Iterator[list[str]]:
    """The words of each command, without their quotes. A script that cannot be split gives those up to the fault."""
    lexer = shlex.shlex(
        re.sub(r"(?m)(^|\s)#[^\n'\"]*$|^\s*#.*|\\\n", " ", script), posix=True, punctuation_chars="();<>|&\n"
    )
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    words: list[str] = []
    with suppress(ValueError):
        for word in lexer:
            if re.fullmatch(r"[();|&\n]+", word):
                yield words
                words = []
            else:
                words.append(word)
    yield words


def imports_in(code: str) -> Iterator[str]:
    """The dotted names that Python code imports. A member that is imported from a module is given as if it were one."""
    for module, members, modules in _IMPORT.findall(code):
        names = [entry.split()[0] for entry in (members or modules).split(",") if entry.strip()]
        yield from [module, *(f"{module}.{name}" for name in names)] if module else names


def text_of(path: str) -> str:
    """A script's text, or "" for any other file. Opening a database, for one, would drop our locks on it."""
    is_a_script = os.path.splitext(os.path.realpath(path))[1].lower() in ("", ".py", ".sh", ".bash", *_SCRIPT_SUFFIXES)
    with suppress(OSError):
        if is_a_script and os.path.isfile(path) and os.path.getsize(path) <= LARGEST_SCRIPT:
            return Path(path).read_text(errors="replace")
    return ""
