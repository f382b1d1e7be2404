"""Finds the files that code may open without Python's help, from the texts that it holds and is given.

DuckDB, OpenCV, R and many others open files in compiled code, where no hook sees it. But the path has to come from
somewhere: `'data.parquet'` inside a query, or `f"images/{item}.png"`. So a file that exists counts as read if its path
is among those texts, or can be put together from a beginning, an argument and an ending.
"""

import os
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from orchestrate_kit.fingerprint.accesses import Recording, kind_of, real_expanduser

MOST_TEXTS = 200
_QUOTED = re.compile(r"""(?=(?:'([^'\n]{1,400})'|"([^"\n]{1,400})"))""")
_FILE_NAME = re.compile(r"[^\0\n]{0,400}\.[A-Za-z]\w{0,9}")


class _Pieces(NamedTuple):
    whole: list[str]
    beginnings: list[str]
    endings: list[str]


@lru_cache(maxsize=256)
def _pieces(texts: tuple[str, ...]) -> _Pieces:
    whole = [*texts, *(quoted for text in texts for quoted in quoted_in(text))]
    beginnings = {re.split(r"""['"{%]""", one)[0] for one in whole if re.search("[{%]", one)}
    beginnings |= {re.split(r"""['"]""", text)[-1] for text in texts}
    endings = {re.split(r"""['"]""", text)[0] for text in texts}
    endings |= {re.split(r"}|%[sd]", one)[-1] for one in whole}
    return _Pieces(
        [one for one in dict.fromkeys(whole) if "\n" not in one and 0 < len(one) < 400],
        sorted({"", *(one for one in beginnings if re.fullmatch(r"[\w ./~=-]*[/_=-]", one))}),
        sorted({"", *(one for one in endings if re.fullmatch(r"[\w/*-]*(\.\w{1,10})+", one))}),
    )


def quoted_in(text: str) -> list[str]:
    return [single or double for single, double in _QUOTED.findall(text)]


def note_mentioned(recording: Recording, texts: tuple[str, ...], given: Sequence[str], folder: str) -> None:
    """Notes the files in or relative to `folder` that are named by some code's `texts` and its `given` arguments."""
    pieces = _pieces(texts)
    given = [one for text in given for one in (text, *quoted_in(text)) if "\n" not in one and len(one) < 400]
    middles = [one for one in given if len(one) < 100]
    joined = (start + one + end for one in middles for start in pieces.beginnings for end in pieces.endings)
    names = [name for name in dict.fromkeys([*pieces.whole, *given, *joined]) if _FILE_NAME.fullmatch(name)]
    folders = [
        one for one in (*pieces.whole, *given) if kind_of(_resolved(one, folder)) == "folder" and one.strip("./")
    ]
    paths = [_resolved(os.path.join(start, name), folder) for start in ("", *folders) for name in names]
    files = [path for path in paths if kind_of(path) == "file"]
    patterns = [_resolved(name, folder) for name in names if re.fullmatch(r"[\w./~=-]*\*[\w./*=-]*", name)]
    # A folder may be a dataset. But a bare word is more often a column, and one with a slash where those files are.
    datasets = [] if files or patterns else [_resolved(one, folder) for one in folders if "/" in one]
    for path in (*files, *patterns, *datasets):
        recording.note_handed(path)


def _resolved(name: str, folder: str) -> str:
    return os.path.join(folder, real_expanduser(name))
