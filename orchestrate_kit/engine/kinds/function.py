"""A task with `python`."""

from collections.abc import Sequence
from functools import partial

from orchestrate_kit.engine.inputs import fingerprints
from orchestrate_kit.engine.inputs.inputs import Inputs
from orchestrate_kit.engine.inputs.scope import LazyInput
from orchestrate_kit.engine.kinds.base import TaskKind
from orchestrate_kit.engine.work.context import AttemptContext
from orchestrate_kit.engine.work.job import Job, Work
from orchestrate_kit.values.calls import UnvalidatedOutput, output_from, perform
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
        run = job.runner(partial(perform, code, *job.arguments(function, job.for_the_worker), codec))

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
