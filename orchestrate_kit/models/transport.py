"""The faults that are the same for any API that is reached over HTTP."""

from typing import Any

from orchestrate_kit.models.messages import Fault, Remedy


def no_response(error: Any) -> Fault:
    """Turns either SDK's `APIConnectionError` into a Fault. A request that never left cannot have been billed."""
    import httpx2

    if isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.PoolTimeout):
        return Fault(Remedy.COOL_DOWN, f"{error.request.url.host} cannot be reached", unreachable=True)
    return Fault(Remedy.REPEAT, f"the connection was lost ({error.__cause__ or error})", billed=True)


def by_status(status: int, message: str, wait: float | None) -> Fault:
    if status in (429, 502, 503, 504, 529):
        return Fault(Remedy.COOL_DOWN, message, retry_after=wait, is_rate_limit=status == 429)
    return Fault(Remedy.REPEAT if status in (408, 409) or status >= 500 else Remedy.FAIL, message)


def is_not_found(error: Exception) -> bool:
    return getattr(error, "status_code", None) == 404


def retry_after(response: Any) -> float | None:
    try:
        return max(0.0, float(response.headers.get("retry-after", "")))
    except ValueError:
        return None
