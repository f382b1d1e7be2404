"""Runs a command in a POSIX shell."""

import asyncio
import os
import re
import shlex
import shutil
import sys
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from orchestrate_kit.core.attempt import Failure, Transcript
from orchestrate_kit.core.reads import Accesses
from orchestrate_kit.core.record import replace
from orchestrate_kit.fingerprint.commands import STARTUP_FOLDER, WatchedCommand
from orchestrate_kit.workers import processes, sandbox
from orchestrate_kit.workers.access import Access
from orchestrate_kit.workers.sandbox import Confinement
from orchestrate_kit.workers.shell_syntax import HOLE, Quotes, holes_in
from orchestrate_kit.workers.threads import in_thread

SHOWN_LINES = 40
_SETS_PYTHONPATH = re.compile(r"(?m)((?:^|[;&|(])\s*(?:export +|env +|\w+=\S* +)*PYTHONPATH=)")


def find_shell(windows: bool = sys.platform == "win32") -> str:
    """The path of `bash`, or else of `sh`.

    On Windows, the `bash` in the system's own folders is WSL's, which cannot open Windows paths. Git brings one that
    can, beside the folder that it puts on the PATH.
    """
    folders = os.get_exec_path()
    if windows:
        wsl = ("system32", "sysnative", "windowsapps")
        folders = [folder for folder in folders if Path(folder).name.lower() not in wsl]
        folders += [str(Path(git).parent.parent / "bin")] if (git := shutil.which("git")) else []
    for name in ("bash", "sh"):
        if shell := shutil.which(name, path=os.pathsep.join(folders)):
            return shell
    remedy = " Install Git for Windows: the `bash` of WSL cannot be used." if windows else ""
    raise Failure(f"Commands need `bash` or `sh`, and neither is on the PATH.{remedy}")


async def execute(
    script: str,
    output: list[str],
    errors: list[str],
    accesses: list[Accesses],
    cwd: Path | None,
    environment: Mapping[str, str] | None = None,
    confinement: Confinement | None = None,
    access: Access | None = None,
) -> int:
    """Runs a script, appends what it prints to `output` and `errors` and what it used to `accesses`, and returns its
    exit status."""
    shell = find_shell()
    with processes.scratch_folder() as folder, ExitStack() as stack:
        file, log = Path(folder, "command"), Path(folder, "accesses")
        file.write_bytes(_keeping_our_startup(script).encode(errors="replace"))  # an argument may not be over 128 KB
        command: list[str | Path] = [shell, file]
        within, inherited = None, []
        if confinement and access and not confinement.has_network:
            command[:0], descriptor = stack.enter_context(access.from_sandbox())
            inherited.append(descriptor)
        if confinement:
            ours = [folder, STARTUP_FOLDER.parent]
            command[:0] = sandbox.command_line(replace(confinement, readable=[*confinement.readable, *ours]), log)
            environment, within = sandbox.environment(), [*filter(None, [confinement.folder]), *confinement.readable]
        given = os.environ if environment is None else environment
        given = access.environment(given) if access else given
        watched = await in_thread(lambda: WatchedCommand(script, cwd or Path.cwd(), given, log, within))

        def on_error(text: str) -> None:
            errors.append(text.replace(f"{file}: ", ""))

        try:
            status = await processes.run(
                command, output.append, on_error, watched.environment, cwd, inherited=inherited
            )
        except asyncio.CancelledError:  # as by a timeout, which an edit to the script may mend
            accesses.append(watched.accesses())
            raise
        accesses.append(await in_thread(watched.accesses))
        return status


def _keeping_our_startup(script: str) -> str:
    """Adds our folder to each PYTHONPATH that the script sets, so that its Python programs still report to us."""
    first, *rest = _SETS_PYTHONPATH.sub(rf"\1{HOLE}", script).split(HOLE)
    if not rest or HOLE in script:
        return script
    ours, holes = shlex.quote(f"{STARTUP_FOLDER}{os.pathsep}"), holes_in(HOLE.join([first, *rest]))
    return first + "".join(ours * (hole.quotes is Quotes.NONE) + text for hole, text in zip(holes, rest, strict=True))


async def run_command(
    script: str,
    transcript: Transcript,
    cwd: Path | None,
    confinement: Confinement | None = None,
    access: Access | None = None,
) -> str:
    """Runs a script and returns its standard output, less the final newline. A non-zero exit raises Failure."""
    transcript.add("command", script)
    output, errors = transcript.add("printed"), transcript.add("standard error")
    status = await execute(script, output, errors, transcript.accesses, cwd, confinement=confinement, access=access)
    if status:
        end = "\n".join(filter(None, (_end(output), _end(errors))))
        last = end.rpartition("\n")[2]
        raise Failure(f"exit status {status}{': ' if last else ''}{last}" + (f"\n{end}" if end != last else ""))
    return "".join(output).removesuffix("\n")


def _end(pieces: list[str]) -> str:
    return "\n".join("".join(pieces)[-4000:].strip().splitlines()[-SHOWN_LINES:])
