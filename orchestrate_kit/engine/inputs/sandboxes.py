"""Which sandbox a task's commands run in.

`Inputs.sandbox` is the one that the plan asks for, which confines every command. Without it, the commands that an
agent controls are still confined, unless the plan says `sandbox: false`.
"""

from orchestrate_kit.core.kinds import Kind
from orchestrate_kit.core.spec import Sandbox, Spec
from orchestrate_kit.core.tree import unlike_children, walk
from orchestrate_kit.engine.inputs.inputs import Inputs

_DEFAULT = Sandbox()
_WRITING_TOOLS = ("write", "edit", "shell")


def for_shell_tool(inputs: Inputs) -> Sandbox | None:
    """None if the task is not an agent with the `shell` tool, or if it has opted out."""
    has_shell = inputs.kind.has_tools and "shell" in inputs.spec.tools
    return inputs.sandbox or _default(inputs) if has_shell else None


def for_checks(inputs: Inputs) -> Sandbox | None:
    """A command check may run what an agent wrote: the task's own agent, or any in the group that it checks."""
    if not inputs.spec.check_commands:
        return None
    checked = [inputs.task] if inputs.kind.has_tools else []
    authors = walk([inputs.scope.owner], unlike_children) if inputs.kind is Kind.CHECK else checked
    return inputs.sandbox or (_default(inputs) if any(_can_write(task.spec) for task in authors) else None)


def is_needed(inputs: Inputs) -> bool:
    """Whether an attempt of the task would run any command in a sandbox."""
    return bool((inputs.kind.runs_in_sandbox and inputs.sandbox) or for_shell_tool(inputs) or for_checks(inputs))


def _can_write(spec: Spec) -> bool:
    return spec.work.has_tools and any(tool in _WRITING_TOOLS for tool in spec.tools)


def _default(inputs: Inputs) -> Sandbox | None:
    return None if False in inputs.sandboxes_written else _DEFAULT
