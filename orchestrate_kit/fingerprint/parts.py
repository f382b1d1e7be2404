"""Takes classes, tables and other objects apart into the values that their hash is made from.

Every part counts, unless it is named here as bookkeeping or as a cache.
"""

import copyreg
import dataclasses
import inspect
import re
import sys
import typing
from collections.abc import Iterator
from enum import Enum
from functools import cached_property, lru_cache, partialmethod, singledispatchmethod
from types import FunctionType, GetSetDescriptorType, MemberDescriptorType
from typing import Any

from pydantic import BaseModel

from orchestrate_kit.core.foreign import is_a, is_dataset
from orchestrate_kit.core.imports import if_imported
from orchestrate_kit.fingerprint.reach import Global, is_library

# Members that Python, typing, dataclasses, pydantic and attrs derive from the rest of a class, or that only say where
# it was defined.
_BOOKKEEPING = re.compile(
    r"_abc_impl|__(module|qualname|doc|dict|weakref|firstlineno|static_attributes|annotat\w+|slotnames|abstractmethods"
    r"|orig_bases|parameters|type_params|protocol_attrs|non_callable_proto_members|dataclass_\w+|pydantic_\w+|attrs_\w+"
    r"|signature|class_vars|private_attributes|classdictcell)__"
)
# Members that Python often adds by itself, and that a person may also write.
_OFTEN_GENERATED = re.compile(r"__(slots|match_args|hash|total|closed|extra_items|\w+_keys)__")
_FIELD_BASICS = ("annotation", "description", "alias", "metadata", "default", "default_factory")
_CACHE = re.compile("cache|memo(?!r)|lazy_?prop", re.IGNORECASE)
# What libraries work out when an object is first read, under names that do not say so.
_DERIVED = ("_has_canonical_format", "_has_sorted_indices", "_stop_words_id")


class Detail(tuple[Any, ...]):
    """Parts that go into a hash's `details`, and not into its `digest`."""


# Classes


def is_library_class(cls: type) -> bool:
    """Whether a class is a library's rather than the user's.

    A class that a library builds at the user's request, as `make_dataclass` does, can name that library as its module.
    It is still the user's.
    """
    if not is_library(cls.__module__):
        return False
    is_built = cls.__module__ in ("types", "abc", "enum", "dataclasses", "pydantic.main")
    return not is_built or getattr(sys.modules[cls.__module__], cls.__name__, None) is cls or "__doc__" not in vars(cls)


def class_parts(cls: type) -> Iterator[Any]:
    yield [cls.__name__, cls.__bases__, inspect.get_annotations(cls)]
    if not is_library_class(type(cls)):
        yield ["metaclass", type(cls)]
    if issubclass(cls, Enum):
        yield [(member.name, member.value) for member in cls]
    elif issubclass(cls, BaseModel):
        yield from _model_parts(cls)
    if dataclasses.is_dataclass(cls):
        yield from _pydantic_decorators(cls)
        if config := getattr(cls, "__pydantic_config__", None):
            yield config
        yield Detail((field.name, field.repr, field.metadata) for field in dataclasses.fields(cls))
    for name, member in vars(cls).items():
        if not _BOOKKEEPING.fullmatch(name):
            yield from _member_parts(cls, name, member)


def _model_parts(cls: type[BaseModel]) -> Iterator[Any]:
    for name, info in cls.model_fields.items():
        default = [] if info.is_required() else [info.default_factory or info.default]
        yield [name, info.annotation, info.description, info.alias, info.metadata, default]
        settings = {key: value for key, value in info.asdict()["attributes"].items() if key not in _FIELD_BASICS}
        if settings := {key: value for key, value in settings.items() if value is not None}:
            yield Detail([name, settings])
    yield from _pydantic_decorators(cls)
    for name, private in cls.__private_attributes__.items():
        yield [name, private.default, private.default_factory]


