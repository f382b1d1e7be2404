"""What an attempt read and wrote, as it is stored. The package `fingerprint` has the theory."""

from typing import NamedTuple

from orchestrate_kit.core.record import Record

Accesses = dict[tuple[str, str], str]
"""What one function call or command was seen to do: see `fingerprint/accesses.py`."""

ReadIds = tuple[int, ...]
"""The records of all the `Reads` of an attempt."""


class Reads(Record, frozen=True):
    """A part of what an attempt read. Parts that many attempts have in common, such as a listing, are stored once.

    A path is relative to the project's folder, unless it was given as an absolute path that lies outside that.
    """

    files: dict[str, str] = {}  # a hash of the content, or "" if there was no such file
    probes: dict[str, str] = {}  # for paths that were only asked about: "file", "folder", a size or ""
    listings: dict[str, dict[str, list[str]]] = {}  # by folder and pattern: the names that matched
    variables: dict[str, str] = {}  # a hash of the value, or "" if it was not set
    libraries: dict[str, tuple[str, str]] = {}  # where it is installed, and its version
    wrote: dict[str, str] = {}  # "wrote", "altered" or "removed"
    writer: str = ""  # with `wrote`: the task's `shared_id`


class Change(NamedTuple):
    """One way in which the present differs from some `Reads`."""

    words: str
    path: str = ""  # as it is stored; empty for a variable or a library
    is_gone: bool = False
