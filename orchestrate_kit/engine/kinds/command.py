"""A task with `shell`."""

from orchestrate_kit.core.task import digest
from orchestrate_kit.engine.inputs import fingerprints
from orchestrate_kit.engine.inputs.inputs import Inputs
from orchestrate_kit.engine.kinds.base import TaskKind
from orchestrate_kit.engine.work.context import AttemptContext
from orchestrate_kit.engine.work.job import Job, Work
from orchestrate_kit.values.calls import UnvalidatedOutput


class CommandKind(TaskKind):
    def work_parts(self, inputs: Inputs) -> dict[str, str]:
        command = inputs.scope.pieces(inputs.spec.shell or "", missing="", portable=True)
        return {"command": digest(command), **fingerprints.sandbox_part(inputs.sandbox)}

    def start(self, job: Job) -> Work:
        run = job.runner(job.inputs.scope.command(job.spec.shell or "")(""))

        async def work(attempt: AttemptContext) -> UnvalidatedOutput:
            return self.parse(job, await run(attempt))

        return work

    def may_have_effects(self, output: UnvalidatedOutput) -> bool:
        return True
