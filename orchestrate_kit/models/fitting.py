"""Fits a request to a model's context window, and to what its server has refused, or says why that cannot be done."""

from orchestrate_kit.core.attempt import Failure, Outcome, PermanentFailure, StopRun
from orchestrate_kit.core.record import replace
from orchestrate_kit.models.confidence import ALTERNATIVES
from orchestrate_kit.models.limits import Limits
from orchestrate_kit.models.messages import Fault, Feature, Request, Window
from orchestrate_kit.models.sizes import GIVE_IT_LESS, RAISE_THE_WINDOW, Size, fewest_tokens

SHORTEST_REPLY = 16  # tokens


class Refusal(Failure):
    """The model declined or cannot do it. It would be the same again, so only another model is worth trying."""


class SchemaRefused(PermanentFailure):
    """The server cannot enforce the schema of a request that has to have it."""


def require_room_in_listed(request: Request, size: Size, window: int) -> None:
    """For a hosted model, whose window is far larger than a reply and cannot be raised."""
    if size.likely > window:
        too_long = f"Its inputs are about {size.likely:,} tokens, and `{request.model}` takes {window:,}."
        raise Refusal(f"{too_long} Nothing was cut. Give it less: {GIVE_IT_LESS}")


def within(request: Request, size: Size, window: Window) -> Request:
    """Lowers `max_tokens` to what the prompt leaves. If that was guessed too high, the server will say so."""
    if (fewest := size.likely if size.is_counted else fewest_tokens(request)) > window.tokens:
        too_long = f"Its inputs are over {fewest:,} tokens, and `{request.model}` takes {window.tokens:,}."
        raise Refusal(f"{too_long} Nothing was cut. {RAISE_THE_WINDOW}")
    return replace(request, max_tokens=min(request.max_tokens, max(window.tokens - size.likely, window.tokens // 8)))


def adapted(request: Request, fault: Fault, limits: Limits, size: Size) -> Request:
    """The request to send after a refusal. Raises Stop if the task cannot do without what was refused."""
    limits.learn(fault, request)
    changed = limits.applied_to(request)
    if fault.lacks is Feature.LOG_PROBABILITIES and request.choices:
        raise no_probabilities(request, fault.message)
    if fault.lacks is Feature.TOOLS and request.has_own_tools:
        raise Refusal(f"The task has tools, and `{request.model}` cannot call any on this server: {fault.message}.")
    if fault.lacks is Feature.SCHEMA and changed.schema:
        cause = "`confidence` needs that" if request.choices else "a `bare` prompt cannot describe it"
        raise SchemaRefused(f"Its `output` cannot be enforced, and {cause}: {fault.message}.")
    if fault.window:
        room = fault.window - (fault.prompt_tokens or size.likely)
        room = room if fault.prompt_tokens or 0 < room < request.max_tokens else request.max_tokens // 2
        changed = replace(changed, max_tokens=min(changed.max_tokens, room))
    if changed != request and changed.max_tokens >= min(SHORTEST_REPLY, request.max_tokens):
        return changed
    if fault.lacks or fault.longest_reply:
        raise Failure(f"The request was refused: {fault.message}")
    raise Refusal(f"Its inputs do not fit the window of `{request.model}`: {fault.message}. {RAISE_THE_WINDOW}")


def no_probabilities(request: Request, sign: str) -> StopRun:
    """It stops the run, since every other row would be paid for and have no confidence either."""
    why = f"`confidence` needs log probabilities, and `{request.model}` gives none on this server ({sign})."
    return StopRun(Outcome.PAUSED, f"{why} Use another model, or remove that key. {ALTERNATIVES}")


def cut_by_server(request: Request, read: int) -> str:
    return f"The server cut the prompt, and `{request.model}` read only {read:,} tokens of it. {RAISE_THE_WINDOW}"
