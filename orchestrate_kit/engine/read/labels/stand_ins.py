"""Reads stored values without the notebook's classes, for a person who has the store and nothing else."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

from orchestrate_kit.core.errors import MissingName
from orchestrate_kit.engine.kinds.registry import KINDS
from orchestrate_kit.engine.state.context import RunContext
from orchestrate_kit.engine.state.results import Results
from orchestrate_kit.store.values import Codec

T = TypeVar("T")


class _StandIn(dict[str, Any]):
    """Takes the place of any class while a pickle is read. An instance becomes the dict of its fields."""

    def __new__(cls, *values: Any) -> Any:
        """Pickle passes an Enum its value, and a named tuple its items."""
        return values if values[1:] else values[0] if values else super().__new__(cls)

    def __setstate__(self, state: Any) -> None:
        match state:
            case {"__dict__": fields, "__pydantic_fields_set__": _}:
                self.update(fields)
            case dict():
                self.update(state)
            case (dict() | None as fields, dict() as slots):
                self.update((fields or {}) | slots)
            case _:
                self["value"] = state


class _EveryName(Mapping[str, Any]):
    """A namespace in which every name is the stand-in."""

    def __getitem__(self, name: str) -> Any:
        return _StandIn

    def __iter__(self) -> Iterator[str]:
        return iter(())

    def __len__(self) -> int:
        return 0


def without_classes(context: RunContext) -> Results:
    return Results(context.state, Codec(_EveryName()), KINDS)


def read_anyway(context: RunContext, read: Callable[[Results], T]) -> T:
    """Reads with the notebook's classes or, if one of them is not defined, without any."""
    try:
        return read(context.results)
    except MissingName:
        return read(without_classes(context))
