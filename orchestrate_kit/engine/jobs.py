"""A job is all that an attempt needs, gathered beforehand so that the attempt never reads the state."""

from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

from orchestrate_kit.agent import worker
from orchestrate_kit.agent.calls import Caller
from orchestrate_kit.agent.control import control_tools
from orchestrate_kit.agent.judge import judge
from orchestrate_kit.agent.prompts import Brief
from orchestrate_kit.core.attempt import Failure
from orchestrate_kit.core.errors import PlanError, shorten
from orchestrate_kit.core.task import Kind, Reason, Task
from orchestrate_kit.engine.calling import NOTHING, Draft, TaskHandle, draft_of, perform
from orchestrate_kit.engine.flight import Flight
from orchestrate_kit.engine.inputs import Inputs
from orchestrate_kit.engine.linking import HANDLE, fillable
from orchestrate_kit.engine.lookup import look_up
from orchestrate_kit.engine.names import Function
from orchestrate_kit.engine.spawns import AgentSpawns
from orchestrate_kit.engine.text import as_text
from orchestrate_kit.store.records import Decisions
from orchestrate_kit.workers.child import run_in_child
from orchestrate_kit.workers.functions import call, run_in_thread
from orchestrate_kit.workers.shell import run_command
from orchestrate_kit.workers.threads import in_thread

AGENT_TIMEOUT = 600.0

Work = Callable[[Flight], Awaitable[Draft]]
Validator = Callable[[Flight, Any], Awaitable[None]]


class Unavailable(PlanError):
    """Something outside the plan is missing. The task waits for it, and uses no retry."""


@dataclass
class Job:
    work: Work
    validators: list[Validator]  # cheapest first
    subject: Callable[[Draft], Any]  # gives the value that is validated
    timeout: float | None
    model: str | None = None
    spawns: AgentSpawns | None = None
    consulted: dict[str, str] = field(default_factory=dict)


