"""An upper bound on a request's tokens, for its reservation and to refuse what cannot fit."""

from collections.abc import Iterator

from orchestrate_kit.core.attempt import PermanentFailure
from orchestrate_kit.models.apis import Sent
from orchestrate_kit.models.messages import Media, Reply, Request, ToolResult
from orchestrate_kit.models.provider import Provider

HIDDEN_TOKENS = 700  # what the API adds to a request that has tools or a schema
COUNT_ABOVE = 60_000  # bytes, past which a token for each byte would hold back too much of the budget
COUNT_MARGIN = 1.1  # the API's count is an estimate
MAX_REQUEST_BYTES = 32_000_000
CHARACTERS_PER_TOKEN = 3.5
IMAGE_TOKENS = 50_000  # a little over the most that any listed model counts for one image

_REMEDY = (
    "Nothing was cut. Give it less: fan out over the parts with `for_each`, or pass the text under `files` "
    "with `tools: [read]`, so that the agent reads it in parts."
)


class Sizer:
    """Bounds the size of each request in one conversation, building on what the API counted for the last one."""

    def __init__(self) -> None:
        self._known = (0, HIDDEN_TOKENS)  # bytes that the API has counted, and their tokens
        self._media = 0
        self._bytes = 0

    async def most_tokens(self, provider: Provider, request: Request, sent: Sent, window: int) -> int:
        """Returns an upper bound on a request's tokens. Raises PermanentFailure if it cannot fit the model's window.

        Text has at most a token for each byte. PDFs and images are counted by the API, if it can count.
        """
        self._bytes, blocks = len(sent.text.encode(errors="replace")), list(_media_in(request))
        media = len(blocks)
        images = [len(block.base64) for block in blocks[self._media :] if block.media_type.startswith("image")]
        if self._bytes > MAX_REQUEST_BYTES:
            raise PermanentFailure(f"Its inputs are {self._bytes / 1e6:.0f} MB, and a request can hold 32. {_REMEDY}")
        unknown = max(0, self._bytes - self._known[0])
        bound = self._known[1] + max(0, unknown - sum(images)) + IMAGE_TOKENS * len(images)
        likely = 0 if media else self._known[1] + round(unknown / CHARACTERS_PER_TOKEN)
        if (unknown > COUNT_ABOVE or media > self._media) and (counted := await provider.count_tokens(request)):
            likely, bound = counted, round(counted * COUNT_MARGIN) + HIDDEN_TOKENS
        if likely > window:
            raise PermanentFailure(
                f"Its inputs are about {likely:,} tokens, and `{request.model}` takes {window:,}. {_REMEDY}"
            )
        self._media = media
        return min(bound, window)

    def learn(self, reply: Reply, size: int | None = None) -> None:
        """Takes in the tokens of the last request and of its reply, whose thinking is sent back unseen. `size` is that
        request's bytes, if it was not measured here."""
        if usage := reply.usage:
            self._known = (size or self._bytes, usage.input + usage.cache_written + usage.cache_read + usage.output)


def _media_in(request: Request) -> Iterator[Media]:
    for block in (block for turn in request.turns if isinstance(turn, list) for block in turn):
        parts = block.content if isinstance(block, ToolResult) else [block]
        yield from () if isinstance(parts, str) else (part for part in parts if isinstance(part, Media))
