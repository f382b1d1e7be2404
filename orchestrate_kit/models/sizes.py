"""An upper bound on a request's tokens, for its reservation and to refuse what cannot fit."""

from orchestrate_kit.core.attempt import PermanentFailure
from orchestrate_kit.models.messages import Request
from orchestrate_kit.models.provider import Provider

HIDDEN_TOKENS = 700  # what the API adds to a request that has tools or a schema
COUNT_ABOVE = 60_000  # bytes, past which a token for each byte would hold back too much of the budget
COUNT_MARGIN = 1.1  # the API's count is an estimate
MAX_REQUEST_BYTES = 32_000_000
CHARACTERS_PER_TOKEN = 3.5

_REMEDY = (
    "Nothing was cut. Give it less: fan out over the parts with `for_each`, or pass the text under `files` "
    "with `tools: [read]`, so that the agent reads it in parts."
)


class Sizer:
    """Follows one conversation, which only ever grows."""

    def __init__(self) -> None:
        self._known = (0, HIDDEN_TOKENS)  # bytes that the API has counted, and their tokens
        self._media = 0
        self._bytes = 0

    async def most_tokens(self, provider: Provider, request: Request, window: int) -> int:
        """No token is shorter than a byte. That says nothing of PDFs and images, so we have those counted."""
        self._bytes, media = provider.measure(request)
        if self._bytes > MAX_REQUEST_BYTES:
            raise PermanentFailure(f"Its inputs are {self._bytes / 1e6:.0f} MB, and a request can hold 32. {_REMEDY}")
        unknown = max(0, self._bytes - self._known[0])
        bound = self._known[1] + unknown
        likely = 0 if media else self._known[1] + round(unknown / CHARACTERS_PER_TOKEN)
        if (unknown > COUNT_ABOVE or media > self._media) and (counted := await provider.count_tokens(request)):
            likely, bound = counted, round(counted * COUNT_MARGIN) + HIDDEN_TOKENS
        if likely > window:
            raise PermanentFailure(
                f"Its inputs are about {likely:,} tokens, and `{request.model}` takes {window:,}. {_REMEDY}"
            )
        self._media = media
        return min(bound, window)

    def learn(self, tokens: int) -> None:
        """The tokens of the last request and of its reply, whose thinking is sent back unseen."""
        self._known = (self._bytes, tokens)
