"""Sorts the ways in which a call can fail by what we should do about them."""

import re

from orchestrate_kit.core.record import replace
from orchestrate_kit.models import transport
from orchestrate_kit.models.messages import Fault, Feature, Remedy

NO_CREDENTIALS = (
    "No Anthropic credentials were found. Set ANTHROPIC_API_KEY in the environment "
    "(in a notebook: `os.environ['ANTHROPIC_API_KEY'] = getpass.getpass()`)."
)
_KEY_ENV = "ANTHROPIC_API_KEY"
_STATUSES = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "overloaded_error": 529,
}
_ACCOUNT_ADVICE = {
    **dict.fromkeys(
        ("enforced_spend_limit_reached", "contract_spend_limit_reached"),
        "Raise the spend limit in the Anthropic Console.",
    ),
    "organization_on_hold": "See the Anthropic Console, or ask your organisation's administrator.",
    "inference_geo_required": "Set the workspace's default inference region in the Anthropic Console.",
}
_ADVICE = {
    401: "Check ANTHROPIC_API_KEY, or the credentials of the client that you passed.",
    402: "Add credit in the Anthropic Console.",
    403: "Check what this key is allowed to use.",
    404: "Check the model's id, under `models:` or `model:`, and the client's base URL.",
}


def classify(error: Exception, started: bool, key_env: str | None = None) -> Fault:
    """Turns an exception from the SDK into a Fault. `started` says whether the API had begun to reply."""
    import anthropic

    if isinstance(error, anthropic.APIStatusError):
        in_a_stream = error.status_code == 200
        status = status_of(error.type) if in_a_stream else error.status_code
        reason, wait = str(error.api_message or error.message), transport.retry_after(error.response)
        fault = from_error(status, error.type, error.error_code, reason, wait)
        return replace(fault, message=fault.message.replace(_KEY_ENV, key_env or _KEY_ENV), billed=in_a_stream)
    if started:
        return Fault(Remedy.REPEAT, f"the reply broke off ({error})", billed=True)
    if isinstance(error, anthropic.APIConnectionError):
        return transport.no_response(error)
    if isinstance(error, TypeError) and "authentication" in str(error):
        return Fault(Remedy.PAUSE, NO_CREDENTIALS)
    return Fault(Remedy.PAUSE, f"The client could not send the request: {type(error).__name__}: {error}")


def status_of(kind: str | None) -> int:
    """The HTTP status that goes with a type of error, for an error that came without one."""
    return _STATUSES.get(kind or "", 500)


def from_error(status: int, kind: str | None, code: str | None, reason: str, wait: float | None = None) -> Fault:
    """Turns an error of the API into a Fault, whether it came as a response, in a stream or as a batch's result."""
    reason = reason.rstrip(".")
    message = f"the API said: {reason} ({kind or status})"
    if status == 400 and "usage limits" in reason:
        code = "enforced_spend_limit_reached"
    if code in _ACCOUNT_ADVICE:
        return Fault(Remedy.PAUSE, f"The API said: {reason}. {_ACCOUNT_ADVICE[code]}")
    if status == 400 and "credit balance" in reason:
        status = 402
    if status == 400 and "retention" in reason:
        return Fault(Remedy.PAUSE, f"The API said: {reason}. Choose another model under `models:`.")
    if status == 400 and re.search(r"output_config\.format|grammar|schema is too", reason, re.IGNORECASE):
        return Fault(Remedy.ADAPT, message, lacks=Feature.SCHEMA)
    if status in _ADVICE:
        return Fault(Remedy.PAUSE, f"The API said: {reason}. {_ADVICE[status]}")
    return transport.by_status(status, message, wait)
