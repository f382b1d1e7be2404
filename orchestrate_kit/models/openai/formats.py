"""Output schemas as a `response_format`. The API wants an object at the root, so any other type is wrapped in one."""

import json
import re
from contextlib import suppress
from functools import lru_cache
from typing import Any

from orchestrate_kit.models.schemas import nodes_of, resolved

WRAPPER = "value"


def response_format(schema: dict[str, Any] | None) -> dict[str, Any] | None:
    return _format_of(json.dumps(schema)) if schema else None


def _needs_wrapping(schema: dict[str, Any]) -> bool:
    return resolved(schema, schema).get("type") != "object"


@lru_cache(maxsize=64)  # every row of a fan-out has the same one
def _format_of(text: str) -> dict[str, Any]:
    schema = json.loads(text)
    name = re.sub(r"[^\w-]", "_", schema.get("title", "output"), flags=re.ASCII)[:64]
    if _needs_wrapping(schema):
        shared = {"$defs": schema.pop("$defs")} if "$defs" in schema else {}
        schema = {"type": "object", "properties": {WRAPPER: schema}, "required": [WRAPPER], **shared}
    if is_strict := all(map(_can_be_strict, nodes_of(schema))):
        schema = _strict(schema, schema)
    return {"type": "json_schema", "json_schema": {"schema": schema, "name": name, "strict": is_strict}}


def _can_be_strict(node: dict[str, Any]) -> bool:
    """Strict mode requires every property. That is harmless for a class's fields, which have a title or a default, but
    would make the model invent what a written schema leaves optional."""
    if node.get("type") == "array":
        return bool(node.get("items")) and not node.get("uniqueItems")
    if node.get("type") != "object":
        return not {"oneOf", "allOf"} & node.keys()
    optional = (item for key, item in node.get("properties", {}).items() if key not in node.get("required", ()))
    is_closed = node.get("properties") and not node.get("additionalProperties")
    return bool(is_closed) and all(isinstance(item, dict) and {"default", "title"} & item.keys() for item in optional)


def _strict(node: Any, root: dict[str, Any], depth: int = 0) -> Any:
    if not isinstance(node, dict):
        return node
    node = resolved(node, root) if len(node) > 1 and depth < 20 else node  # nothing may stand beside a `$ref`
    node = {key: item for key, item in node.items() if (key, item) != ("default", None)}
    for key in node.keys() & {"properties", "$defs"}:
        node[key] = {name: _strict(item, root, depth + 1) for name, item in node[key].items()}
    if "items" in node:
        node["items"] = _strict(node["items"], root, depth + 1)
    if "anyOf" in node:
        node["anyOf"] = [_strict(item, root, depth + 1) for item in node["anyOf"]]
    if node.get("type") == "object":
        node |= {"additionalProperties": False, "required": list(node["properties"])}
    return node


def unwrapped(text: str, schema: dict[str, Any] | None) -> str:
    """A reply as the task's own schema describes it. A server that ignores the format has not wrapped it."""
    with suppress(ValueError, RecursionError):
        if schema and _needs_wrapping(schema) and isinstance(value := json.loads(text), dict) and [*value] == [WRAPPER]:
            return json.dumps(value[WRAPPER], ensure_ascii=False)
    return text
