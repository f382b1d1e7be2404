"""Values as bytes: JSON where that is exact, and a pickle otherwise.

Classes and functions of the notebook are pickled by name and looked up again when the value is read.
So a result outlives both a restart and a re-run of the cell that defines its class.
"""

import base64
import io
import math
import pickle
import sys
from collections.abc import Mapping
from functools import cache, cached_property
from types import FunctionType
from typing import Any, NamedTuple

import cloudpickle
from msgspec import json

from orchestrate_kit.core.errors import MissingName, PlanError
from orchestrate_kit.core.spec import PACKED, is_frozen

SCRIPT_MODULE = "__plan__"  # what a file is loaded as, when it stands in for the notebook
NOTEBOOK_MODULES = ("__main__", SCRIPT_MODULE)

_CACHED_FUNCTION = type(cache(print))
_MAX_JSON_DEPTH = 100
_MOVED_MODULES = {"orchestrate_kit.engine.values.rows": "orchestrate_kit.values.row"}  # as stored pickles name them


class Packed(NamedTuple):
    codec: str
    data: bytes


class Codec:
    """Packs values that may refer to one namespace. A copy that is sent to a child process packs alike."""

    def __init__(self, namespace: Mapping[str, Any]) -> None:
        self._namespace = namespace

    def __getstate__(self) -> dict[str, Any]:
        return {"_namespace": {}, "_local": self._local}

    @cached_property
    def _local(self) -> dict[tuple[str, str], str]:
        """The notebook's name for each class or function that no import would find."""
        return {
            (value.__module__, value.__qualname__): name
            for name, value in list(self._namespace.items())
            if _is_definition(value) and value.__name__ == name and not _importable(value)
        }

    def name_of(self, value: object) -> str | None:
        """How a plan would refer to a class or function: by its notebook name, or as `module:name`."""
        names = [name for name, held in list(self._namespace.items()) if held is value and name[:1] != "_"]
        if names or not _is_definition(value):
            return next(iter(names), None)
        if _importable(value):
            return f"{value.__module__}:{value.__qualname__}"  # type: ignore[attr-defined]
        return self.local_name(value)

    def local_name(self, value: Any) -> str | None:
        function = value.__wrapped__ if type(value) is _CACHED_FUNCTION else value
        if not _is_definition(value) or (isinstance(function, FunctionType) and function.__closure__):
            return None
        return self._local.get((value.__module__, value.__qualname__))

    def pack(self, value: object) -> Packed:
        """Raises PlanError if the value cannot be stored."""
        if is_json(value):
            return Packed("json", json.encode(value))
        buffer = io.BytesIO()
        try:
            _Pickler(buffer, self).dump(value)
        except Exception as error:
            raise PlanError(f"this {type(value).__name__} cannot be stored ({error})") from error
        return Packed("pickle", buffer.getvalue())

    def unpack(self, packed: Packed) -> Any:
        """Raises MissingName for a class that is not defined, and PlanError if it no longer fits."""
        if packed.codec == "json":
            return json.decode(packed.data)
        try:
            return _Unpickler(packed.data, self._namespace).load()
        except PlanError:
            raise
        except Exception as error:
            raise PlanError(f"A stored value cannot be read: {type(error).__name__}: {error}") from error

    def freeze(self, value: object) -> Any:
        """A value as JSON, for a task's definition. One that is not plain JSON is packed and base64-encoded."""
        if is_json(value) and not is_frozen(value):
            return value
        codec, data = self.pack(value)
        return {PACKED: [codec, base64.b64encode(data).decode()]}

    def thaw(self, value: Any) -> Any:
        if is_frozen(value):
            codec, data = value[PACKED]
            return self.unpack(Packed(codec, base64.b64decode(data)))
        return json.decode(json.encode(value)) if isinstance(value, list | dict) else value


def is_json(value: Any, depth: int = 0) -> bool:
    """Whether JSON gives this value back with the same types."""
    kind = type(value)
    if kind is str:
        return bool(value.isascii() or not any("\ud800" <= letter <= "\udfff" for letter in value))
    if kind is int:
        return bool(abs(value) < 2**63)
    if kind is float:
        return math.isfinite(value)
    if kind is list and depth < _MAX_JSON_DEPTH:
        return all(is_json(item, depth + 1) for item in value)
    if kind is dict and depth < _MAX_JSON_DEPTH:
        return all(type(key) is str and is_json(key) and is_json(item, depth + 1) for key, item in value.items())
    return value is None or kind is bool


def _is_definition(value: object) -> bool:
    is_cached_function = type(value) is _CACHED_FUNCTION and hasattr(value, "__qualname__")
    return is_cached_function or issubclass(type(value), type | FunctionType)


def _importable(definition: Any) -> bool:
    found = None if definition.__module__ in NOTEBOOK_MODULES else sys.modules.get(definition.__module__)
    for name in definition.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is definition


def _from_notebook(name: str) -> Any:
    """A placeholder in a pickle, which `_Unpickler` replaces with a lookup in the notebook. Stores hold its name."""
    raise MissingName(name)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, codec: Codec) -> None:
        super().__init__(file, protocol=5)
        self._codec = codec

    def reducer_override(self, value: object) -> Any:
        if name := self._codec.local_name(value):
            return _from_notebook, (name,)
        return super().reducer_override(value)


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, namespace: Mapping[str, Any]) -> None:
        super().__init__(io.BytesIO(data))
        self._namespace = namespace

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == (__name__, _from_notebook.__name__):
            return self._look_up
        try:
            return super().find_class(_MOVED_MODULES.get(module, module), name)
        except (ImportError, AttributeError):
            raise MissingName(f"{module}.{name}", " A stored value needs it: install its module.") from None

    def _look_up(self, name: str) -> Any:
        if name not in self._namespace:
            raise MissingName(name, " A stored value needs it: run the cell that defines it.")
        return self._namespace[name]
