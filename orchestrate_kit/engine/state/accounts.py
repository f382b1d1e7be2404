"""Reads a plan's spending back from the store, as totals."""

from collections.abc import Collection

from orchestrate_kit.core.ledger import Ledger
from orchestrate_kit.core.typical_costs import Spending
from orchestrate_kit.store import queries
from orchestrate_kit.store.journal import Journal


def load_ledger(journal: Journal, fan_outs: Collection[str]) -> Ledger:
    """`fan_outs` has the ids of those that have rows."""
    ledger = Ledger()
    for cost, is_uncertain, is_scripted in queries.charges(journal):
        ledger.charge(cost, is_uncertain, is_scripted)
        ledger.set_rehearsal(is_scripted)  # the latest call decides, until a run starts
    for call in queries.open_calls(journal):
        ledger.record(call)
    for task, model, is_scripted, usd, successes in queries.costs_of_agents(journal, fan_outs):
        ledger.typical.add_call(task, Spending(usd, is_scripted=is_scripted))
        ledger.typical.end_attempts(task, model, successes, task.rpartition("/")[0] in fan_outs)
    return ledger
