"""Python functions as tools: the schema comes from their hints and docstring."""

import inspect
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from orchestrate_kit.agent.tools import Tool
from orchestrate_kit.core.attempt import Failure, Transcript
from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.wording import shorten
from orchestrate_kit.models.anthropic.functions import tool_from
from orchestrate_kit.models.messages import Content, ToolSpec
from orchestrate_kit.workers.functions import call, run_in_thread

Described = tuple[ToolSpec, Callable[[dict[str, Any]], Any]]  # what a model is told, and how its call is made


def described(function: Callable[..., Any], name: str) -> Described:
    """Works out a tool's schema from a function. Raises PlanError if the function cannot be a tool."""
    with suppress(TypeError, ValueError):
        for param in inspect.signature(function).parameters.values():
            if param.kind in (param.VAR_POSITIONAL, param.POSITIONAL_ONLY):
                raise PlanError(
                    f"`{name}` cannot be a tool, since a model gives every argument by name and `{param}` takes none. "
                    "Make it an ordinary parameter, such as `numbers: list[float]`."
                )
    try:
        return tool_from(function, re.sub(r"[^\w-]", "_", name.rpartition(":")[2], flags=re.ASCII)[:64])
    except Exception as error:
        raise PlanError(
            f"`{name}` cannot be a tool. Its parameters need hints that JSON can express ({shorten(str(error), 120)})."
        ) from None


def function_tool(
    described: Described, present: Callable[[Any], Content], transcript: Transcript, concurrent: bool = True
) -> Tool:
    """Makes a tool that runs a function in a thread. An exception goes back to the model as a tool error."""
    spec, validated = described

    async def run(arguments: dict[str, Any]) -> Content:
        try:
            return await run_in_thread(lambda: present(call(partial(validated, arguments))), transcript)
        except Failure as failure:
            raise PlanError(failure.detail.partition("\n  ")[0]) from None

    return Tool(spec.name, spec.description, spec.schema, run, concurrent)
