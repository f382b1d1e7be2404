"""`%plan check`: a few tiny calls to each of a plan's models. They form a plan, and so go as real ones do."""

import base64
import tempfile
from collections import ChainMap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from orchestrate_kit.client import SessionClient, kept_open
from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.ledger import Call, Ledger
from orchestrate_kit.core.wording import printable, shorten
from orchestrate_kit.engine.api.commands import TakeSnapshot
from orchestrate_kit.engine.api.model_checks import AskForWindow, ListModels, SetAside, Settle, UsedModel
from orchestrate_kit.plan import Plan, session_of
from orchestrate_kit.reports.explain import dollars

COLUMNS = ("reached", "schema", "tools", "images", "window", "price", "confidence")
MAX_TOKENS = 2000  # which leaves a model room to think

_YELLOW_SQUARE = (  # a PNG
    "iVBORw0KGgoAAAANSUhEUgAAAEAAAABAAQMAAACQp+OdAAAAA1BMVEX//wCKxvRFAAAAD0lEQVR42mNgGAWjgHwAAAJAAAHgTR1E"
    "AAAAAElFTkSuQmCC"
)
_CHOICE = {"enum": ["heron", "walnut"], "type": "string"}
_TRIALS: dict[str, dict[str, Any]] = {
    "reached": {"prompt": "Say hello in one word."},
    "schema": {"prompt": "Say hello in one word.", "output": _CHOICE},  # which only an enforced schema can pass
    "tools": {"prompt": "Call the tool secret_number, and say what it gave.", "tools": "secret_number"},
    "images": {"prompt": "Name the colour of this image in one word."},
    "confidence": {"prompt": "Which is a bird, heron or walnut?", "output": _CHOICE, "confidence": True},
}


def secret_number() -> int:
    """Gives the secret number."""
    return 4271


def check_models(plan: Plan) -> str:
    """A table, with the reason for each failure below it."""
    session, rows, notes, spent = session_of(plan), [["model", *COLUMNS]], list[str](), 0.0
    with kept_open(session.path):  # or another process would take the reservation for that of a lost call
        for used in session.send(ListModels()):
            cells, problems, cost = _check(session, used)
            rows.append([used.name if used.name == used.model.id else f"{used.name} ({used.model.id})"])
            rows[-1] += (cells.get(column, "-") for column in COLUMNS)
            notes += (f"{used.name}, {column}: {shorten(problem, 400)}" for column, problem in problems.items())
            spent += cost
    if not rows[1:]:
        return "The plan uses no model."
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    table = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return printable("\n".join([*table, "", *notes, f"The check cost {dollars(spent)} of the plan's budget."]))


def _check(session: SessionClient, used: UsedModel) -> tuple[dict[str, str], dict[str, str], float]:
    """The cells of a model's row, the reasons for its failures, and what that cost."""
    cells = {"price": "${:g} in, ${:g} out".format(*used.rates) if used.rates else "unknown"}
    problems: dict[str, str] = {}
    if not used.rates and session.send(TakeSnapshot(with_tasks=False)).budget.usd is not None:
        return cells, {"price": "It cannot run under a dollar budget until you give its price under `prices`."}, 0.0
    reserved = session.send(SetAside(used.model))
    with tempfile.TemporaryDirectory(prefix="orchestrate-") as home:
        trials = _Trials(session, used, reserved, Path(home))
        try:
            for column, cell, problem in trials.run():
                cells[column] = cell
                problems |= {column: problem} if problem else {}
        finally:
            ledger = trials.stop()
            session.send(Settle(reserved, ledger.spent, bool(ledger.uncertain.tokens)))
    if cells["reached"] != "no":
        cells["window"] = session.send(AskForWindow(used.model)).result()
    return cells, problems, ledger.spent.usd


class _Trials:
    def __init__(self, session: SessionClient, used: UsedModel, reserved: Call, home: Path) -> None:
        self._session, self._home, self._image = session, home, home / "square.png"
        self._image.write_bytes(base64.b64decode(_YELLOW_SQUARE))
        self._settings = {
            "budget": {"tokens": reserved.cost.tokens} | ({"usd": reserved.cost.usd} if used.rates else {}),
            "models": {"m": used.model.model_dump(exclude_unset=True)},
            "prices": {"m": used.written_price.model_dump(exclude_unset=True)} if used.written_price else {},
            "defaults": {"model": "m", "bare": True, "retries": 0, "max_tokens": MAX_TOKENS, "timeout": 300},
        }
        self._plan = self._define("reached")

    def _define(self, trial: str, **more: Any) -> Plan:
        task = _TRIALS[trial] | more | ({"files": str(self._image)} if trial == "images" else {})
        names = ChainMap({"secret_number": secret_number}, dict(self._session.namespace))
        return Plan(self._settings | {"tasks": {trial: task}}, "check", names, self._home, self._session.model_client)

    def run(self) -> Iterator[tuple[str, str, str]]:
        """Yields each column, with its cell and the reason if it failed."""
        for trial in _TRIALS:
            try:
                cell, problem = self._try(trial)
            except PlanError as error:
                cell, problem = "no", str(error).partition(": ")[2] or str(error)
            yield trial, cell, problem
            if (trial, cell) == ("reached", "no"):
                return

    def _try(self, trial: str) -> tuple[str, str]:
        try:
            self._plan, remark = self._define(trial), ""
        except PlanError as error:
            if "effort: none" not in str(error):
                raise
            self._plan, remark = self._define(trial, effort="none"), ", with effort none"
        report = self._plan.run()
        if report.outcome == "budget":
            return "no" if trial == "reached" else "-", "Too little of the budget is left to try it."
        if trial not in report.results:
            problem = report._why or report.causes[trial].removeprefix("error: ")
            return ("yes", "") if trial == "reached" and "cut off at" in problem else ("no", problem)
        is_scripted = bool(session_of(self._plan).overview().scripted)
        answer = str(report.results[trial]).casefold()
        if trial == "tools" and str(secret_number()) not in answer and not is_scripted:
            return "unsure", "The server takes tools, but the model did not use this one."
        if trial == "images" and "yellow" not in answer and not is_scripted:
            return "unsure", f"The server takes images, but for a yellow square the model said: {answer}"
        return ("scripted" if is_scripted and trial == "reached" else f"yes{remark}"), ""

    def stop(self) -> Ledger:
        """Cancels any call under way, and gives what was spent."""
        self._plan.pause(now=True)
        self._plan.wait()
        return session_of(self._plan).send(TakeSnapshot(with_tasks=False)).ledger
