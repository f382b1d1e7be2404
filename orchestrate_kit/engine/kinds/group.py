"""A task that only holds others."""

from orchestrate_kit.core.kinds import Kind
from orchestrate_kit.engine.kinds.base import Holder


class GroupKind(Holder):
    """Its children are written in the plan. Unless it has a `when`, the state machine opens it, with no attempt."""

    kind = Kind.GROUP
