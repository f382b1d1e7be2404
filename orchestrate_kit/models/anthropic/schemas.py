"""JSON between us and a model: schemas in the forms that the API takes."""

import json
import re
import unicodedata
from collections.abc import Iterator
from itertools import count
from typing import Any

MAX_OPTIONAL = 24
MAX_UNIONS = 16
_COMBINING = ("anyOf", "oneOf", "allOf")
_TOOL_KEY = re.compile(r"[a-zA-Z0-9_.-]{1,64}")


def output_format(schema: dict[str, Any] | None) -> dict[str, Any] | None:
    """The API's structured-output setting, or None if it cannot express this schema.

    Then the prompt alone describes the output. Either way we validate the reply ourselves.
    """
    import anthropic

    if not schema or not _expressible(schema):
        return None
    if schema.keys() & {*_COMBINING}:  # the API refuses a choice at the root beside `$defs` or `properties`
        if "properties" in schema:
            return None
        schema = _inlined(schema, schema)
    try:
        return {"type": "json_schema", "schema": _reordered(anthropic.transform_schema(schema))}
    except (ValueError, TypeError, KeyError, AssertionError):
        return None


def _expressible(schema: dict[str, Any]) -> bool:
    nodes = list(_nodes(schema))
    objects = [node for node in nodes if node.get("type") == "object"]
    optional = sum(len(node.get("properties", ())) - len(node.get("required", ())) for node in objects)
    unions = sum("anyOf" in node or "oneOf" in node or isinstance(node.get("type"), list) for node in nodes)
    # The SDK would turn a free-form mapping into an object that can only be empty.
    free_form = any(not node.get("properties") for node in objects)
    untyped_items = any(node.get("type") == "array" and not node.get("items") for node in nodes)
    return not (free_form or untyped_items or _recursive(schema)) and optional <= MAX_OPTIONAL and unions <= MAX_UNIONS


def _nodes(value: Any) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict):
        yield value
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _nodes(item)


def _recursive(schema: dict[str, Any]) -> bool:
    import networkx as nx

    parts = {"#": schema, **{f"#/$defs/{name}": part for name, part in schema.get("$defs", {}).items()}}
    uses = [(name, str(node["$ref"])) for name, part in parts.items() for node in _nodes(part) if "$ref" in node]
    return any(used not in parts for _, used in uses) or not nx.is_directed_acyclic_graph(nx.DiGraph(uses))


def _reordered(value: Any) -> Any:
    """Required properties first, since a model may skip an optional one that is listed before them."""
    if isinstance(value, list):
        return list(map(_reordered, value))
    if not isinstance(value, dict):
        return value
    node = {key: _reordered(item) for key, item in value.items()}
    if node.get("type") == "object" and isinstance(node.get("required"), list):
        node["properties"] = dict(sorted(node["properties"].items(), key=lambda one: one[0] not in node["required"]))
    return node


def _inlined(value: Any, root: dict[str, Any]) -> Any:
    """With each `$ref` replaced by what it refers to. The schema must not be recursive."""
    if isinstance(value, list):
        return [_inlined(item, root) for item in value]
    if not isinstance(value, dict):
        return value
    return {key: _inlined(item, root) for key, item in _resolved(value, root).items() if key != "$defs"}


def _resolved(node: dict[str, Any], root: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(reference := node.get("$ref"), str):
        return node
    target: Any = root
    for key in reference.split("/")[1:]:
        target = target.get(key, {}) if isinstance(target, dict) else {}
    return {key: item for key, item in {**target, **node}.items() if key != "$ref"}


def _alternatives(node: Any, root: dict[str, Any], depth: int = 0) -> Iterator[dict[str, Any]]:
    """A schema, and those that it combines."""
    if isinstance(node, dict) and depth < 20:
        yield (node := _resolved(node, root))
        for branch in (branch for key in _COMBINING for branch in node.get(key, ())):
            yield from _alternatives(branch, root, depth + 1)


def with_capitals_mended(value: Any, schema: dict[str, Any]) -> Any:
    """A model may change the capitals of an enum's value. Where only one value can be meant, this gives that one."""

    def mend(value: Any, schemas: list[Any]) -> Any:
        nodes = [node for one in schemas for node in _alternatives(one, schema)]
        if isinstance(value, list):
            return [mend(item, [_item_schema(node, place) for node in nodes]) for place, item in enumerate(value)]
        if isinstance(value, dict):
            return {
                key: mend(
                    item, [node.get("properties", {}).get(key, node.get("additionalProperties")) for node in nodes]
                )
                for key, item in value.items()
            }
        if not isinstance(value, str):
            return value
        allowed = [one for node in nodes for one in node.get("enum", [node.get("const")]) if isinstance(one, str)]
        alike = {one for one in allowed if one.casefold() == value.casefold()}
        is_free_text = any(node.get("type") == "string" and not {"enum", "const"} & node.keys() for node in nodes)
        return alike.pop() if len(alike) == 1 and not is_free_text else value

    return mend(value, [schema])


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
    flat = {key: item for key, item in root.items() if key not in _COMBINING} | {"type": "object"}
    if properties:
        flat["properties"] = {sent[key]: item for key, item in properties.items()}
    if "required" in root:
        flat["required"] = [sent.get(key, key) for key in root["required"]]
    if rule := {key: root[key] for key in _COMBINING if key in root}:
        flat["description"] = f"{root.get('description', '')} The arguments must also fit {json.dumps(rule)}".strip()
    return flat, originals
