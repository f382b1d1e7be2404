"""Runs a command in a POSIX shell."""

import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

from orchestrate_kit.core.attempt import Failure, Transcript
from orchestrate_kit.workers import processes

SHOWN_LINES = 40


async def execute(
    script: str, output: list[str], errors: list[str], cwd: Path | None, environment: Mapping[str, str] | None = None
) -> int:
    """Appends what it prints to the two lists, and returns its exit status."""
    shell = shutil.which("bash") or shutil.which("sh")
    if not shell:
        raise Failure("Commands need `bash` or `sh`, and neither is on the PATH.")
    with tempfile.TemporaryDirectory(prefix="orchestrate-", ignore_cleanup_errors=True) as folder:
        file = Path(folder, "command")  # a file, because an argument may not be longer than 128 KB
        file.write_bytes(script.encode(errors="replace"))
        return await processes.run(
            [shell, file], output.append, lambda text: errors.append(text.replace(f"{file}: ", "")), environment, cwd
        )


async def run_command(script: str, transcript: Transcript, cwd: Path | None) -> str:
    """Returns its standard output less the final newline. A non-zero exit is a Failure."""
    transcript.add("command", script)
    output, errors = transcript.add("printed"), transcript.add("standard error")
    status = await execute(script, output, errors, cwd)
    if status:
        end = "\n".join(filter(None, (_end(output), _end(errors))))
        last = end.rpartition("\n")[2]
        raise Failure(f"exit status {status}{': ' if last else ''}{last}" + (f"\n{end}" if end != last else ""))
    return "".join(output).removesuffix("\n")


def _end(pieces: list[str]) -> str:
    return "\n".join("".join(pieces)[-4000:].strip().splitlines()[-SHOWN_LINES:])
