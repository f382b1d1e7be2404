"""A task that only holds others."""

from orchestrate_kit.core.task import Kind
from orchestrate_kit.engine.kinds.base import TaskKind


class Group(TaskKind):
    """It makes no attempt: the state machine opens it as soon as it may start. Its children are written in the plan."""

    kind = Kind.GROUP
