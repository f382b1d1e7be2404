"""What `%plan check` needs of a plan: its models, what their servers say of them, and a part of its budget."""

import asyncio
from concurrent.futures import Future

from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.ledger import Call, Cost
from orchestrate_kit.core.record import Record, replace
from orchestrate_kit.core.spec import Model, Price
from orchestrate_kit.engine.api.commands import Command, CommandContext
from orchestrate_kit.models.connection import Connections
from orchestrate_kit.models.prices import Pricing

TASK = "(check of the models)"  # in the view `calls`
MOST = Cost(usd=2.0, input_tokens=200_000)  # that is set aside for one model; the calls cost a small part of that


class UsedModel(Record, frozen=True):
    name: str
    model: Model
    written_price: Price | None
    rates: tuple[float, float] | None  # dollars per million tokens of input and of output


class ListModels(Command[list[UsedModel]], frozen=True):
    """Those that the plan's tasks name, and any others under `models`."""

    def carry_out(self, context: CommandContext) -> list[UsedModel]:
        state = context.state
        specs = [spec for task in state.document().tasks.values() for spec in task.subtree()]
        specs = [spec.over(state.settings.defaults) if spec.has_work else spec for spec in specs]
        names = [
            name
            for spec in specs
            if spec.work.calls_model
            for name in spec.model or [spec.complexity] * (not spec.continues)
        ]
        names += [*(["judge"] if any(spec.success for spec in specs) else []), *state.settings.models]
        found: dict[Model, UsedModel] = {}
        for name in (name for name in names if "{{" not in name):
            pricing = Pricing(model := state.model(name), state.settings)
            rates = (pricing.plain(1, 0) * 1e6, pricing.plain(0, 1) * 1e6) if pricing.is_known else None
            found.setdefault(model, UsedModel(name, model, state.settings.price(model), rates))
        return list(found.values())


class SetAside(Command[Call], frozen=True):
    """Reserves a part of the budget as if for one call. After a crash, it stays charged as uncertain spend."""

    writes, may_be_sent_on = True, False
    model: Model

    def carry_out(self, context: CommandContext) -> Call:
        state, ledger = context.state, context.state.ledger
        if context.session.runs.is_running:
            raise PlanError("The plan is running. Use `%plan wait` or `%plan pause` first.")
        is_scripted = context.tools.connections.is_rehearsal([self.model])
        gone = (ledger.spent if is_scripted else ledger.real.total) + ledger.reserved
        usd = MOST.usd if state.budget.usd is None else min(MOST.usd, (state.budget.usd - gone.usd) / 2)
        tokens = (
            MOST.tokens if state.budget.tokens is None else min(MOST.tokens, (state.budget.tokens - gone.tokens) // 2)
        )
        cost = Cost(max(0, usd), max(0, tokens))
        state.add_call(call := Call(state.journal.next_seq, TASK, TASK, 0, self.model.id, cost, scripted=is_scripted))
        return call


class Settle(Command[None], frozen=True):
    writes, may_be_sent_on = True, False
    reserved: Call
    cost: Cost
    is_uncertain: bool

    def carry_out(self, context: CommandContext) -> None:
        context.state.add_call(replace(self.reserved, open=False, cost=self.cost, uncertain=self.is_uncertain))


class AskForWindow(Command["Future[str]"], frozen=True):
    """The model's window in words, with how it is known. It is a future, so that the engine need not wait."""

    may_be_sent_on = False
    model: Model

    def carry_out(self, context: CommandContext) -> "Future[str]":
        listed = Pricing(self.model, context.state.settings).window
        return asyncio.run_coroutine_threadsafe(
            self._ask(context.tools.connections, listed), asyncio.get_running_loop()
        )

    async def _ask(self, connections: Connections, listed: int | None) -> str:
        try:
            if window := await connections[self.model].window(self.model, has_answered=True):
                return f"{window.tokens:,} ({'given' if window.tokens == self.model.window else 'from the server'})"
            is_listed = listed and connections[self.model].server(self.model).has_listed_windows
            return f"{listed:,} (listed)" if is_listed else "unknown"
        finally:
            await connections.close()
