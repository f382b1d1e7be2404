"""A plan's record as plain files that need none of this package to read."""

import hashlib
import json
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.engine.read.contents import Contents
from orchestrate_kit.readers.yaml_output import as_yaml
from orchestrate_kit.reports import methods, tables
from orchestrate_kit.reports.overview import Overview
from orchestrate_kit.tables.files import opened, write_csv

MANIFEST = "SHA256SUMS"
_ABOUT = """\
| File | Holds |
|---|---|
| plan.yaml | The plan as it stands |
| inputs.json | For a replay: each fan-out's input rows, the variables that prompts insert, and the outputs' schemas |
| code.txt | The source of its functions, checks and types, where that could be found |
| tasks.csv | Each task's state, model and cost |
| attempts.csv | Each attempt's status, model id, tokens, cost and time, earlier versions of the plan included |
| transcripts.jsonl | Each attempt's prompt, replies, tool calls and printed output, by `serial` in attempts.csv |
| requests.jsonl | Each call's exact request and whole reply. `result_of` names the task whose result it went into |
| results.jsonl | Each task's own result, and the `serial` of the attempt that made it |
| tables/ | Each fan-out's rows with their results, as CSV and as Parquet |
| tables/ ending in `_original` | The same without any overrides |
| tables/ ending in `_labels_N` | The same again, with the gold labels of one field beside their rows |
| tables/unclaimed_labels | Gold labels whose task or row is no longer in the plan, if there are any |
| labels.jsonl | Every gold label, with who gave it and when. Of several, the last line counts |
| decisions.jsonl | What a person accepted, overrode, answered, kept although it was stale, or said in rejecting |
| draws.jsonl | The ids by which renamed tasks and corrected rows made their random draws, for a replay |
| SHA256SUMS | A checksum of every other file |

In the CSV files, a text that a spreadsheet would take for a formula has an apostrophe put before it.
"""


@contextmanager
def staged(folder: Path, home: Path) -> Iterator[Path]:
    """Gives an empty folder inside `home`, and afterwards moves the files in it to `folder`, with their checksums.

    So a result that cannot be read leaves `folder` as it was.
    """
    try:
        with TemporaryDirectory(prefix=".export-", dir=home) as name:
            yield (staging := Path(name))
            files = _files_in(staging)
            sums = "".join(f"{_checksum(path)}  {name}\n" for name, path in files.items())
            (staging / MANIFEST).write_bytes(sums.encode())
            _make_room(folder, files)
            for name in (*files, MANIFEST):
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.move(staging / name, folder / name)
    except OSError as error:
        raise PlanError(f"{error.filename or folder} cannot be written: {error.strerror}.") from None


def write_the_rest(contents: Contents, overview: Overview, folder: Path) -> None:
    """Adds to the files that `write_contents` has put in `folder`."""

    def calls() -> Iterator[dict[str, Any]]:
        with (folder / "requests.jsonl").open("rb") as lines:
            yield from map(json.loads, lines)

    for name, text in {
        "README.md": f"{methods.describe(contents, overview, calls)}\n\n## Files\n\n{_ABOUT}",
        "plan.yaml": as_yaml(contents.document),
        "code.txt": "\n\n".join(contents.code),
    }.items():
        with opened(folder / name) as file:
            file.write(text)
    write_csv(folder / "tasks.csv", tables.TASK_COLUMNS, tables.task_rows(overview))


def _files_in(folder: Path) -> dict[str, Path]:
    paths = (path for path in sorted(folder.rglob("*")) if path.is_file() and path != folder / MANIFEST)
    return {path.relative_to(folder).as_posix(): path for path in paths}


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _make_room(folder: Path, names: Iterable[str]) -> None:
    """Removes an earlier export's files, but never one that a person added or edited."""
    lines = (folder / MANIFEST).read_text("utf-8").splitlines() if (folder / MANIFEST).exists() else []
    sums, present = (
        {name: checksum for checksum, _, name in (line.partition("  ") for line in lines)},
        _files_in(folder),
    )
    ours = {name for name in present.keys() & sums if _checksum(present[name]) == sums[name]}
    if theirs := (present.keys() - ours) & {*names} if sums else present.keys():
        raise PlanError(f"{folder} holds {min(theirs)}, which is not as an export left it. Choose another folder.")
    for name in ours:
        present[name].unlink()
