"""The keys of the plan language. Every value here is JSON, so a definition loads without running code."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    WrapValidator,
    model_validator,
)

MAX_TASKS = 5_000_000  # rows included
MAX_WRITTEN_TASKS = 1_000_000
MAX_NESTING = 100
MAX_TEXT_BYTES = 64 * 2**20

PACKED = "$packed"
PREVIOUS, ROUND, ITEMS, REPEAT = "previous", "round", "items", "repeat"  # the names that loops and the like define
COMBINE = "combine"
CHECKER = "(check)"
RESERVED_NAME = CHECKER  # no task or row may have it
BUILT_IN_TOOLS = ("read", "write", "edit", "shell", "web_search")

WORK_KEYS = {"prompt": "agent", "python": "python", "shell": "shell"}  # each with the value of its `Kind`
WORK_TEXTS = {"prompt": "prompt", "shell": "command"}  # the work keys that hold text with `{{ }}`, and what we call it
MODEL_SETTINGS = ("model", "effort", "temperature")  # a `{{ }}` in these gives a value, which is then checked
STRUCTURES = ("args", "examples", "params")  # `{{ }}` applies to each text in these, at any depth
TEMPLATED = (*WORK_TEXTS, *MODEL_SETTINGS, *STRUCTURES, "system", "success", "check", "files", "produces", "workspace")
EXPRESSIONS = ("for_each", "reduce", "when", "until", "examples")  # the keys that need no `{{ }}`
REQUEST_KEYS = ("system", "examples", "temperature", "params", "bare")  # with which a researcher shapes a request

_UNITS = {"ms": 0.001, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}


def is_frozen(value: object) -> bool:
    """Whether a value in a definition is a Python object that was packed, because JSON could not hold it."""
    return isinstance(value, dict) and PACKED in value


def texts_in(value: Any) -> Iterator[str]:
    """Each text in a structure, the keys of mappings included. A packed object is data, and so has none."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list | tuple) and not is_frozen(value):
        for item in value.items() if isinstance(value, Mapping) else value:
            yield from texts_in(item)


def map_texts(value: Any, replacement: Callable[[str], Any]) -> Any:
    """A copy of a JSON structure, in which each of its `texts_in` is replaced."""
    if isinstance(value, dict) and not is_frozen(value):
        return {str(replacement(key)): map_texts(item, replacement) for key, item in value.items()}
    if isinstance(value, list):
        return [map_texts(item, replacement) for item in value]
    return replacement(value) if isinstance(value, str) else value


def key_columns(key: "Key | None") -> tuple[str, ...]:
    return (key,) if isinstance(key, str) else tuple(key or ())


