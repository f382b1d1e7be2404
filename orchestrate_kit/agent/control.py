"""The four tools with which an agent steers its own task."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from orchestrate_kit.agent import prompts
from orchestrate_kit.agent.tools import Tool
from orchestrate_kit.core.attempt import Ending, Stop
from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.task import Reason

Spawn = Callable[[str, Mapping[str, Any]], None]  # raises PlanError to refuse

_TEXT = {"type": "string"}
_ENDINGS = {
    "need_context": ("request", Ending.NEEDS_CONTEXT, Reason.CONTEXT),
    "ask_user": ("question", Ending.BLOCKED, Reason.QUESTION),
    "report_blocked": ("reason", Ending.BLOCKED, Reason.AGENT),
}
_SPAWN_KEYS = {
    "name": {**_TEXT, "description": "Short and unique, such as `methods`"},
    "prompt": {**_TEXT, "description": "Complete instructions for this part"},
    "needs": {"type": "array", "items": _TEXT, "description": "Earlier subtasks whose results it needs"},
    "complexity": {"enum": ["low", "medium", "high"]},
    "success": {**_TEXT, "description": "A criterion that its result must meet"},
}


def control_tools(spawn: Spawn | None, has_rounds: bool, must_spawn: bool) -> list[Tool]:
    """The tools that end an attempt, and `spawn_subtask` if `spawn` is given. With `must_spawn` it is not optional."""
    tools = [_ending_tool(name, *ending) for name, ending in _ENDINGS.items()]
    return [replace(_spawn_tool(spawn, has_rounds), is_optional=not must_spawn), *tools] if spawn else tools


def _tool(name: str, keys: dict[str, Any], required: list[str], run: Callable[[dict[str, Any]], str]) -> Tool:
    async def checked(arguments: dict[str, Any]) -> str:
        if unknown := arguments.keys() - keys.keys():
            raise PlanError(f"Unknown argument `{min(unknown)}`. The arguments are: {', '.join(keys)}.")
        for key in required:
            if not isinstance(arguments.get(key), str) or not arguments[key].strip():
                raise PlanError(f"`{key}` is required, as text.")
        return run(arguments)

    schema = {"type": "object", "properties": keys, "required": required}
    return Tool(name, prompts.TOOLS[name], schema, checked, steers=True, is_optional=True)


def _ending_tool(name: str, key: str, ending: Ending, reason: Reason) -> Tool:
    def end(arguments: dict[str, Any]) -> str:
        raise Stop(ending, reason, arguments[key])

    return _tool(name, {key: _TEXT}, [key], end)


def _spawn_tool(spawn: Spawn, has_rounds: bool) -> Tool:
    def add(arguments: dict[str, Any]) -> str:
        spawn(arguments["name"], {key: value for key, value in arguments.items() if key != "name"})
        return prompts.SPAWNED.format(name=arguments["name"])

    tool = _tool("spawn_subtask", _SPAWN_KEYS, ["name", "prompt"], add)
    return replace(tool, description=prompts.TOOLS["spawn_and_review"]) if has_rounds else tool
