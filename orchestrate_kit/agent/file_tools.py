"""`read`, `write`, `edit` and `shell`. The docstrings of the first three are what the model is told."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from orchestrate_kit.agent import attachments, prompts
from orchestrate_kit.agent.function_tools import described, function_tool
from orchestrate_kit.agent.tools import MAX_CHARACTERS, Tool
from orchestrate_kit.core.attempt import Transcript
from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.wording import first_few
from orchestrate_kit.fingerprint.functions import note_looked_for
from orchestrate_kit.models.messages import Content
from orchestrate_kit.workers.processes import without_secrets
from orchestrate_kit.workers.sandbox import Confinement
from orchestrate_kit.workers.shell import execute
from orchestrate_kit.workers.snapshots import UNTOUCHED, is_untouched

MOST_LISTED = 400
PAGE = MAX_CHARACTERS - 200


class Folder:
    """The files that one agent may touch: all of its own folder and, to read, those that it was given."""

    def __init__(self, root: Path, readable: Sequence[Path], home: Path, confinement: Confinement | None) -> None:
        self._root, self._readable, self._home, self._confinement = root, readable, home, confinement

    def tool(self, name: str, transcript: Transcript) -> Tool:
        if name == "shell":
            schema = {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]}
            return Tool(name, prompts.TOOLS[name], schema, partial(self._shell, transcript))
        return function_tool(described(getattr(self, name), name), lambda content: content, transcript, name == "read")

    def _find(self, written: str, writing: bool = False) -> Path:
        """Resolves a path, and raises PlanError if it is off limits. Links and `..` are followed before the check."""
        path = (self._root / written).resolve()
        for root in (self._root,) if writing else (self._root, *self._readable):
            if path.is_relative_to(root):
                parts = path.relative_to(root).parts
                in_store = path.is_relative_to(self._home) and not root.is_relative_to(self._home)
                if in_store or any(map(is_untouched if writing else UNTOUCHED.__contains__, parts)):
                    raise PlanError(
                        f"`{written}` belongs to a notebook, version control or the plan itself, and is off limits."
                    )
                return path
        raise PlanError(f"`{written}` is outside your folder.")

    def read(self, path: str = ".", offset: int = 0, search: str = "") -> Content:
        """Read a text file, a PDF or an image, or list a folder. A long text comes in parts.

        Args:
            path: A file or a folder.
            offset: The character at which to start reading a text.
            search: Instead of reading, find the lines that hold this text, in the file or anywhere in the folder.
        """
        found = self._find(path)
        note_looked_for(found)
        if search or found.is_dir():
            every = self._search(found, search) if search else map(self._shown, self._files(found))
            lines = list(islice(every, MOST_LISTED + 1))
            lines = first_few(lines, MOST_LISTED, f"[Cut after {MOST_LISTED} lines. Ask for less.]")
            return "\n".join(lines) or "Nothing was found."
        if not found.is_file():
            raise PlanError(f"There is no file `{path}`.")
        if attachments.is_media(found):
            return [attachments.block(found)]
        text, end = attachments.text(found), max(0, offset) + PAGE
        rest = f"\n[{len(text) - end:,} more characters. Read on with offset={end}.]" if text[end:] else ""
        return text[end - PAGE : end] + rest

    def _files(self, top: Path) -> Iterator[Path]:
        for parent, folders, names in os.walk(top):
            folders[:] = sorted(name for name in folders if name not in UNTOUCHED and Path(parent, name) != self._home)
            yield from (Path(parent, name) for name in sorted(names))

    def _shown(self, path: Path) -> str:
        return path.relative_to(self._root).as_posix() if path.is_relative_to(self._root) else str(path)

    def _search(self, top: Path, wanted: str) -> Iterator[str]:
        for path in self._files(top) if top.is_dir() else [top]:
            with suppress(PlanError, OSError):  # what cannot be read as text holds no lines
                lines = attachments.text(path).splitlines() if self._find(str(path)).is_file() else []
                for number, line in enumerate(lines, 1):
                    if wanted.casefold() in line.casefold():
                        yield f"{self._shown(path)}:{number}: {line[:300]}"

    def write(self, path: str, content: str) -> str:
        """Create or replace a text file in your folder.

        Args:
            path: The file. Missing folders are created.
            content: All of its text.
        """
        found = self._find(path, writing=True)
        found.parent.mkdir(parents=True, exist_ok=True)
        found.write_bytes(content.encode())
        return f"Wrote {path}."

    def edit(self, path: str, old: str, new: str) -> str:
        """Replace one passage of a text file in your folder.

        Args:
            path: The file.
            old: The exact text to replace. It must occur exactly once.
            new: What to put in its place.
        """
        found = self._find(path, writing=True)
        text = found.read_bytes().decode()
        if old not in text and "\r\n" in text:
            old, new = old.replace("\n", "\r\n"), new.replace("\n", "\r\n")
        if (times := text.count(old)) != 1:
            raise PlanError(
                f"`old` occurs {times} times in {path}, and must occur once. Read the file, and give more of it."
            )
        found.write_bytes(text.replace(old, new).encode())
        return f"Edited {path}."

    async def _shell(self, transcript: Transcript, arguments: dict[str, Any]) -> str:
        if not isinstance(arguments.get("command"), str):
            raise PlanError("`command` is required, as text.")
        output: list[str] = []
        command, accesses = arguments["command"], transcript.accesses
        if status := await execute(command, output, output, accesses, self._root, without_secrets(), self._confinement):
            raise PlanError(f"{''.join(output)}\n[exit status {status}]")
        return "".join(output)
