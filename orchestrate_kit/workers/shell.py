"""Runs a command in a POSIX shell."""

import os
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

from orchestrate_kit.core.attempt import Failure, Transcript
from orchestrate_kit.core.record import replace
from orchestrate_kit.workers import processes, sandbox
from orchestrate_kit.workers.sandbox import Confinement

SHOWN_LINES = 40


def find_shell(windows: bool = sys.platform == "win32") -> str:
    """The path of `bash`, or else of `sh`.

    On Windows, the `bash` in the system's own folders is WSL's, which cannot open Windows paths. Git brings one that
    can, beside the folder that it puts on the PATH.
    """
    folders = os.get_exec_path()
    if windows:
        folders = [one for one in folders if Path(one).name.lower() not in ("system32", "sysnative", "windowsapps")]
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
    cwd: Path | None,
    environment: Mapping[str, str] | None = None,
    confinement: Confinement | None = None,
) -> int:
    """Runs a script, appends what it prints to `output` and `errors`, and returns its exit status."""
    shell = find_shell()
    with processes.scratch_folder() as folder:
        file = Path(folder, "command")  # a file, because an argument may not be longer than 128 KB
        file.write_bytes(script.encode(errors="replace"))
        command: list[str | Path] = [shell, file]
        if confinement:
            command[:0] = sandbox.command_line(replace(confinement, readable=[*confinement.readable, folder]))
            environment = sandbox.environment()
        return await processes.run(
            command, output.append, lambda text: errors.append(text.replace(f"{file}: ", "")), environment, cwd
        )


async def run_command(
    script: str, transcript: Transcript, cwd: Path | None, confinement: Confinement | None = None
) -> str:
    """Runs a script and returns its standard output, less the final newline. A non-zero exit raises Failure."""
    transcript.add("command", script)
    output, errors = transcript.add("printed"), transcript.add("standard error")
    status = await execute(script, output, errors, cwd, confinement=confinement)
    if status:
        end = "\n".join(filter(None, (_end(output), _end(errors))))
        last = end.rpartition("\n")[2]
        raise Failure(f"exit status {status}{': ' if last else ''}{last}" + (f"\n{end}" if end != last else ""))
    return "".join(output).removesuffix("\n")


def _end(pieces: list[str]) -> str:
    return "\n".join("".join(pieces)[-4000:].strip().splitlines()[-SHOWN_LINES:])
