"""The types of the plan language's values, each with the check that refuses a bad one."""

import re
import unicodedata
from collections.abc import Callable
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, WrapValidator

RESERVED_NAME = "(check)"  # no task or row may have it
_UNITS = {"ms": 0.001, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}


def _seconds(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    match = re.fullmatch(r"\s*([-+.\de]+)\s*([a-z]*)\s*", value.lower())
    if not match or (match[2] or "s") not in _UNITS:
        raise ValueError("write seconds, or a time such as 90s, 5m or 2h")
    return float(match[1]) * _UNITS[match[2] or "s"]


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _unwrapped(value: Any) -> Any:
    return value[0] if isinstance(value, list | tuple) and len(value) == 1 else value


def _dollars(value: Any) -> Any:
    return value.strip().removeprefix("$") if isinstance(value, str) else value


def _lower(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


def _words(text: str) -> str:
    if not text.strip():
        raise ValueError("it is empty")
    return text


def _condition(value: Any) -> Any:
    return str(value).lower() if isinstance(value, bool) else value


def _unless_template(value: Any, validate: Callable[[Any], Any]) -> Any:
    return str(value) if isinstance(value, str) and "{{" in value else validate(value)


def _tolerance(text: str) -> str:
    if not re.fullmatch(r"\d+|\d+(\.\d+)?%", text := text.replace(" ", "")):
        raise ValueError("write a number of rows, such as 3, or a share, such as 2%")
    return text


def _address(url: str) -> str:
    parts = urlsplit(url := url.strip())
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("write an address such as http://127.0.0.1:8080/v1")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise ValueError("the address is stored, so it can hold no password or query. Use `key_env` or `client`")
    return url.rstrip("/")


def _variable(name: str) -> str:
    if not re.fullmatch(r"[^\W\d][\w.]{0,49}", name):
        raise ValueError("give the name of a variable, not its value")
    return name


def task_name(name: str) -> str:
    """The name in its one canonical form. Raises ValueError if it cannot be part of an id."""
    name = unicodedata.normalize("NFC", name).strip()
    if not name or name == RESERVED_NAME:
        raise ValueError(f"`{name}` cannot be the name of a task")
    if "/" in name:
        raise ValueError("a name cannot hold `/`; write subtasks under `tasks:`")
    if not name.isprintable() and re.search(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", name):
        raise ValueError("a name cannot hold control characters or line breaks")
    return name


Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Seconds = Annotated[Amount, BeforeValidator(_seconds)]
Count = Annotated[int, Field(ge=1)]
Words = Annotated[str, AfterValidator(_words)]
Condition = Annotated[Words, BeforeValidator(_condition)]
Effort = Annotated[Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"], BeforeValidator(_lower)]
OrTemplate = (WrapValidator(_unless_template), PlainSerializer(lambda value: value))
Names = Annotated[tuple[str, ...], BeforeValidator(_listed)]
Key = str | tuple[str, ...]  # the column, or the columns, that tell a fan-out's rows apart
Columns = Annotated[Key | None, BeforeValidator(_unwrapped)]
Dollars = Annotated[Amount | None, BeforeValidator(_dollars)]
Tolerance = Annotated[str, AfterValidator(_tolerance)]
Address = Annotated[str, AfterValidator(_address)]
Variable = Annotated[str, AfterValidator(_variable)]
TaskName = Annotated[str, AfterValidator(task_name)]
Api = Annotated[Literal["anthropic", "openai"], BeforeValidator(_lower)]
Tier = Annotated[Literal["low", "medium", "high"], BeforeValidator(_lower)]

# A notebook name or `module:name`. A mapping is `{shell: ...}`, `{mcp: ...}` or an object that was packed.
Reference = str | dict[str, Any]
References = Annotated[tuple[Reference, ...], BeforeValidator(_listed)]
