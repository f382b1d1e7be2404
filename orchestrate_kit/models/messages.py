"""Requests, replies and faults in our own terms. Each provider translates these to and from its API's."""

from collections.abc import Sequence
from enum import Enum, auto
from typing import Any

from orchestrate_kit.core.record import Record


class Text(Record, frozen=True):
    text: str
    cached: bool = False  # other requests start the same way up to here, so this is worth caching


class Media(Record, frozen=True):
    """An image or a PDF."""

    media_type: str
    base64: str


Content = str | list[Text | Media]


class ToolSpec(Record, frozen=True):
    name: str
    description: str
    schema: dict[str, Any]


class ToolCall(Record, frozen=True):
    id: str
    name: str
    arguments: Any  # a dict, unless the model has gone wrong


class ToolResult(Record, frozen=True):
    call: str
    content: Content
    failed: bool


class Usage(Record, frozen=True):
    """What a call is billed for, in tokens. `input` leaves out what was written to or read from the cache."""

    input: int = 0
    output: int = 0
    cache_written: int = 0
    cache_read: int = 0
    searches: int = 0
    is_us_only: bool = False
    cache_written_1h: int = 0  # the part of `cache_written` that is kept for an hour, and costs more


class Finish(Enum):
    """Why a reply ended."""

    DONE = auto()
    CALLS_TOOLS = auto()
    PAUSED = auto()  # the model will go on if the reply is sent back as it is
    CUT_OFF = auto()  # at `max_tokens`
    REFUSED = auto()
    UNUSABLE = auto()


class Passage(Record, frozen=True):
    text: str
    sources: dict[str, str]  # the title of each web page that it cites, by address


class Reply(Record, frozen=True):
    finish: Finish
    problem: str  # why it was refused or is unusable; otherwise empty
    passages: list[Passage]  # what it wrote after its last web search; anything before is a note of what it will do
    calls: list[ToolCall]
    usage: Usage | None  # None if the server did not say
    original: dict[str, Any]  # the whole reply as JSON's types, since it is stored, and sent back in later turns

    @property
    def text(self) -> str:
        return "".join(passage.text for passage in self.passages)


class Example(Record, frozen=True):
    """A reply that the researcher wrote, to show the model what is wanted."""

    text: str


class Asker(Record, frozen=True):
    """Which task makes a call. This is never sent to a model."""

    task: str = ""
    is_judge: bool = False
    examples: int = 0


Turn = Reply | Example | str | Sequence[Text | Media | ToolResult]


class Request(Record, frozen=True):
    model: str
    system: str
    turns: list[Turn]  # only ever added to, since a model's thinking is tied to all that came before it
    max_tokens: int
    tools: Sequence[ToolSpec] = ()
    searches: int = 0  # how many web searches the model may make
    schema: dict[str, Any] | None = None  # for the provider to enforce on the reply, if it can
    effort: str | None = None
    cache_turns: bool = False  # the conversation is long enough to be worth caching
    temperature: float | None = None
    params: dict[str, Any] = {}  # more fields for the body, in the API's own terms
    is_bare: bool = False  # send it exactly as the user wrote it
    asker: Asker = Asker()


class Remedy(Enum):
    COOL_DOWN = auto()  # the API as a whole is in trouble: every call waits
    REPEAT = auto()  # this call alone went wrong
    PAUSE = auto()  # only a person can help
    DROP_SCHEMA = auto()  # the API cannot enforce the output's schema, so the prompt alone must describe it
    FAIL = auto()  # the request is at fault


class Fault(Record, frozen=True):
    """A call that gave no reply, and what to do about it."""

    remedy: Remedy
    message: str
    billed: bool = False  # the call may have been billed
    retry_after: float | None = None
    unreachable: bool = False