def _pydantic_decorators(cls: type) -> Iterator[Any]:
    """Which fields each validator and serialiser applies to, and how."""
    decorators = getattr(cls, "__pydantic_decorators__", None)
    for kind in dataclasses.fields(decorators) if decorators else ():
        for name, decorator in getattr(decorators, kind.name).items():
            yield [kind.name, name, decorator.info]


def named_in_hints(cls: type) -> Iterator[Global]:
    """The user's classes that a class's hints name as text. Validation builds its fields from them."""
    methods = (member for member in vars(cls).values() if isinstance(member, FunctionType))
    scopes = (method.__globals__ for method in methods if method.__globals__.get("__name__") == cls.__module__)
    scope = next(scopes, getattr(sys.modules.get(cls.__module__), "__dict__", {}))
    hints = () if issubclass(cls, BaseModel) else inspect.get_annotations(cls).values()  # a model has resolved its own
    for name in re.findall(r"\w+", " ".join(repr(hint) for hint in hints if "'" in repr(hint))):
        value = scope.get(name)
        is_a_type = not is_library_class(value) if isinstance(value, type) else typing.get_args(value)
        if is_a_type and value is not cls and not re.search(rf"<class '[\w.]*\b{name}'", repr(hints)):
            yield Global(scope, name)


def _member_parts(cls: type, name: str, member: Any) -> Iterator[Any]:
    """The values to hash for one member of a class, such as a method, a property or a class attribute."""
    code = member.func if isinstance(member, cached_property) else None
    code = code or next(filter(None, (getattr(member, part, None) for part in ("__func__", "fget"))), member)
    if isinstance(code, FunctionType) and not is_library(inspect.unwrap(code).__globals__.get("__name__", None)):
        if not (name == "__repr__" and dataclasses.is_dataclass(cls) and hasattr(code, "__wrapped__")):  # generated
            yield [name, code]
            yield Detail([name, type(member)])
        if isinstance(member, property) and (member.fset or member.fdel):
            yield [name, member.fset, member.fdel]
    elif issubclass(cls, Enum) and (isinstance(member, cls) or name.startswith("_") or name in cls.__members__):
        if not (name.startswith("__") or name.endswith("_") or hasattr(member, "__get__")):
            yield name
        if isinstance(member, cls) and member.name != name:
            yield Detail(["alias", name, member.name])
    elif _OFTEN_GENERATED.fullmatch(name) or (name.startswith("_") and isinstance(code, FunctionType)):
        yield Detail([name, code])
    elif not isinstance(member, MemberDescriptorType | GetSetDescriptorType) and name not in _tuple_fields(cls):
        yield [name, member]


def _tuple_fields(cls: type) -> tuple[str, ...]:
    return getattr(cls, "_fields", ()) if issubclass(cls, tuple) else ()


# Tables


def table_parts(value: Any) -> list[Any] | None:
    """The content of a table or a column, whatever its layout in memory or on disk. None for any other value."""
    pandas = if_imported("pandas")
    if pandas and isinstance(value, pandas.DataFrame):
        columns = (column.array for _, column in value.items())
        return ["table", value.index, value.columns, *columns, *_attached(value)]
    if pandas and isinstance(value, pandas.Series):
        return ["series", value.name, value.index, value.array, *_attached(value)]
    if pandas and isinstance(value, pandas.Index):
        levels = (value.get_level_values(level).array for level in range(value.nlevels))
        frequency = [Detail([value.freqstr])] if getattr(value, "freq", None) else []
        return ["index", list(value.names), *levels, *frequency]
    if is_a(value, "polars", "DataFrame"):
        return ["polars", *value.get_columns()]
    if is_a(value, "polars", "Series"):
        cells = value.to_physical() if value.dtype.is_temporal() else value  # Python's times lose nanoseconds
        return [value.name, str(value.dtype), cells.to_list()]
    if is_a(value, "pyarrow", "Table", "RecordBatch"):
        return ["arrow", value.column_names, *value.columns]
    if is_a(value, "pyarrow", "Array", "ChunkedArray"):
        return [str(value.type), value.to_pylist()]
    if is_dataset(value):
        return ["dataset", repr(value.features), value.format, value.with_format("arrow")[:]]
    return None


