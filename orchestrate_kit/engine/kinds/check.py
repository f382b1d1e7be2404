"""The `(check)` task, which holds its parent's assembled result to its parent's checks."""

import asyncio

from orchestrate_kit.engine.kinds.base import TaskKind
from orchestrate_kit.engine.work.job import Job, Work
from orchestrate_kit.values.calls import NOTHING


class CheckKind(TaskKind):
    def start(self, job: Job) -> Work:
        assert job.task.parent
        assembled, output = job.context.results.of(job.task.parent), job.output_type
        job.subject = lambda _: output.from_value(assembled) if output else assembled
        job.validates_others = True
        return lambda _: asyncio.sleep(0, NOTHING)
