"""The SDK's way of making a tool's schema from a function's hints and docstring."""

import inspect
from collections.abc import Callable
from typing import Any

from orchestrate_kit.models.messages import ToolSpec


def tool_from(function: Callable[..., Any], name: str) -> tuple[ToolSpec, Callable[[dict[str, Any]], Any]]:
    """What a model is told of the function, and a way to call it that first validates the model's arguments."""
    import anthropic

    wrap: Any = anthropic.beta_async_tool if inspect.iscoroutinefunction(function) else anthropic.beta_tool
    tool = wrap(function, name=name)
    return ToolSpec(tool.name, tool.description or tool.name, dict(tool.input_schema)), tool.call
