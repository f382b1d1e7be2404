"""A task's checks and its judge. Each raises Failure unless the value passes."""

from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Any

from orchestrate_kit.agent.judge import judge
from orchestrate_kit.agent.replies import SOURCES
from orchestrate_kit.core.attempt import Failure
from orchestrate_kit.core.key_types import Reference
from orchestrate_kit.core.record import replace
from orchestrate_kit.core.task import Reason
from orchestrate_kit.engine.inputs import sandboxes
from orchestrate_kit.engine.inputs.brief import media_of
from orchestrate_kit.engine.work.confinement import blame
from orchestrate_kit.engine.work.context import AttemptContext
from orchestrate_kit.engine.work.job import Job
from orchestrate_kit.models.calls import Caller
from orchestrate_kit.values.calls import apply_check
from orchestrate_kit.values.text import Images, as_text
from orchestrate_kit.workers.sandbox import Confinement
from orchestrate_kit.workers.shell import run_command
from orchestrate_kit.workers.threads import in_thread
from orchestrate_kit.workers.work_items import WorkItem

Validator = Callable[[AttemptContext, Any], Awaitable[None]]


def validators_for(job: Job) -> list[Validator]:
    """The judge comes last, since it is the only one that costs money."""
    checks = [_check(job, reference) for reference in job.spec.check]
    return [*checks, _judge(job)] if job.spec.success and job.inputs.success else checks


def _check(job: Job, reference: Reference) -> Validator:
    if isinstance(reference, dict) and "shell" in reference:
        confinement = job.confinement(sandboxes.for_checks(job.inputs))
        return partial(_by_command, job, job.inputs.scope.command(reference["shell"], is_check=True), confinement)
    function = job.context.names.function(reference)
    args, keywords, _ = job.arguments(function, lambda given: given.load(), is_check=True)

    async def check(attempt: AttemptContext, value: Any) -> None:
        checking = partial(apply_check, function.name, partial(function.recorded_call, value, *args, **keywords))
        if warning := await WorkItem(checking, folder=job.workspace.folder).run(attempt.transcript, attempt.clock):
            job.context.names.warnings[warning] = None

    return check


async def _by_command(
    job: Job, script: Callable[[Any], str], confinement: Confinement | None, attempt: AttemptContext, value: Any
) -> None:
    if confinement and not confinement.folder and (files := job.workspace.files):  # it may read what it is to check
        confinement = replace(
            confinement, readable=[*confinement.readable, *(Path(name).absolute() for name in files.hashes)]
        )
    try:
        await run_command(script(value), attempt.transcript, job.workspace.folder, confinement)
    except Failure as failure:
        if confinement and not job.inputs.sandbox and (warning := blame(failure.detail, confinement)):
            job.context.names.warnings[warning] = None
        raise Failure(f"The check failed with {failure.detail}", Reason.VALIDATION) from None


def _judge(job: Job) -> Validator:
    caller, brief = job.caller(job.context.state.model("judge"), Caller), job.briefing.brief

    async def ask(attempt: AttemptContext, value: Any) -> None:
        result = as_text(value, images=(images := Images())) + (job.sources and SOURCES + job.sources)
        files = await in_thread(job.workspace.texts)
        await judge(caller(attempt), brief.with_media(media_of(images)), result, files, job.spec.max_tokens)

    return ask
