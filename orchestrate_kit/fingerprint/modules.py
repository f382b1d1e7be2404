"""Notices that the file of one of the user's modules has been edited, while Python still runs what it had imported."""

import ast
from functools import lru_cache
from pathlib import Path
from typing import Any

from orchestrate_kit.core.errors import NotReloaded
from orchestrate_kit.core.task import digest
from orchestrate_kit.fingerprint.files import file_hash

_first_seen: dict[str, tuple[object, str]] = {}  # by module: its spec, which a reload replaces, and its code then


def require_up_to_date(members: dict[str, Any]) -> None:
    """Takes a module's globals. Raises NotReloaded if its file has other code than when we first met this import."""
    spec, file = members.get("__spec__"), members.get("__file__")
    if not spec or not isinstance(file, str) or not file.endswith(".py") or not (content := file_hash(Path(file))):
        return
    name, code = members["__name__"], _code_in(file, content)
    if name not in _first_seen or _first_seen[name][0] is not spec:
        _first_seen[name] = (spec, code)
    elif _first_seen[name][1] != code:
        raise NotReloaded(name)


@lru_cache(maxsize=1024)
def _code_in(file: str, content: str) -> str:
    """A hash that leaves out comments and layout."""
    try:
        return digest(ast.dump(ast.parse(Path(file).read_bytes())))
    except (SyntaxError, ValueError):
        return content
