"""Tab completion for the magics: verbs, flags, task ids and plans."""

import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from itertools import islice, pairwise
from typing import Any

from IPython.core import completer

from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.task import FAILURES, Reason, State, Status
from orchestrate_kit.core.tree import describe_each
from orchestrate_kit.core.wording import printable
from orchestrate_kit.engine.session.home import stored_names
from orchestrate_kit.plan import session_of
from orchestrate_kit.reports.explain import word
from orchestrate_kit.verbs.table import TEXT, VERBS
from orchestrate_kit.verbs.usage import Door, Verb

MOST = 200
_FITS: dict[str, Callable[[Status], bool]] = {
    "accept": lambda status: status.state is State.READY,
    "reject": lambda status: status.finished,
    "answer": lambda status: status.reason is Reason.QUESTION,
    "retry": lambda status: status.state is not State.QUEUED or status.reason in FAILURES,
}


def matcher(shell: Any, door: Door, others: Mapping[str, Verb]) -> Any:
    """`others` are the magics that take no verb, by name."""

    def completions(text_until_cursor: str, token: str) -> list[str]:
        line = re.fullmatch(r"\s*(?:\w+\s*=\s*)?(%%?plan|%recover)\s+(.*)", text_until_cursor)
        if not line:
            return []
        *words, fragment = re.split(r"\s+", line[2])
        found: list[str] = []
        with suppress(PlanError):
            choices = _choices(door, others.get(line[1]), words, fragment)
            found = list(islice((one for one in choices if one.startswith(fragment)), MOST))
        # IPython replaces only its own idea of the word, which stops at `-` and `/`.
        return [printable(one[max(0, len(fragment) - len(token)) :]) for one in found]

    def in_ipython_7(token: str) -> list[str]:
        return completions(shell.Completer.text_until_cursor, token)

    def complete(context: Any) -> Any:
        found = completions(context.text_until_cursor, context.token)
        typed = [completer.SimpleCompletion(one, type="keyword") for one in found]
        return {"completions": typed, "suppress": bool(found), "ordered": True}

    if not hasattr(completer, "context_matcher"):
        return in_ipython_7
    return completer.context_matcher(identifier="orchestrate_kit", priority=100)(complete)


def _choices(door: Door, verb: Verb | None, words: list[str], fragment: str) -> Iterable[str]:
    if verb is None:
        if words in ([], ["help"]):
            return [*VERBS, *([] if words else ["help"])]
        verb, words = VERBS.get(words[0]), words[1:]
    if verb is None:
        return []
    takes = {"-p": "NAME", "--plan": "NAME"} | {
        one.name: one.settings.get("metavar") for one in verb.options if one.name[0] == "-"
    }
    given = [one for before, one in pairwise(["", *words]) if one not in takes and not takes.get(before)]
    repeats = any(one.settings.get("nargs") == "*" for one in verb.options)
    wanted = takes.get(words[-1]) if words else None
    positional = next(iter(verb.positionals[0 if repeats else len(given) :]), None)
    if not wanted and positional != TEXT and (fragment.startswith("-") or not positional):
        return [flag for flag in takes if flag not in words]
    if wanted == "NAME" or (not wanted and positional in ("name", "passes", "old", "stored")):
        return sorted(stored_names(door.home))
    if wanted == "TASK" or (not wanted and positional == "task"):
        named = next((name for flag, name in pairwise(words) if flag in ("-p", "--plan")), None)
        fits = _FITS.get(verb.name, lambda status: True)
        roots = session_of(door.plan(named, use=False)).overview().tasks.roots()
        ids = (task for task, is_fit in describe_each(roots, lambda task: fits(task.status)) if is_fit)
        return map(word, sorted(ids, key=lambda task: task.count("/")))
    return []
