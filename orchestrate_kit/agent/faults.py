"""Sorts the ways in which a call can fail by what we should do about them."""

from enum import Enum, auto

from orchestrate_kit.agent.connection import NO_CREDENTIALS
from orchestrate_kit.core.record import Record


class Remedy(Enum):
    COOL_DOWN = auto()  # the API as a whole is in trouble: every call waits
    REPEAT = auto()  # this call alone went wrong
    PAUSE = auto()  # only a person can help
    FAIL = auto()  # the request is at fault


class Fault(Record, frozen=True):
    remedy: Remedy
    message: str
    billed: bool = False  # it may have been
    retry_after: float | None = None
    unreachable: bool = False


ENDED_EARLY = Fault(Remedy.REPEAT, "the reply ended before it was complete", billed=True)

_SPEND_LIMITS = ("enforced_spend_limit_reached", "contract_spend_limit_reached")
_ADVICE = {
    401: "Check ANTHROPIC_API_KEY, or the credentials of the client that you passed.",
    402: "Add credit in the Anthropic Console.",
    403: "Check what this key is allowed to use.",
    404: "Check the model's id, under `models:` or `model:`, and the client's base URL.",
}


def classify(error: Exception, started: bool) -> Fault:
    """`started` says whether the API had begun to reply."""
    import anthropic
    import httpx2

    if isinstance(error, anthropic.APIStatusError):
        return _from_status(error.status_code, error)
    if started:
        return Fault(Remedy.REPEAT, f"the reply broke off ({error})", billed=True)
    if isinstance(error, anthropic.APIConnectionError):
        if isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.PoolTimeout):
            return Fault(Remedy.COOL_DOWN, f"{error.request.url.host} cannot be reached", unreachable=True)
        return Fault(Remedy.REPEAT, f"the connection was lost ({error.__cause__ or error})", billed=True)
    if isinstance(error, TypeError) and "authentication" in str(error):
        return Fault(Remedy.PAUSE, NO_CREDENTIALS)
    return Fault(Remedy.PAUSE, f"The client could not send the request: {type(error).__name__}: {error}")


def _from_status(status: int, error: Exception) -> Fault:
    import anthropic

    assert isinstance(error, anthropic.APIStatusError)
    said = str(error.api_message or error.message).rstrip(".")
    message = f"the API said: {said} ({error.type or status})"
    if status == 200:  # an error event inside a stream
        crowded = error.type in ("overloaded_error", "rate_limit_error")
        return Fault(Remedy.COOL_DOWN if crowded else Remedy.REPEAT, message, billed=True)
    if error.error_code in _SPEND_LIMITS or (status == 400 and "usage limits" in said):
        return Fault(Remedy.PAUSE, f"The API said: {said}. Raise the spend limit in the Anthropic Console.")
    if status == 400 and "credit balance" in said:
        status = 402
    if status == 400 and "retention" in said:
        return Fault(Remedy.PAUSE, f"The API said: {said}. Choose another model under `models:`.")
    if status in _ADVICE:
        return Fault(Remedy.PAUSE, f"The API said: {said}. {_ADVICE[status]}")
    if status in (429, 502, 503, 504, 529):
        return Fault(Remedy.COOL_DOWN, message, retry_after=_seconds(error.response.headers.get("retry-after")))
    return Fault(Remedy.REPEAT if status in (408, 409) or status >= 500 else Remedy.FAIL, message)


def _seconds(header: str | None) -> float | None:
    try:
        return max(0.0, float(header or ""))
    except ValueError:
        return None
