"""Records the accesses of a shell command, with no tracer.

Any Python program that it starts reports its own: see `startup/sitecustomize.py`. For all other programs we go by what
the command names: see `scripts.py`.
"""

import json
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from orchestrate_kit.core.reads import Accesses
from orchestrate_kit.fingerprint.accesses import (
    HANDED,
    LIBRARY,
    READ,
    VARIABLE,
    WROTE,
    Recording,
    is_open_to_change,
    variable_hash,
    with_outcome,
)
from orchestrate_kit.fingerprint.libraries import reads_unseen
from orchestrate_kit.fingerprint.scripts import ScriptReader, imports_in, text_of

STARTUP_FOLDER = Path(__file__).parent / "startup"


class WatchedCommand:
    """Records one command's accesses. Make it just before the command starts. Python programs report to `log`.

    A command in a sandbox is given `within`, the paths that it can reach. It sees none of our variables.
    """

    def __init__(
        self, script: str, folder: Path, environment: Mapping[str, str], log: Path, within: list[Path] | None
    ) -> None:
        self._within = None if within is None else tuple(os.path.join(path, "") for path in within)
        self._script, self._inherited, self._log = script, dict(os.environ), log
        self._named, self._in_python = Recording(), Recording()
        ScriptReader(self._named, self._in_python, environment).script(script, str(folder))
        log.touch()
        path = os.pathsep.join(filter(None, [str(STARTUP_FOLDER), environment.get("PYTHONPATH")]))
        self.environment = {**environment, "PYTHONPATH": path, "ORCHESTRATE_ACCESS_LOG": str(log)}

    def accesses(self) -> Accesses:
        """Returns what the command accessed. Call this when it has ended."""
        reported = dict[tuple[str, str], str]()
        for line in self._log.read_bytes().splitlines():
            with suppress(ValueError, TypeError):  # the program was killed while it wrote this line
                kind, name, value = map(str, json.loads(line))
                if is_open_to_change(kind, reported.get((kind, name))):
                    reported[kind, name] = value
        pythons = [name for kind, name in reported if kind == "python"]
        modules = [name for (kind, name), found in reported.items() if kind == READ and found and name.endswith(".py")]
        imported = {name for text in (self._script, *map(text_of, modules)) for name in imports_in(text)}
        libraries = {name.partition(".")[0] for name in imported} - {Path(file).stem for file in modules} - {""}
        libraries -= {part for file in modules for part in Path(file).parts[-3:-1]}
        is_all_seen = pythons and not any(map(reads_unseen, libraries)) and "subprocess" not in libraries
        found = {**self._named.accesses, **({} if is_all_seen else self._in_python.accesses)}
        if pythons:
            found |= {(LIBRARY, name): pythons[0] for name in libraries - sys.stdlib_module_names}
        for (kind, name), value in reported.items():
            if kind == WROTE and (READ, name) not in reported:
                found.pop((HANDED, name), None)
            found.setdefault((kind, name), value)
        return with_outcome({key: value for key, value in found.items() if self._saw_as_we_do(*key, value)})

    def _saw_as_we_do(self, kind: str, name: str, value: str) -> bool:
        """Whether the command saw what we see. It did not if it set a variable itself, or its sandbox hid a path."""
        if kind == VARIABLE:
            return self._within is None and value == variable_hash(name, self._inherited.get(name))
        path = os.path.join(os.path.normpath(name.partition("\0")[0]), "")
        return self._within is None or kind == LIBRARY or path.startswith(self._within)
