"""A job is all that an attempt needs, gathered beforehand so that the attempt never reads the state."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from msgspec import Struct

from orchestrate_kit.agent import worker
from orchestrate_kit.agent.control import control_tools
from orchestrate_kit.agent.judge import judge
from orchestrate_kit.agent.replies import SOURCES, without_sources
from orchestrate_kit.core.attempt import Failure, PermanentFailure
from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.record import replace
from orchestrate_kit.core.spec import Reference
from orchestrate_kit.core.task import Kind, Reason, Task, digest
from orchestrate_kit.engine.define.spawns import AgentSpawns
from orchestrate_kit.engine.inputs.briefing import Briefing, media_of
from orchestrate_kit.engine.inputs.inputs import Inputs
from orchestrate_kit.engine.inputs.scope import LazyInput
from orchestrate_kit.engine.state.folders import NOWHERE, WorkspaceSpec
from orchestrate_kit.engine.values.calling import (
    NOTHING,
    TaskHandle,
    UnvalidatedOutput,
    apply_check,
    output_from,
    perform,
)
from orchestrate_kit.engine.values.names import HANDLE, Function
from orchestrate_kit.engine.values.text import Images, as_text
from orchestrate_kit.engine.work.batching import Batching
from orchestrate_kit.engine.work.context import AttemptContext
from orchestrate_kit.engine.work.workspaces import Workspace
from orchestrate_kit.models.calls import Caller, Refusal
from orchestrate_kit.workers.cluster import Cluster
from orchestrate_kit.workers.functions import call
from orchestrate_kit.workers.remote import Parcel
from orchestrate_kit.workers.shell import run_command
from orchestrate_kit.workers.threads import in_thread
from orchestrate_kit.workers.work_items import WorkItem

AGENT_TIMEOUT = 600.0

Work = Callable[[AttemptContext], Awaitable[UnvalidatedOutput]]
Validator = Callable[[AttemptContext, Any], Awaitable[None]]


class Unavailable(PlanError):
    """Something outside the plan is missing. The task waits for it, and uses no retry."""


class Job(Struct):
    work: Work
    validators: list[Validator]  # cheapest first
    subject: Callable[[UnvalidatedOutput], Any]  # gives the value that is validated
    workspace: Workspace
    timeout: float | None
    model: str | None = None
    batched: bool = False
    cluster: Cluster | None = None  # that its work is sent to
    spawns: AgentSpawns | None = None
    consulted: dict[str, str] = {}


class JobBuilder:
    """Raises MissingName or Unavailable if the task has to wait, and PlanError if it cannot be run at all.

    With `stored`, the job only validates that draft.
    """

    def __init__(
        self,
        inputs: Inputs,
        number: int,
        pledged: Callable[[Task], int],
        batching: Batching,
        stored: UnvalidatedOutput | None,
    ) -> None:
        self._inputs, self._task, self._spec, self._context = inputs, inputs.task, inputs.spec, inputs.context
        self._number, self._pledged, self._batching, self._stored = number, pledged, batching, stored
        self._codec, state = self._context.names.codec, self._context.state
        self._output = self._context.output_type(self._spec.output) if self._spec.output else None
        self._briefing = Briefing(inputs)
        place = inputs.place
        if stored and stored.files and place != NOWHERE:  # it is checked where it was made
            place = WorkspaceSpec(state.path(stored.files.folder))
        self._workspace = Workspace(place, inputs.produces, self._task, state)
        # A shared workspace is rolled back after a failure, which is not safe while a worker may still be writing.
        self._cluster = self._context.cluster if place.private or not place.folder else None
        self._parcels: list[Parcel] = []
        self._sources = ""  # what a typed reply cites, which its value has no place for

    def build(self) -> Job:
        kind, codec, stored = self._inputs.kind, self._codec, self._stored
        job = Job(
            _nothing, self._validators(), lambda draft: codec.unpack(draft.value), self._workspace, self._spec.timeout
        )
        if kind is Kind.CHECK and self._task.parent:
            assembled = self._context.results.of(self._task.parent)
            job.subject = lambda _: self._output.from_value(assembled) if self._output else assembled
        elif stored:
            job.work = self._recheck(stored)
        elif kind is Kind.AGENT:
            self._add_agent(job)
        else:
            job.work, job.cluster = self._function() if kind is Kind.PYTHON else self._command(), self._cluster
        if kind is Kind.AGENT:
            job.timeout, job.consulted = job.timeout or AGENT_TIMEOUT, self._briefing.consulted
        return job

    def _recheck(self, stored: UnvalidatedOutput) -> Work:
        if (text := stored.text) is not None:
            return lambda _: in_thread(lambda: replace(self._parsed(text), files=stored.files))
        self._codec.unpack(stored.value)  # if its class is missing, the task waits
        return lambda _: asyncio.sleep(0, stored)

    def _add_agent(self, job: Job) -> None:
        inputs, spec, brief = self._inputs, self._spec, self._briefing.brief
        name = inputs.models[min(self._task.status.failures, len(inputs.models) - 1)]
        has_another_model = bool({*inputs.models[self._task.status.failures :]} - {name})
        caller = self._model(name)
        spawns = AgentSpawns(self._task, [brief.text, *(goal for _, goal in brief.goals)], self._context, self._pledged)
        controls, opened = (
            control_tools(spawns.add if spawns.allowed else None),
            self._briefing.tools(self._workspace.folder),
        )

        said = (name, brief.feedback, brief.answers, self._task.status.requests)
        request_key = digest(inputs.key, said) if spec.batch else ""

        async def work(flight: AttemptContext) -> UnvalidatedOutput:
            calls = caller(flight)
            calls.by_batch = partial(self._batching.exchange, flight, request_key) if spec.batch else None
            async with opened(flight.transcript) as tools:
                try:
                    text = await worker.work(calls, spec, brief, [*tools, *controls])
                except Refusal as refusal:
                    raise refusal if has_another_model else PermanentFailure(refusal.detail) from None
            if spawns.specs:
                return output_from(text, self._codec, spawns.specs)
            if not text.strip():
                raise Failure("The final message was empty.", Reason.VALIDATION)
            return self._parsed(text)

        job.work, job.model, job.spawns, job.batched = work, name, spawns, spec.batch

    def _model(self, name: str) -> Callable[[AttemptContext], Caller]:
        connection = self._context.connection
        try:
            pricing = self._context.pricing(name)
            connection.provider()
        except PlanError as error:
            raise Unavailable(str(error)) from None
        return partial(Caller, connection, pricing)

    def _parsed(self, text: str) -> UnvalidatedOutput:
        if not self._output:
            return output_from(text, self._codec)
        if self._inputs.kind is Kind.AGENT:
            value, self._sources = (
                self._output.from_reply(text),
                without_sources(text)[1] if self._output.schema else "",
            )
        else:
            value = self._output.from_reply(text) if text.lstrip().startswith("```") else self._output.from_text(text)
        return replace(output_from(value, self._codec), text=text.encode(errors="replace").decode())

    def _bound(
        self, function: Function, load: Callable[[LazyInput], Any], is_check: bool = False
    ) -> tuple[list[Any], dict[str, Any], TaskHandle | None]:
        inputs, task, handle = self._inputs, self._task, None
        values = {name: load(given) for name, given in inputs.arguments(function, is_check).items()}
        if inputs.takes_handle(function):
            results = {
                name: values[name] if name in values else load(given) for name, given in inputs.dependencies.items()
            }
            taken, feedback = None if is_check else task.definition.subtasks, "\n\n".join(self._briefing.feedback)
            folders = inputs.folders if function.may_use(HANDLE, "folders") else {}
            handle = TaskHandle(task.id, self._number, feedback, results, folders, self._codec, taken)
            values[HANDLE] = handle
        by_position = [one for one in function.fillable[is_check] if one.kind is one.POSITIONAL_ONLY]
        return [values.pop(one.name, one.default) for one in by_position], values, handle

    def _errand(self, work: Callable[[], Any] | str) -> Callable[[AttemptContext], Awaitable[Any]]:
        """The task's own work, which goes to the cluster if it has one."""
        item, cluster, parcels = (
            WorkItem(work, self._spec.timeout, self._workspace.folder),
            self._cluster,
            self._parcels,
        )
        if cluster is None:
            return lambda flight: item.run(flight.transcript, flight.clock)

        async def send(flight: AttemptContext) -> Any:
            with flight.clock.stopped():  # the worker keeps the time
                return await cluster.run(item, parcels, flight.transcript)

        return send

    def _load(self, given: LazyInput) -> Any:
        if self._cluster is None:
            return given.load()
        return self._cluster.pack(tuple(given.parts.items()), given.load, self._parcels)

    def _function(self) -> Work:
        assert self._spec.python
        function, codec, output = self._context.names.function(self._spec.python), self._codec, self._output
        code = self._load(LazyInput(function.fingerprint, lambda: function.call))
        run = self._errand(partial(perform, code, *self._bound(function, self._load), codec))

        def typed(draft: UnvalidatedOutput) -> UnvalidatedOutput:
            value = call(partial(codec.unpack, draft.value))  # proves that it can be read back
            return output_from(output.from_value(value), codec) if output and not draft.spawns else draft

        async def work(flight: AttemptContext) -> UnvalidatedOutput:
            draft: UnvalidatedOutput = await run(flight)
            return await in_thread(partial(typed, draft)) if output or draft.value.codec == "pickle" else draft

        return work

    def _command(self) -> Work:
        run = self._errand(self._inputs.scope.command(self._spec.shell or "")(""))

        async def work(flight: AttemptContext) -> UnvalidatedOutput:
            return self._parsed(await run(flight))

        return work

    def _validators(self) -> list[Validator]:
        validators = list(map(self._check, self._spec.check))
        if self._spec.success and self._inputs.success:
            caller, brief = self._model("judge"), self._briefing.brief

            async def ask_judge(flight: AttemptContext, value: Any) -> None:
                result = as_text(value, images=(images := Images())) + (self._sources and SOURCES + self._sources)
                shown = brief.with_media(media_of(images))
                files = await in_thread(self._workspace.texts)
                await judge(caller(flight), shown, result, files, self._spec.max_tokens)

            validators.append(ask_judge)
        return validators

    def _check(self, reference: Reference) -> Validator:
        if isinstance(reference, dict) and "shell" in reference:
            return partial(self._check_by_command, self._inputs.scope.command(reference["shell"], is_check=True))
        function = self._context.names.function(reference)
        args, keywords, _ = self._bound(function, lambda given: given.load(), is_check=True)

        async def check(flight: AttemptContext, value: Any) -> None:
            checking = partial(apply_check, function.name, partial(function.call, value, *args, **keywords))
            if warning := await WorkItem(checking, folder=self._workspace.folder).run(flight.transcript, flight.clock):
                self._context.names.warnings[warning] = None

        return check

    async def _check_by_command(self, script: Callable[[Any], str], flight: AttemptContext, value: Any) -> None:
        try:
            await run_command(script(value), flight.transcript, self._workspace.folder)
        except Failure as failure:
            raise Failure(f"The check failed with {failure.detail}", Reason.VALIDATION) from None


async def _nothing(_: AttemptContext) -> UnvalidatedOutput:
    return NOTHING
