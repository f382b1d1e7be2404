"""JSON Schemas: fitting a tool's to what APIs take, and a reply to what its schema meant."""

import json
import re
import unicodedata
from collections.abc import Iterator
from itertools import count
from typing import Any

CHOICES = ("anyOf", "oneOf", "allOf")
_TOOL_KEY = re.compile(r"[a-zA-Z0-9_.-]{1,64}")


def target_of(reference: str, root: dict[str, Any]) -> dict[str, Any]:
    """The part of the schema `root` that a `$ref` refers to, or `{}` if there is none. Nothing is ever fetched."""
    from referencing import Registry, exceptions, jsonschema

    try:
        target = Registry().resolver_with_root(jsonschema.DRAFT202012.create_resource(root)).lookup(reference).contents
    except (exceptions.Unresolvable, AttributeError, TypeError, ValueError):  # an MCP server's may be malformed
        return {}
    return target if isinstance(target, dict) else {}


def resolved(node: dict[str, Any], root: dict[str, Any]) -> dict[str, Any]:
    """A part of the schema `root`, with its `$ref` replaced by what that refers to."""
    if not isinstance(reference := node.get("$ref"), str):
        return node
    return {key: item for key, item in {**target_of(reference, root), **node}.items() if key != "$ref"}


def nodes_of(value: Any) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict):
        yield value
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from nodes_of(item)


def _alternatives(node: Any, root: dict[str, Any], depth: int = 0) -> Iterator[dict[str, Any]]:
    """Yields a schema, and then those that it combines with `anyOf`, `oneOf` or `allOf`."""
    if isinstance(node, dict) and depth < 20:
        yield (node := resolved(node, root))
        for branch in (branch for key in CHOICES for branch in node.get(key, ())):
            yield from _alternatives(branch, root, depth + 1)


def with_capitals_mended(value: Any, schema: dict[str, Any]) -> Any:
    """Restores the capitals of enum values, which a model may change, wherever only one value can be meant."""

    def mend(value: Any, schemas: list[Any]) -> Any:
        nodes = [node for part in schemas for node in _alternatives(part, schema)]
        if isinstance(value, list):
            return [mend(item, [_item_schema(node, place) for node in nodes]) for place, item in enumerate(value)]
        if isinstance(value, dict):
            return {key: mend(item, [_field_schema(node, key) for node in nodes]) for key, item in value.items()}
        if not isinstance(value, str):
            return value
        allowed = [part for node in nodes for part in node.get("enum", [node.get("const")]) if isinstance(part, str)]
        alike = {part for part in allowed if part.casefold() == value.casefold()}
        is_free_text = any(node.get("type") == "string" and not {"enum", "const"} & node.keys() for node in nodes)
        return alike.pop() if len(alike) == 1 and not is_free_text else value

    return mend(value, [schema])


def _field_schema(record: dict[str, Any], key: str) -> Any:
    return record.get("properties", {}).get(key, record.get("additionalProperties"))


def _item_schema(array: dict[str, Any], place: int) -> Any:
    return next(iter(array.get("prefixItems", [])[place:]), array.get("items"))


def tool_input(schema: dict[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
    """A tool's schema as the API takes it: one object, with plain ASCII keys. Also each key's name in the original.

    Where the original is a choice between objects, the model is offered all their properties and is told the rule.
    """
    root, *branches = _alternatives(schema, schema)
    properties = {key: item for node in (*branches, root) for key, item in node.get("properties", {}).items()}
    originals: dict[str, str] = {key: key for key in properties if _TOOL_KEY.fullmatch(key)}
    for key in [key for key in properties if key not in originals]:
        plain = re.sub(r"[^\w.-]", "_", unicodedata.normalize("NFKD", key).encode("ascii", "ignore").decode())[:58]
        names = (f"{plain or 'argument'}{n if n > 1 else ''}" for n in count(1))
        originals[next(name for name in names if name not in originals)] = key
    sent = {key: name for name, key in originals.items()}
    flat = {key: item for key, item in root.items() if key not in CHOICES} | {"type": "object"}
    if properties:
        flat["properties"] = {sent[key]: item for key, item in properties.items()}
    if "required" in root:
        flat["required"] = [sent.get(key, key) for key in root["required"]]
    if rule := {key: root[key] for key in CHOICES if key in root}:
        flat["description"] = f"{root.get('description', '')} The arguments must also fit {json.dumps(rule)}".strip()
    return flat, originals