def _seconds(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    match = re.fullmatch(r"\s*([-+.\de]+)\s*([a-z]*)\s*", value.lower())
    if not match or (match[2] or "s") not in _UNITS:
        raise ValueError("write seconds, or a time such as 90s, 5m or 2h")
    return float(match[1]) * _UNITS[match[2] or "s"]


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _unwrapped(value: Any) -> Any:
    return value[0] if isinstance(value, list | tuple) and len(value) == 1 else value


def _dollars(value: Any) -> Any:
    return value.strip().removeprefix("$") if isinstance(value, str) else value


def _lower(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


def _words(text: str) -> str:
    if not text.strip():
        raise ValueError("it is empty")
    return text


def _condition(value: Any) -> Any:
    return str(value).lower() if isinstance(value, bool) else value


def _unless_template(value: Any, validate: Callable[[Any], Any]) -> Any:
    return str(value) if isinstance(value, str) and "{{" in value else validate(value)


def _tolerance(text: str) -> str:
    if not re.fullmatch(r"\d+|\d+(\.\d+)?%", text := text.replace(" ", "")):
        raise ValueError("write a number of rows, such as 3, or a share, such as 2%")
    return text


def _address(url: str) -> str:
    parts = urlsplit(url := url.strip())
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("write an address such as http://127.0.0.1:8080/v1")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise ValueError("the address is stored, so it can hold no password or query. Use `key_env` or `client`")
    return url.rstrip("/")


def _variable(name: str) -> str:
    if not re.fullmatch(r"[^\W\d][\w.]{0,49}", name):
        raise ValueError("give the name of a variable, not its value")
    return name


def task_name(name: str) -> str:
    """The name in its one canonical form. Raises ValueError if it cannot be part of an id."""
    name = unicodedata.normalize("NFC", name).strip()
    if not name or name == CHECKER:
        raise ValueError(f"`{name}` cannot be the name of a task")
    if "/" in name:
        raise ValueError("a name cannot hold `/`; write subtasks under `tasks:`")
    if not name.isprintable() and re.search(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", name):
        raise ValueError("a name cannot hold control characters or line breaks")
    return name


Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Seconds = Annotated[Amount, BeforeValidator(_seconds)]
Count = Annotated[int, Field(ge=1)]
Words = Annotated[str, AfterValidator(_words)]
Condition = Annotated[Words, BeforeValidator(_condition)]
Effort = Annotated[Literal["low", "medium", "high", "xhigh", "max"], BeforeValidator(_lower)]
OrTemplate = (WrapValidator(_unless_template), PlainSerializer(lambda value: value))
Names = Annotated[tuple[str, ...], BeforeValidator(_listed)]
Key = str | tuple[str, ...]  # the column, or the columns, that tell a fan-out's rows apart
Tier = Annotated[Literal["low", "medium", "high"], BeforeValidator(_lower)]

# A notebook name or `module:name`. A mapping is `{shell: ...}`, `{mcp: ...}` or an object that was packed.
Reference = str | dict[str, Any]
References = Annotated[tuple[Reference, ...], BeforeValidator(_listed)]


class Keys(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)


class Budget(Keys):
    usd: Annotated[Amount | None, BeforeValidator(_dollars)] = None
    tokens: Annotated[int, Field(ge=0)] | None = None
    time: Seconds | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_dollars(cls, value: Any) -> Any:
        return value if isinstance(value, dict | Budget) else {"usd": value}

    @model_validator(mode="after")
    def _caps_something(self) -> Self:
        if self.usd is None and self.tokens is None and self.time is None:
            raise ValueError("give at least one of usd, tokens and time")
        return self


class Price(Keys):
    """Dollars per million tokens. Cache prices default to the usual multiples of `input`."""

    input: Amount
    output: Amount
    cache_write: Amount | None = None
    cache_read: Amount | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_zero(cls, value: Any) -> Any:
        if isinstance(value, dict | Price):
            return value
        if not re.fullmatch(r"\$?0+(\.0*)?", str(value)):
            raise ValueError("write 0 for a free model, or dollars per million tokens as {input: 2, output: 10}")
        return {"input": 0, "output": 0}


class Model(Keys):
    """A model, and where it is served."""

    id: Words
    api: Annotated[Literal["anthropic", "openai"], BeforeValidator(_lower)] = "anthropic"
    url: Annotated[str, AfterValidator(_address)] | None = None
    key_env: Annotated[str, AfterValidator(_variable)] | None = None
    client: Annotated[str, AfterValidator(_variable)] | None = None  # a notebook name

    @model_validator(mode="after")
    def _has_one_way_in(self) -> Self:
        if self.client and (self.url or self.key_env):
            raise ValueError("a `client` has its own address and key, so leave out `url` and `key_env`")
        return self

    @property
    def server(self) -> tuple[str, str | None, str | None, str | None]:
        """What the models that are reached through one connection have in common."""
        return self.api, self.url, self.key_env, self.client

    @property
    def identity(self) -> str:
        """What a result depends on. Two servers may use one id for different models."""
        where = self.url or self.client
        return self.id if self.api == "anthropic" and not where else f"{self.id} ({self.api} {where or ''})"


def _id_or_model(value: Any) -> Any:
    return Model.model_validate(value) if isinstance(value, dict) else value


class Decompose(Keys):
    depth: Annotated[int, Field(ge=0)] = 3
    tasks: Annotated[int, Field(ge=0)] = 50
    rounds: Count = Field(default=1, repr=False)  # the repr is hashed into stored failures

    @model_validator(mode="before")
    @classmethod
    def _from_switch(cls, value: Any) -> Any:
        switch = {"true": {}, "false": {"depth": 0}} if isinstance(value, str | bool) else {}
        return switch.get(str(value).lower(), value)


class Sandbox(Keys):
    network: bool = False
    read: Names = ()


def _sandbox(value: Any) -> Any:
    """Readers leave out a key with no value, so None comes only from a store, where it stands for `false`."""
    word = str(value).lower() if isinstance(value, str | bool) else ""
    if value is None or word == "false":
        return False
    return Sandbox.model_validate({} if word == "true" else value)


class Spec(Keys):
    """One task, as written."""

    prompt: Words | None = None
    python: Reference | None = None
    shell: Words | None = None
    tasks: dict[Annotated[str, AfterValidator(task_name)], "Spec"] | None = None
    needs: Names = ()
    args: dict[str, Any] | None = None
    complexity: Tier = "medium"
    model: Names = ()
    success: str = ""
    check: References = ()
    output: Reference | None = None
    retries: Annotated[int, Field(ge=0)] = 2
    timeout: Annotated[Seconds, Field(gt=0)] | None = None
    estimate: Seconds | None = None
    gate: bool = False
    for_each: Any = None
    each: str = "item"
    key: Annotated[Key | None, BeforeValidator(_unwrapped)] = None
    tolerate: Annotated[str, AfterValidator(_tolerance)] = "0"
    repeat: Count | None = None
    when: Condition | None = None
    until: Condition | None = None
    rounds: Count = 5
    reduce: Any = None
    fan_in: Annotated[int, Field(ge=2)] | None = None
    rollback: Literal["attempt", "end"] = "attempt"
    concurrency: Count | None = None
    decompose: Decompose | None = None
    tools: References = ()
    files: Names = ()
    produces: Names = ()
    workspace: Words | dict[Literal["copy"], Words] | None = None
    sandbox: Annotated[Sandbox | Literal[False] | None, BeforeValidator(_sandbox)] = None
    max_tokens: Count = 16_000
    effort: Annotated[Effort | None, *OrTemplate] = None
    system: str | None = None
    examples: Any = None  # an expression, or a list or table with `prompt` and `reply`
    temperature: Annotated[Amount | None, *OrTemplate] = None
    params: dict[str, Any] = Field(default_factory=dict)
    bare: bool = False
    batch: bool = False
    reuse: bool = True
    done: bool = False
    literal: bool = False

    @property
    def has_work(self) -> bool:
        return any(getattr(self, key) is not None for key in WORK_KEYS)

    @property
    def validates(self) -> bool:
        return bool(self.check or self.success.strip() or self.output or self.produces)

    @property
    def check_functions(self) -> list[Reference]:
        return [check for check in self.check if isinstance(check, str) or "shell" not in check]

    @property
    def check_commands(self) -> list[str]:
        return [check["shell"] for check in self.check if isinstance(check, dict) and "shell" in check]

    @property
    def function_tools(self) -> list[Reference]:
        return [
            tool for tool in self.tools if (tool not in BUILT_IN_TOOLS if isinstance(tool, str) else "mcp" not in tool)
        ]

    @property
    def servers(self) -> list[str]:
        """The commands that start its MCP servers."""
        return [tool["mcp"] for tool in self.tools if isinstance(tool, dict) and "mcp" in tool]

    @property
    def factors(self) -> dict[str, Any]:
        """The named lists of a fan-out over every combination; empty for any other task."""
        return self.for_each if isinstance(self.for_each, dict) and not is_frozen(self.for_each) else {}

    @property
    def is_fan_out(self) -> bool:
        return self.for_each is not None or self.repeat is not None

    def expressions(self, *keys: str) -> list[tuple[str, str]]:
        """The expressions under these keys, which need no `{{ }}`, each after its key."""
        held = {key: [getattr(self, key)] for key in keys}
        held |= {"for_each": [*self.factors.values()]} if "for_each" in held and self.factors else {}
        held |= {"examples": []} if self.prompt is None else {}  # they came from `defaults`
        return [(key, one) for key, values in held.items() for one in values if isinstance(one, str)]

    @property
    def row_names(self) -> set[str]:
        """The names that a fan-out's rows, or a loop's rounds, give the tasks inside them."""
        if not self.is_fan_out:
            return {PREVIOUS, ROUND} if self.until else set()
        return {*([self.each] if self.for_each is not None else ()), *self.factors, *([REPEAT] if self.repeat else ())}

    @property
    def inner_names(self) -> set[str]:
        """Its `row_names`, and those of the loop or the reduce that each of its rows may be."""
        return {*self.row_names, *((PREVIOUS, ROUND) if self.until else ()), *[ITEMS] * (self.reduce is not None)}

    @property
    def templated_settings(self) -> list[str]:
        """Those of `MODEL_SETTINGS` that are not known until the task's `{{ }}` are filled in."""
        return [key for key in MODEL_SETTINGS if not self.literal and any("{{" in one for one in self.templates(key))]

    def templates(self, key: str) -> list[str]:
        """The texts under a key in which `{{ }}` applies."""
        if key == "check":
            return self.check_commands
        value = getattr(self, key)
        if key in STRUCTURES:
            is_used = self.python or self.check_functions if key == "args" else self.prompt  # it may be a default
            return [text for text in texts_in(value) if "{{" in text] if is_used and not isinstance(value, str) else []
        texts = value.values() if isinstance(value, dict) else value if isinstance(value, tuple | list) else [value]
        return [text for text in texts if isinstance(text, str)]

    def tolerated(self, rows: int) -> int:
        """How many of a fan-out's rows may fail."""
        if self.tolerate.endswith("%"):
            return int(rows * float(self.tolerate[:-1]) / 100 + 1e-9)
        return int(self.tolerate)

    def pick(self, *keys: str) -> dict[str, Any]:
        """Those of `keys` that were written, with their values."""
        written = self.model_fields_set
        return {key: getattr(self, key) for key in keys if key in written}

    def without(self, *keys: str) -> "Spec":
        if self.model_fields_set.isdisjoint(keys):
            return self
        return Spec.model_construct(**self.pick(*self.model_fields_set.difference(keys)))

    def over(self, defaults: "Spec | None") -> "Spec":
        return defaults.model_copy(update=self.pick(*self.model_fields_set)) if defaults else self


class Settings(Keys):
    """The keys that hold for a whole plan."""

    context: str = ""
    budget: Budget = Field(default_factory=lambda: Budget(usd=5))
    concurrency: Count = 8
    models: dict[str, Annotated[str | Model, BeforeValidator(_id_or_model)]] = {}
    prices: dict[str, Price] = {}
    recorded: Names = ()
    seed: int = 0
    defaults: Spec | None = None

    def model(self, name: str, tiers: dict[str, str]) -> Model:
        """The model that a name stands for. `tiers` has the defaults, and a name that is in neither is an id."""
        found = self.models.get(name) or tiers.get(name, name)
        found = entry if isinstance(found, str) and isinstance(entry := self.models.get(found), Model) else found
        return _with_id(found) if isinstance(found, str) else found

    def price(self, model: Model) -> Price | None:
        """The price that is written under the model's name, or else under its id."""
        names = (name for name in self.prices if name in self.models and self.model(name, {}) == model)
        return self.prices.get(next(names, model.id))


@lru_cache(maxsize=64)
def _with_id(name: str) -> Model:
    return Model.model_construct(id=name)


class Document(Settings):
    """A whole plan, as written."""

    tasks: dict[Annotated[str, AfterValidator(task_name)], Spec] = {}

    @property
    def settings(self) -> Settings:
        return Settings(**{key: getattr(self, key) for key in self.model_fields_set - {"tasks"}})
