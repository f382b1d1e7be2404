"""Every kind of task. `docs/architecture.md` lists the steps that add one."""

from collections.abc import Mapping
from typing import Any

from orchestrate_kit.engine.kinds.agent import AgentKind
from orchestrate_kit.engine.kinds.check import CheckKind
from orchestrate_kit.engine.kinds.command import CommandKind
from orchestrate_kit.engine.kinds.fan_out import FanOutKind
from orchestrate_kit.engine.kinds.function import FunctionKind
from orchestrate_kit.engine.kinds.group import GroupKind
from orchestrate_kit.engine.kinds.loop import LoopKind
from orchestrate_kit.engine.kinds.reduce import LevelKind, ReduceKind
from orchestrate_kit.engine.state.context import RunContext
from orchestrate_kit.engine.state.plan_state import PlanState
from orchestrate_kit.workers.cluster import Cluster

KINDS = {
    one.kind: one
    for one in (
        AgentKind(),
        FunctionKind(),
        CommandKind(),
        GroupKind(),
        FanOutKind(),
        CheckKind(),
        LoopKind(),
        ReduceKind(),
        LevelKind(),
    )
}


def context_for(
    state: PlanState, namespace: Mapping[str, Any], client: Any = None, cluster: Cluster | None = None
) -> RunContext:
    return RunContext(state, namespace, KINDS, client, cluster)
