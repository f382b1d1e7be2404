"""Reads a plan's spending back from the store, as totals."""

import json
from collections.abc import Container

from orchestrate_kit.core.ledger import Ledger
from orchestrate_kit.core.record import Record, replace
from orchestrate_kit.core.task import Files
from orchestrate_kit.core.typical_costs import Spending, TypicalCosts
from orchestrate_kit.engine.state.index import ReuseIndex
from orchestrate_kit.store import queries
from orchestrate_kit.store.journal import Journal
from orchestrate_kit.store.records import AttemptRecord, DecisionsRecord, Tally, parse


def load_accounts(journal: Journal) -> tuple[Ledger, dict[str, Tally], int]:
    """The ledger, the tally for each stable id, and the highest serial number of any attempt."""
    ledger, serial = Ledger(), queries.last_serial(journal)
    tallies = {
        one.stable_id: one.tally for one in (parse(AttemptRecord, data) for *_, data in journal.records("attempt"))
    }
    for stable_id, usd in queries.spent_by_stable_id(journal).items():
        tallies[stable_id] = replace(tallies.get(stable_id, Tally()), cost=usd)
    for cost, is_uncertain, is_scripted in queries.charges(journal):
        ledger.charge(cost, is_uncertain, is_scripted)
        ledger.set_rehearsal(is_scripted)  # the latest call decides, until a run starts
    for call in queries.open_calls(journal):
        ledger.record(call)
    return ledger, tallies, serial


def load_typical_costs(journal: Journal, large: Container[str]) -> TypicalCosts:
    """`large` has the ids of the large fan-outs."""
    typical = TypicalCosts()
    for task, model, is_scripted, usd, successes in queries.costs_of_agents(journal):
        typical.add_call(task, Spending(usd, is_scripted=is_scripted))
        typical.end_attempts(task, model, successes, task.rpartition("/")[0] in large)
    return typical


class _Filed(Record, frozen=True):
    """The part of an output record that the index needs."""

    key: str
    files: Files | None = None


def load_reuse(journal: Journal) -> ReuseIndex:
    index = ReuseIndex()
    for seq, kind, _, data in journal.records("output", "attempt", "void", "decisions"):
        if kind == "output":
            filed = parse(_Filed, data)
            index.add_output(filed.key, seq, filed.files)
        elif kind == "attempt":
            index.add_attempt(parse(AttemptRecord, data))
        elif kind == "void":
            index.void(json.loads(data), seq)
        else:
            index.unblock(parse(DecisionsRecord, data).stable_id)
    return index