def _attached(table: Any) -> Iterator[Any]:
    """What a pandas table carries beside its cells."""
    if table.attrs:
        yield table.attrs
    if added := {name: item for name, item in vars(table).items() if name[0] != "_" and not hasattr(type(table), name)}:
        yield added
    if not is_library_class(type(table)):
        yield type(table)


# Other objects


def object_parts(value: Any) -> Any:
    """What pickle would save of an object, less its caches. Raises an error for one that cannot be looked into."""
    kind, attributes = type(value), getattr(value, "__dict__", None)
    attributes = attributes if isinstance(attributes, dict) else {}
    is_users = not is_library_class(kind)
    if isinstance(value, staticmethod | classmethod):
        return [kind, value.__func__]
    if isinstance(value, property):
        return [kind, value.fget, value.fset, value.fdel]
    if isinstance(value, partialmethod | singledispatchmethod | cached_property):
        return [kind, *(attributes.get(name) for name in ("func", "args", "keywords", "dispatcher"))]
    if callable(value) and (wrapped := attributes.get("__wrapped__")):  # a decorator that is an object
        settings = {name: item for name, item in attributes.items() if name[:2] != "__" and not _CACHE.search(name)}
        settings = {name: item for name, item in settings.items() if is_users or isinstance(item, str | int | float)}
        return [wrapped, kind, settings] if is_users or settings else wrapped
    if is_a(value, "polars", "LazyFrame") or is_a(value, "datasets", "IterableDataset"):
        raise TypeError("its rows are in files that have not been read")
    if is_a(value, "numpy", "ufunc") and value.__name__.endswith("(vectorized)"):
        raise TypeError("it hides the function that it was made from")
    if is_a(value, "numpy", "RandomState") and value is sys.modules["numpy"].random.mtrand._rand:
        return ["NumPy's own generator"]  # every SciPy distribution holds it, and it differs in every process
    if is_a(value, "scipy", "cKDTree"):  # its pickle holds addresses
        return [kind, value.data, value.leafsize, value.boxsize]
    reducer = copyreg.dispatch_table.get(kind)
    recipe = reducer(value) if reducer else value.__reduce_ex__(4)
    if isinstance(recipe, tuple):
        recipe = [list(part or ()) if place in (3, 4) else part for place, part in enumerate(recipe)]
        recipe[2:3] = (_without_caches(kind, state) for state in recipe[2:3])
    if is_users and _pickles_itself(kind):  # what it leaves out of its pickle can still be read
        return [recipe, kind, {name: item for name, item in attributes.items() if not _CACHE.search(name)}]
    return recipe


def _pickles_itself(kind: type) -> bool:
    users = (base for base in kind.__mro__ if not is_library_class(base))
    return any({"__getstate__", "__reduce__", "__reduce_ex__"} & vars(base).keys() for base in users)


def _without_caches(kind: type, state: Any) -> Any:
    if type(state) is tuple and len(state) == 2:  # the attributes, and the slots
        return tuple(_without_caches(kind, part) for part in state)
    if type(state) is not dict:
        return state
    if issubclass(kind, BaseModel) and "__dict__" in state:
        return state | {"__dict__": _without_caches(kind, state["__dict__"]) or {}}
    cached, is_from_a_library = _cached_properties(kind), is_library_class(kind)
    kept: dict[Any, Any] = {}
    for name, item in state.items():
        if name == "__networkx_cache__":
            kept[name] = {}
        elif name not in cached and not (is_from_a_library and (name == "_cache" or name in _DERIVED)):
            kept[name] = item
    return kept or (None if state else state)


@lru_cache(maxsize=1024)
def _cached_properties(kind: type) -> frozenset[str]:
    members = {name: member for base in reversed(kind.__mro__) for name, member in vars(base).items()}
    descriptors = ((name, type(member)) for name, member in members.items() if hasattr(type(member), "__get__"))
    return frozenset(name for name, one in descriptors if _CACHE.search(one.__name__) and not hasattr(one, "__set__"))
