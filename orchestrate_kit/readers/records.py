"""What the JSON formats share: decoding, and fields that may be missing or of the wrong type."""

import json
from typing import Any

from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.readers.limits import too_deep

DONE = ("done", "completed", "complete", "closed", "cancelled", "canceled")


def decode(text: str, first_line: int = 1) -> Any:
    """Parses JSON, keeping numbers as the text that was typed, so that the id 31.10 does not become 31.1."""
    try:
        return json.loads(text, parse_float=str, parse_int=str, strict=False)
    except json.JSONDecodeError as error:
        rest = text[error.pos :]
        why = "JSON has no comments: remove this one" if rest.startswith(("//", "/*", "#")) else error.msg
        why = "it has a no-break space where a plain one belongs" if rest.startswith("\xa0") else why
        raise PlanError(f"Line {first_line + error.lineno - 1}: this is not valid JSON ({why}).") from None
    except RecursionError:
        raise too_deep() from None


def listed(record: dict[str, Any], key: str) -> list[Any]:
    value = record.get(key)
    return value if isinstance(value, list) else [] if value is None or value == "" else [value]


def id_of(record: Any, where: str) -> str:
    if not isinstance(record, dict) or not isinstance(record.get("id"), str):
        raise PlanError(f"{where} has no `id`.")
    return str(record["id"]).strip()


def prose(record: dict[str, Any], *keys: str) -> str:
    return "\n\n".join(str(record[key]).strip() for key in keys if record.get(key))


def is_done(record: dict[str, Any]) -> bool:
    return str(record.get("status")).strip().lower() in DONE
