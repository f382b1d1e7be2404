"""A task with `python`."""

from collections.abc import Sequence
from functools import partial

from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.engine.inputs import fingerprints
from orchestrate_kit.engine.inputs.inputs import Inputs
from orchestrate_kit.engine.inputs.scope import LazyInput
from orchestrate_kit.engine.kinds.base import TaskKind
from orchestrate_kit.engine.work.context import AttemptContext
from orchestrate_kit.engine.work.job import Job, Work
from orchestrate_kit.models.clients import is_sdk_client
from orchestrate_kit.values.calls import UnvalidatedOutput, output_from, perform
from orchestrate_kit.values.names import HANDLE, Function
from orchestrate_kit.workers.functions import call
from orchestrate_kit.workers.threads import in_thread


class FunctionKind(TaskKind):
    def work_parts(self, inputs: Inputs) -> dict[str, str]:
        return fingerprints.of_call(inputs, inputs.context.names.function(inputs.spec.python or ""))

    def takes_by_name(self, inputs: Inputs, names: Sequence[str]) -> bool:
        function = inputs.context.names.function(inputs.spec.python or "")
        return inputs.takes_handle(function) or not function.parameters.keys().isdisjoint(names)

    def start(self, job: Job) -> Work:
        function, codec, output = job.context.names.function(job.spec.python or ""), job.codec, job.output_type
        code = job.for_the_worker(LazyInput(function.fingerprint, lambda: function.recorded_call))
        by_position, by_name, handle = job.arguments(function, job.for_the_worker)
        if job.spec.calls:
            _refuse_own_client(function, job, [*by_position, *by_name.values()])
        # If it hands `task` on, we cannot tell how it finds its endpoint. A process of its own offers both ways.
        uses_endpoint = handle and not {"client", "url"}.isdisjoint(function.uses(HANDLE) or ())
        run = job.runner(partial(perform, code, by_position, by_name, handle, codec), handle, bool(uses_endpoint))
        chunks, name = job.services.chunks, str(job.spec.python)

        def typed(made: UnvalidatedOutput) -> UnvalidatedOutput:
            value = call(partial(codec.unpack, made.value))  # proves that it can be read back
            return output_from(output.from_value(value), codec) if output and not made.spawns else made

        async def work(attempt: AttemptContext) -> UnvalidatedOutput:
            made: UnvalidatedOutput = await run(attempt)
            chunks.note_time(name, made.seconds)
            return await in_thread(partial(typed, made)) if output or made.value.codec == "pickle" else made

        return work

    def may_have_effects(self, output: UnvalidatedOutput) -> bool:
        """A function that returns nothing can only have been called for its effects."""
        return output.is_none and not output.spawns


def _refuse_own_client(function: Function, job: Job, arguments: list[object]) -> None:
    """Whoever writes `calls` expects the budget to hold, and a client from the notebook would pass it by."""
    variables = (found.scope.get(found.name) for found, _ in job.context.names.globals_of(function.call))
    if any(map(is_sdk_client, [*variables, *arguments])):
        raise PlanError(
            f"`{function.name}` uses an SDK client that was made outside it, whose calls would not be counted or "
            "recorded. Give it a parameter `task`, and use `task.client()`."
        )