class JobBuilder:
    """Raises MissingName or Unavailable if the task has to wait, and PlanError if it cannot be run at all."""

    def __init__(self, inputs: Inputs, number: int, pledged: Callable[[Task], int]) -> None:
        self._inputs, self._task, self._spec, self._bench = inputs, inputs.task, inputs.spec, inputs.bench
        self._codec = inputs.bench.names.codec
        self._number = number
        self._pledged = pledged
        self._consulted: dict[str, str] = {}
        self._output = self._bench.output_type(self._spec.output) if self._spec.output else None

    def build(self, stored: Draft | None = None) -> Job:
        """With `stored`, the job only validates that draft."""
        kind, codec = self._inputs.kind, self._codec
        timeout = self._spec.timeout or (AGENT_TIMEOUT if kind is Kind.AGENT else None)
        job = Job(_giving(stored or NOTHING), self._validators(), lambda draft: codec.unpack(draft.value), timeout)
        if kind is Kind.CHECK and self._task.parent:
            assembled = self._bench.results.of(self._task.parent)
            job.subject = lambda _: self._output.from_value(assembled) if self._output else assembled
        elif stored and stored.text is not None:
            parse = partial(self._parsed, stored.text)
            job.work = lambda _: in_thread(parse)
        elif stored:
            codec.unpack(stored.value)  # if its class is missing, the task waits
        elif kind is Kind.AGENT:
            self._add_agent(job)
        else:
            job.work = self._function() if kind is Kind.PYTHON else self._command()
        job.consulted = self._consulted
        return job

    def _add_agent(self, job: Job) -> None:
        inputs, spec, codec = self._inputs, self._spec, self._codec
        name = inputs.models[min(self._task.status.failures, len(inputs.models) - 1)]
        caller, tariff = self._model(name)
        model, brief = worker.Model(tariff, spec.max_tokens, spec.effort), self._brief
        spawns = AgentSpawns(
            self._task, [inputs.prompt, *(goal for _, goal in inputs.goals)], self._bench, self._pledged
        )
        tools = control_tools(spawns.add if spawns.allowed else None)

        async def work(flight: Flight) -> Draft:
            text = await worker.work(caller(flight), model, brief, tools)
            if spawns.specs:
                return draft_of(text, codec, spawns.specs)
            if not text.strip():
                raise Failure("The final message was empty.", Reason.VALIDATION)
            return self._parsed(text)

        job.work, job.model, job.spawns = work, name, spawns

    def _model(self, name: str) -> tuple[Callable[[Flight], Caller], Any]:
        connection = self._bench.connection
        try:
            tariff = self._bench.tariff(name)
            connection.client()
        except PlanError as error:
            raise Unavailable(str(error)) from None
        return lambda flight: Caller(connection, flight, flight.transcript), tariff

    def _parsed(self, text: str) -> Draft:
        if not self._output:
            return draft_of(text, self._codec)
        return replace(draft_of(self._output.from_text(text), self._codec), text=text.encode(errors="replace").decode())

    @cached_property
    def _decisions(self) -> list[Decisions]:
        """What a person said about it and its ancestors, outermost first."""
        return [self._bench.state.decisions(task.definition) for task in (self._task, *self._task.ancestors())][::-1]

    @cached_property
    def _feedback(self) -> list[str]:
        rejections = (note for said in self._decisions for note in said.rejections)
        notes = [f"The researcher rejected an earlier result: {note}" for note in rejections]
        return [*notes, *self._task.status.feedback]

    @cached_property
    def _brief(self) -> Brief:
        inputs, task, spec = self._inputs, self._task, self._spec
        if inputs.kind is not Kind.AGENT:
            text = spec.shell or inputs.prompt or f"Produce the result of `{task.id}`."
            return Brief(task.id, text, inputs.context, success=inputs.success)
        lookups = []
        for request in task.status.requests:
            found = look_up(request, task, self._bench)
            lookups.append((request, found.text))
            self._consulted |= found.consulted
        values = ((name, given.load()) for name, given in inputs.attached.items())
        return Brief(
            task.id,
            inputs.prompt,
            inputs.context,
            inputs.goals,
            [(name, text) for name, value in values if value is not None and (text := as_text(value))],
            combining=task.definition.closing,
            schema=self._output.schema if self._output else None,
            success=inputs.success,
            lookups=lookups,
            answers=[answer for said in self._decisions for answer in said.answers],
            feedback=self._feedback,
        )

    def _bound(
        self, function: Function, *, is_check: bool = False
    ) -> tuple[list[Any], dict[str, Any], TaskHandle | None]:
        inputs, handle = self._inputs, None
        values = {name: given.load() for name, given in inputs.arguments(function, is_check=is_check).items()}
        if inputs.takes_handle(function):
            results = {
                name: values[name] if name in values else given.load() for name, given in inputs.dependencies.items()
            }
            taken = None if is_check else self._task.definition.subtasks
            handle = TaskHandle(self._task.id, self._number, "\n\n".join(self._feedback), results, self._codec, taken)
            values[HANDLE] = handle
        by_position = (one for one in fillable(function, is_check) if one.kind is one.POSITIONAL_ONLY)
        return [values.pop(one.name, one.default) for one in by_position], values, handle

    def _function(self) -> Work:
        assert self._spec.python
        function, codec, output = self._bench.names.function(self._spec.python), self._codec, self._output
        args, keywords, handle = self._bound(function)
        invoke = partial(perform, partial(function.call, *args, **keywords), handle, codec)
        stoppable = self._spec.timeout is not None

        def typed(draft: Draft) -> Draft:
            value = call(partial(codec.unpack, draft.value))  # proves that it can be read back
            return draft_of(output.from_value(value), codec) if output and not draft.spawns else draft

        async def work(flight: Flight) -> Draft:
            if stoppable:
                with ExitStack() as starting:
                    starting.enter_context(flight.clock.stopped())
                    draft = await run_in_child(invoke, flight.transcript, starting.close)
            else:
                draft = await run_in_thread(invoke, flight.transcript)
            return await in_thread(partial(typed, draft)) if output or draft.value.codec == "pickle" else draft

        return work

    def _command(self) -> Work:
        script = self._inputs.command

        async def work(flight: Flight) -> Draft:
            text = await run_command(script, flight.transcript)
            return self._parsed(text)

        return work

    def _validators(self) -> list[Validator]:
        validators = [self._check(self._bench.names.function(reference)) for reference in self._spec.check]
        if self._inputs.success:
            (caller, tariff), brief = self._model("judge"), self._brief
            validators.append(lambda flight, value: judge(caller(flight), tariff, brief, as_text(value)))
        return validators

    def _check(self, function: Function) -> Validator:
        args, keywords, _ = self._bound(function, is_check=True)

        def check(value: Any) -> None:
            verdict = call(partial(function.call, value, *args, **keywords), Reason.VALIDATION)
            if type(verdict) in (str, int):
                self._bench.names.warnings[
                    f"The check `{function.name}` returned {shorten(repr(verdict), 40)}, which is a pass. "
                    "A check fails by returning False or by raising."
                ] = None
            # numpy's False is not Python's.
            if verdict is False or (getattr(verdict, "dtype", None) == "bool" and not verdict.all(axis=None)):
                raise Failure(f"The check `{function.name}` returned False.", Reason.VALIDATION)

        return lambda flight, value: run_in_thread(partial(check, value), flight.transcript)


def _giving(draft: Draft) -> Work:
    async def work(_: Flight) -> Draft:
        return draft

    return work
