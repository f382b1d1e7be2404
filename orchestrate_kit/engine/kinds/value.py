"""A task with `value`: an expression that is given a name, such as a random draw that several steps use."""

from collections.abc import Iterator
from typing import Any

from orchestrate_kit.core.attempt import Failure
from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.spec import Spec
from orchestrate_kit.core.task import Definition, Fingerprint, Output
from orchestrate_kit.engine.inputs.inputs import Inputs
from orchestrate_kit.engine.inputs.rows import evaluated
from orchestrate_kit.engine.kinds.base import Sources, TaskKind
from orchestrate_kit.engine.work.context import AttemptContext
from orchestrate_kit.engine.work.job import Job, Work
from orchestrate_kit.store.records import OutputRecord
from orchestrate_kit.values.calls import UnvalidatedOutput, output_from


class ValueKind(TaskKind):
    """It takes no work, so a preview knows its result. Only one that has checks needs an attempt."""

    def dependencies(self, definition: Definition, defaults: Spec | None) -> Sources:
        return Sources(expressions=definition.spec.expressions("value"))

    def work_parts(self, inputs: Inputs) -> dict[str, str]:
        return inputs.context.names.fingerprint("value", _value_of(inputs), inputs.task.definition.shared_id)

    def output_at_once(self, inputs: Inputs, fingerprint: Fingerprint, key: str) -> Output | None:
        state = inputs.context.state
        if inputs.spec.validates:
            return None
        if stored := state.reuse.newest(key):
            return state.output(stored)
        try:
            made = output_from(_value_of(inputs), inputs.context.names.codec)
        except Failure as failure:
            raise PlanError(failure.detail) from None
        record = OutputRecord(key, made.value.codec, made.digest, made.preview, fingerprint=fingerprint)
        return state.add_output(inputs.task.id, record, made.value)

    def start(self, job: Job) -> Work:
        value = _value_of(job.inputs)

        async def work(attempt: AttemptContext) -> UnvalidatedOutput:
            return output_from(job.output_type.from_value(value) if job.output_type else value, job.codec)

        return work


def _value_of(inputs: Inputs) -> Any:
    reads, codec = inputs.task.definition.reads, inputs.context.names.codec
    value = evaluated(inputs.spec.value, inputs.scope.lookup("value"), reads, codec)
    return list(value) if isinstance(value, Iterator) else value
