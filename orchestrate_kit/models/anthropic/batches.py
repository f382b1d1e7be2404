"""The Message Batches API: submitting requests, and reading what became of them."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from orchestrate_kit.core.record import replace
from orchestrate_kit.models.anthropic.faults import Fault, Remedy, classify, from_error, status_of

if TYPE_CHECKING:
    from anthropic import AsyncAnthropic
    from anthropic.types import Message

MOST_REQUESTS = 10_000
MOST_BYTES = 200_000_000  # one more request, of at most 32 MB, then still fits the 256 MB that the API takes
NO_BATCHES = Fault(Remedy.PAUSE, "This client has no Message Batches API. Remove `batch: true`.")


async def submit(client: "AsyncAnthropic", requests: Mapping[int, Mapping[str, Any]]) -> str | Fault:
    """`requests` is by the number of each one's reservation. Returns the batch's id."""
    listed: Any = [{"custom_id": f"call-{number}", "params": params} for number, params in requests.items()]
    if not hasattr(client.messages, "batches"):
        return NO_BATCHES
    try:
        return (await client.messages.batches.create(requests=listed)).id
    except Exception as error:
        unsupported = _is_not_found(error) or "is not supported in" in str(error)  # as cloud clients put it
        return NO_BATCHES if unsupported else classify(error, started=False)


async def results(client: "AsyncAnthropic", batch: str) -> "dict[int, Message | Fault] | Fault | None":
    """None while it is still being processed. A batch that the API no longer has gives no results."""
    try:
        if (await client.messages.batches.retrieve(batch)).processing_status != "ended":
            return None
        lines = await client.messages.batches.results(batch)
        return {int(line.custom_id.removeprefix("call-")): _outcome(line.result) async for line in lines}
    except Exception as error:
        return {} if _is_not_found(error) else classify(error, started=False)


def _is_not_found(error: Exception) -> bool:
    return getattr(error, "status_code", None) == 404


def _outcome(result: Any) -> "Message | Fault":
    """Only a request that succeeded is billed."""
    if result.type == "succeeded":
        message: Message = result.message
        return message
    if result.type != "errored":
        return Fault(Remedy.REPEAT, f"its batch request was {result.type}")
    error = result.error.error
    code = (error.to_dict().get("details") or {}).get("error_code")
    fault = from_error(status_of(error.type), error.type, code, error.message)
    return replace(fault, remedy=Remedy.REPEAT) if fault.remedy is Remedy.COOL_DOWN else fault  # that was hours ago
