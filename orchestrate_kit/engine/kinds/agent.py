"""A task with `prompt`."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from orchestrate_kit.agent import worker
from orchestrate_kit.agent.control import control_tools
from orchestrate_kit.core import children
from orchestrate_kit.core.attempt import Failure, PermanentFailure
from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.spec import Decompose, Spec, is_frozen
from orchestrate_kit.core.task import Definition, Kind, Reason, digest
from orchestrate_kit.engine.inputs.inputs import Inputs
from orchestrate_kit.engine.inputs.scope import LazyInput
from orchestrate_kit.engine.kinds.base import TaskKind
from orchestrate_kit.engine.values.calling import UnvalidatedOutput, output_from
from orchestrate_kit.engine.work.context import AttemptContext
from orchestrate_kit.engine.work.job import Job, Work
from orchestrate_kit.models.calls import Refusal
from orchestrate_kit.readers.native import read_task


class Agent(TaskKind):
    kind = Kind.AGENT
    gives_text = is_paid = True
    default_timeout = 600.0

    def work_parts(self, inputs: Inputs) -> dict[str, str]:
        spec, context = inputs.spec, inputs.context
        work = {"prompt": digest(inputs.portable_prompt), "model": digest(inputs.models, spec.effort)}
        if spec.tools:
            work["tools"] = digest([tool for tool in spec.tools if not is_frozen(tool)])
        for function in map(context.names.function, spec.function_tools):
            work |= function.tool_fingerprint
        if inputs.plan_context:
            work["context"] = digest(inputs.plan_context)
        if inputs.goals:
            work["parent's prompt"] = digest([context.state.before_moving(goal) for _, goal in inputs.goals])
        return work

    def other_inputs(self, inputs: Inputs) -> dict[str, LazyInput]:
        return inputs.attached

    def start(self, job: Job) -> Work:
        brief, status, models = job.briefing.brief, job.task.status, job.inputs.models
        job.model = model = models[min(status.failures, len(models) - 1)]
        has_another_model = bool({*models[status.failures :]} - {model})
        caller, opened, spawner = job.caller(model), job.briefing.tools(job.workspace.folder), _Spawner(job)
        controls = control_tools(spawner.add if spawner.is_allowed else None)
        job.is_batched = job.spec.batch
        # A request that waits in a batch is found again, after a restart, by all that went into it.
        request_key = digest(job.key, (model, brief.feedback, brief.answers, status.requests)) if job.is_batched else ""

        async def work(attempt: AttemptContext) -> UnvalidatedOutput:
            calls = caller(attempt)
            calls.by_batch = partial(job.services.batching.exchange, attempt, request_key) if job.is_batched else None
            async with opened(attempt.transcript) as tools:
                try:
                    text = await worker.work(calls, job.spec, brief, [*tools, *controls])
                except Refusal as refusal:
                    raise refusal if has_another_model else PermanentFailure(refusal.detail) from None
            if job.spawns:
                return output_from(text, job.codec, job.spawns)
            if not text.strip():
                raise Failure("The final message was empty.", Reason.VALIDATION)
            return self.parse(job, text)

        return work

    def parse(self, job: Job, text: str) -> UnvalidatedOutput:
        return job.parsed(text, is_reply=True)

    def last_children(self, parent: Definition, siblings: list[str]) -> list[Definition]:
        return children.combiner(parent, siblings)


class _Spawner:
    """Vets each subtask that an agent asks for at once, so that the agent can mend it, and adds it to the job."""

    def __init__(self, job: Job) -> None:
        self._job, brief = job, job.briefing.brief
        self._goals = {_gist(goal) for goal in (brief.text, *(goal for _, goal in brief.goals))}
        root, depth = job.task, 0  # the agent whose `decompose` caps this one's spawning
        while root.definition.spawned and root.parent and root.parent.definition.kind is Kind.AGENT:
            root, depth = root.parent, depth + 1
        job.spawns_under = self._root = root
        self._caps = root.spec.decompose or Decompose(depth=0 if root.definition.template_id else 3)
        may_split = job.task.owner is job.task and not job.task.definition.subtasks
        self.is_allowed = may_split and depth < self._caps.depth and self._room() > 0

    def _room(self) -> int:
        made = sum(task.owner is task for task in self._root.subtree()) - 1
        return self._caps.tasks - made - self._job.services.pledged(self._root)

    def add(self, name: str, keys: Mapping[str, Any]) -> None:
        job = self._job
        if self._room() <= 0:
            raise PlanError(f"The limit of {self._caps.tasks} subtasks is reached. Spawn no more.")
        inherited = job.spec.pick(*(key for key in children.INHERITED if not (key == "model" and "complexity" in keys)))
        # A model's words are never a template: they must not be able to read the notebook.
        name, spec = read_task(name, {"prompt": "", **keys, "literal": True}, job.codec)
        spec = spec.over(Spec.model_construct(**inherited))
        if name in job.spawns:
            raise PlanError(f"The name `{name}` is taken: duplicate names are refused.")
        if _gist(spec.prompt or "") in self._goals:
            raise PlanError("That repeats your own task or one above it. Ask for a smaller part, or do the work.")
        job.services.vet(job.task, {**job.spawns, name: spec}, job.context)
        job.spawns[name] = spec


def _gist(prompt: str) -> str:
    return " ".join(prompt.casefold().split()).rstrip(".")
