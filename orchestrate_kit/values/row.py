"""One row of a table, as templates and functions are given it."""

import copy
import dataclasses
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

from orchestrate_kit.core.wording import suggest


class Row(dict[Any, Any]):
    """A row of a table. Its columns are both keys and attributes. Stored results may refer to this class."""

    def __getattribute__(self, name: str) -> Any:
        """A column comes before a method of the same name."""
        return self[name] if name in self and not name.startswith("__") else super().__getattribute__(name)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"the row has no column `{name}`.{suggest(name, map(str, self))}")

    def __deepcopy__(self, memo: dict[int, Any]) -> "Row":
        return Row({name: copy.deepcopy(cell, memo) for name, cell in dict.items(self)})

    def __reduce__(self) -> tuple[Any, ...]:
        return Row, (Row.to_dict(self),)

    def to_dict(self) -> dict[Any, Any]:
        return dict(dict.items(self))


def fields_of(value: Any) -> Mapping[Any, Any] | None:
    """The named parts of a record-like value."""
    if isinstance(value, BaseModel):
        return dict(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return Row.to_dict(value) if isinstance(value, Row) else value if isinstance(value, Mapping) else None
