"""JSON between us and a model: the schemas that the API can enforce, and reading a reply."""

import re
from collections.abc import Iterator
from typing import Any

MAX_OPTIONAL = 24
MAX_UNIONS = 16


def output_format(schema: dict[str, Any] | None) -> dict[str, Any] | None:
    """The API's structured-output setting, or None if it cannot express this schema.

    Then the prompt alone describes the output. Either way we validate the reply ourselves.
    """
    import anthropic

    if not schema or not _expressible(schema):
        return None
    try:
        return {"type": "json_schema", "schema": anthropic.transform_schema(schema)}
    except (ValueError, TypeError, AssertionError):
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


def unfenced(text: str) -> str:
    """JSON, without the Markdown fence that a model may have put around it."""
    fenced = re.fullmatch(r"\s*```\w*\s*\n(.*)```\s*", text, re.DOTALL)
    return fenced[1] if fenced else text
