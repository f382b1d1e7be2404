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
    beginnings = {re.split(r"""['"{%]""", piece)[0] for piece in whole if re.search("[{%]", piece)}
    beginnings |= {re.split(r"""['"]""", text)[-1] for text in texts}
    endings = {re.split(r"""['"]""", text)[0] for text in texts}
    endings |= {re.split(r"}|%[sd]", piece)[-1] for piece in whole}
    return _Pieces(
        [piece for piece in dict.fromkeys(whole) if "\n" not in piece and 0 < len(piece) < 400],
        sorted({"", *(piece for piece in beginnings if re.fullmatch(r"[\w ./~=-]*[/_=-]", piece))}),
        sorted({"", *(piece for piece in endings if re.fullmatch(r"[\w/*-]*(\.\w{1,10})+", piece))}),
    )


def quoted_in(text: str) -> list[str]:
    return [single or double for single, double in _QUOTED.findall(text)]


def note_mentioned(recording: Recording, texts: tuple[str, ...], given: Sequence[str], folder: str) -> None:
    """Notes the files in or relative to `folder` that are named by some code's `texts` and its `given` arguments."""
    pieces = _pieces(texts)
    given = [word for text in given for word in (text, *quoted_in(text)) if "\n" not in word and len(word) < 400]
    middles = [word for word in given if len(word) < 100]
    joined = (start + word + end for word in middles for start in pieces.beginnings for end in pieces.endings)
    names = [name for name in dict.fromkeys([*pieces.whole, *given, *joined]) if _FILE_NAME.fullmatch(name)]
    folders = [
        word for word in (*pieces.whole, *given) if kind_of(_resolved(word, folder)) == "folder" and word.strip("./")
    ]
    paths = [_resolved(os.path.join(start, name), folder) for start in ("", *folders) for name in names]
    files = [path for path in paths if kind_of(path) == "file"]
    patterns = [_resolved(name, folder) for name in names if re.fullmatch(r"[\w./~=-]*\*[\w./*=-]*", name)]
    # A folder may be a dataset. But a bare word is more often a column, and one with a slash where those files are.
    datasets = [] if files or patterns else [_resolved(word, folder) for word in folders if "/" in word]
    for path in (*files, *patterns, *datasets):
        recording.note_handed(path)


def _resolved(name: str, folder: str) -> str:
    return os.path.join(folder, real_expanduser(name))
