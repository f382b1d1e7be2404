"""A plan's record as plain files that need none of this package to read."""

import csv
import hashlib
import io
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.engine.contents import Contents
from orchestrate_kit.engine.values.text import as_any_data, as_text
from orchestrate_kit.readers.writing import as_yaml
from orchestrate_kit.reports import methods, tables
from orchestrate_kit.reports.overview import Overview

MANIFEST = "SHA256SUMS"
_ABOUT = """\
| File | Holds |
|---|---|
| plan.yaml | The plan as it stands |
| code.txt | The source of its functions, checks and types, where that could be found |
| tasks.csv | Each task's state, model and cost |
| attempts.csv | Each attempt's status, model id, tokens, cost and time, earlier versions of the plan included |
| transcripts.jsonl | Each attempt's prompt, replies, tool calls and printed output, by `serial` in attempts.csv |
| requests.jsonl | Each call's exact request and whole reply. `result_of` names the task whose result it went into |
| results.jsonl | Each task's own result, and the `serial` of the attempt that made it |
| tables/ | Each fan-out's rows with their results |
| decisions.jsonl | What a person accepted, overrode, answered or said in rejecting a result |
| SHA256SUMS | A checksum of every other file |

In the CSV files, a text that a spreadsheet would take for a formula has an apostrophe put before it.
"""


def export(contents: Contents, overview: Overview, folder: Path) -> Path:
    """Writes the export to `folder`.

    Every file is built in memory before any is written, so a result that cannot be read leaves the folder as it was.
    """
    files = {name: text.encode(errors="backslashreplace") for name, text in _files(contents, overview)}
    files[MANIFEST] = "".join(f"{hashlib.sha256(data).hexdigest()}  {name}\n" for name, data in files.items()).encode()
    try:
        _make_room(folder, files)
        for name, data in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(data)
    except OSError as error:
        raise PlanError(f"{error.filename} cannot be written: {error.strerror}.") from None
    return folder


def _make_room(folder: Path, names: Iterable[str]) -> None:
    """Removes an earlier export's files, but never one that a person added or edited."""
    manifest = folder / MANIFEST
    sums = (
        {
            name: checksum
            for checksum, _, name in (line.partition("  ") for line in manifest.read_text("utf-8").splitlines())
        }
        if manifest.exists()
        else {}
    )
    present = {
        path.relative_to(folder).as_posix(): path for path in folder.rglob("*") if path.is_file() and path != manifest
    }
    ours = {
        name for name in present.keys() & sums if hashlib.sha256(present[name].read_bytes()).hexdigest() == sums[name]
    }
    if theirs := (present.keys() - ours) & {*names} if sums else present.keys():
        raise PlanError(f"{folder} holds {min(theirs)}, which is not as an export left it. Choose another folder.")
    for name in ours:
        present[name].unlink()


def _files(contents: Contents, overview: Overview) -> Iterator[tuple[str, str]]:
    yield "README.md", f"{methods.describe(contents, overview)}\n\n## Files\n\n{_ABOUT}"
    yield "plan.yaml", as_yaml(contents.document)
    yield "code.txt", "\n\n".join(contents.code)
    yield "tasks.csv", _csv(tables.task_table(overview))
    yield "attempts.csv", _csv(contents.attempts)
    yield from ((f"{name}.jsonl", _lines(records)) for name, records in contents.records.items())
    for place, (task, table) in enumerate(contents.tables.items(), 1):
        name = re.sub(r"\W+", "_", task)[:60]
        yield f"tables/{place}_{name}.csv", _csv(table)


def _lines(records: Iterable[dict[str, Any]]) -> str:
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def _csv(table: Any) -> str:
    if table.index.names != [None] or list(table.index) != list(range(len(table))):
        table = table.reset_index(allow_duplicates=True)
    text = io.StringIO()
    csv.writer(text).writerows([_cell(cell) for cell in row] for row in (table.columns, *table.itertuples(index=False)))
    return text.getvalue()


def _cell(value: Any) -> str:
    data = as_any_data(value)
    text = as_text(data, missing="")
    return f"'{text}" if isinstance(data, str) and re.match(r"\s*[=+\-@]|[\t\r]", text) else text
