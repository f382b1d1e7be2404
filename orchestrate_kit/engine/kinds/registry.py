"""Every kind of task. `docs/architecture.md` lists the steps that add one."""

from collections.abc import Mapping
from typing import Any

from orchestrate_kit.engine.kinds.agent import Agent
from orchestrate_kit.engine.kinds.check import Check
from orchestrate_kit.engine.kinds.command import Command
from orchestrate_kit.engine.kinds.fan_out import FanOut
from orchestrate_kit.engine.kinds.function import Function
from orchestrate_kit.engine.kinds.group import Group
from orchestrate_kit.engine.kinds.loop import Loop
from orchestrate_kit.engine.kinds.reduce import Level, Reduce
from orchestrate_kit.engine.state.context import RunContext
from orchestrate_kit.engine.state.plan_state import PlanState
from orchestrate_kit.workers.cluster import Cluster

KINDS = {
    one.kind: one for one in (Agent(), Function(), Command(), Group(), FanOut(), Check(), Loop(), Reduce(), Level())
}


def context_for(
    state: PlanState, namespace: Mapping[str, Any], client: Any = None, cluster: Cluster | None = None
) -> RunContext:
    return RunContext(state, namespace, KINDS, client, cluster)
