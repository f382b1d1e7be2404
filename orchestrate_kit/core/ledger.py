"""The one account of what a plan has spent and what its calls under way may still cost."""

from dataclasses import dataclass, field

from orchestrate_kit.core.record import Record
from orchestrate_kit.core.spec import Budget

STOP_BELOW = 0.1  # the share of a budget at which no more attempts start
FEWEST_USEFUL_TOKENS = 512


class Cost(Record, frozen=True):
    usd: float = 0.0
    input_tokens: int = 0
    output_tokens: int = 0
    saved: float = 0.0  # dollars, by the prompt cache

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(
            self.usd + other.usd,
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.saved + other.saved,
        )


class Quote(Record, frozen=True):
    """The most that a call can cost."""

    model: str
    input_tokens: int
    input_usd: float
    usd_per_output_token: float
    max_tokens: int

    def worst(self, max_tokens: int) -> Cost:
        return Cost(self.input_usd + max_tokens * self.usd_per_output_token, self.input_tokens, max_tokens)


class Call(Record, frozen=True):
    """A model call: first its reservation, then what it was charged."""

    number: int
    task: str
    lineage: str
    attempt: int
    model: str
    cost: Cost
    open: bool = True
    uncertain: bool = False


@dataclass
class Ledger:
    spent: Cost = field(default_factory=Cost)
    uncertain_usd: float = 0.0
    seconds: float = 0.0  # of runs that have ended
    open: dict[int, Call] = field(default_factory=dict)
    _reserved: Cost | None = field(default=None, compare=False)  # the sum of `open`, while calls are only being added

    @property
    def reserved(self) -> Cost:
        if self._reserved is None:
            self._reserved = sum((call.cost for call in self.open.values()), Cost())
        return self._reserved

    def record(self, call: Call) -> None:
        if call.open:
            self._reserved = self.reserved + call.cost
            self.open[call.number] = call
        else:
            self._reserved = None
            del self.open[call.number]
            self.spent += call.cost
            self.uncertain_usd += call.cost.usd * call.uncertain

    def grant(self, budget: Budget, quote: Quote) -> int | None:
        """The `max_tokens` that a call may have now: None if it must wait, 0 if it cannot be afforded."""
        taken = self.spent + self.reserved + quote.worst(0)
        room = float(quote.max_tokens)
        if budget.tokens is not None:
            room = min(room, budget.tokens - taken.tokens)
        if budget.usd is not None and taken.usd > budget.usd:
            room = 0
        elif budget.usd is not None and quote.usd_per_output_token:
            room = min(room, (budget.usd - taken.usd) / quote.usd_per_output_token)
        if room >= quote.max_tokens:
            return quote.max_tokens
        if self.open:
            return None
        return int(room) if room >= FEWEST_USEFUL_TOKENS else 0

    def running_low(self, budget: Budget, elapsed: float) -> str | None:
        """Which cap has under a tenth left, if any. `elapsed` is the time of the run under way."""
        for name, cap, used in (
            ("usd", budget.usd, self.spent.usd),
            ("tokens", budget.tokens, self.spent.tokens),
            ("time", budget.time, self.seconds + elapsed),
        ):
            if cap is not None and cap - used < cap * STOP_BELOW - 1e-12:
                return name
        return None
