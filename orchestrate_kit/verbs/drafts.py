"""`%plan draft`: Claude writes a plan. The writing is itself a plan, so it has retries and a budget."""

import inspect
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from orchestrate_kit.agent import prompts
from orchestrate_kit.agent.replies import unfenced
from orchestrate_kit.core import graph
from orchestrate_kit.core.children import declare
from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.imports import if_imported
from orchestrate_kit.core.task import digest
from orchestrate_kit.core.wording import shorten
from orchestrate_kit.engine.define.linker import Linker
from orchestrate_kit.engine.session.home import Home, folder
from orchestrate_kit.fingerprint.reach import is_library
from orchestrate_kit.plan import Plan
from orchestrate_kit.readers.files import read_text
from orchestrate_kit.readers.native import read_plan
from orchestrate_kit.values.names import Names

BUDGET = 1.0  # dollars
RETRIES = 3
MOST_NAMES = 60


def kept_or_new_draft(goal: str, namespace: Mapping[str, Any], client: Any, home: Home) -> tuple[str, float | None]:
    """The text of a valid plan, and what it cost.

    Drafts are kept, so that running a notebook again does not pay for them again. The cost is then None.
    """
    kept = folder(home) / "drafts" / f"{digest(goal)}.yaml"
    with suppress(PlanError):  # there is none, or it no longer fits the notebook
        _Valid(namespace)(text := read_text(kept))
        return text, None
    text, spent = draft(goal, namespace, client)
    with suppress(OSError):
        kept.parent.mkdir(parents=True, exist_ok=True)
        kept.write_text(text, "utf-8", "replace")
    return text, spent


def draft(goal: str, namespace: Mapping[str, Any], client: Any) -> tuple[str, float]:
    notebook = "\n".join(list(_offered(namespace))[:MOST_NAMES]) or "(nothing)"
    prompt = prompts.DRAFT.format(goal=goal, notebook=notebook)
    task = {"prompt": prompt, "check": "valid", "retries": RETRIES, "decompose": False, "literal": True}
    with tempfile.TemporaryDirectory(prefix="orchestrate-") as home:
        plan = Plan({"budget": BUDGET, "tasks": {"draft": task}}, "draft", {"valid": _Valid(namespace)}, home, client)
        report = plan.run()
        if "draft" in report.results:
            return unfenced(report.results["draft"]).strip("\n"), report.spent
        plan.pause(now=True)
        cause = report._why or plan.wait().causes["draft"]
        raise PlanError(f"No plan was drafted. {cause}")


@dataclass
class _Valid:
    """Checks a draft without evaluating or importing anything that it names."""

    namespace: Mapping[str, Any]

    def __call__(self, text: str) -> None:
        names = Names(self.namespace, may_import=False)
        document = read_plan(unfenced(text), names.codec).document
        specs = enumerate(document.tasks.items())
        declared = {
            one.id: one for place, (name, spec) in specs for one in declare(name, spec, None, document.defaults, place)
        }
        linker = Linker(declared, names, document.defaults)
        if not declared:
            raise PlanError("The plan has no tasks.")
        for cycle in graph.cycles({task: linker.link(definition) for task, definition in declared.items()}):
            raise PlanError(f"The plan has a cycle: {cycle}")

    def __reduce__(self) -> str:
        return "valid"  # its fingerprint must not take in the whole notebook


def _offered(namespace: Mapping[str, Any]) -> Iterator[str]:
    """The notebook's functions, classes and tables, by their outlines. No data is sent."""
    pandas = if_imported("pandas")
    for name, value in list(namespace.items()):
        if name.startswith("_") or name in ("In", "Out"):
            continue
        if pandas and isinstance(value, pandas.DataFrame):
            columns = shorten(", ".join(map(str, value.columns)), 300)
            yield f"{name}: a DataFrame of {len(value):,} rows with columns {columns}"
        elif isinstance(value, list):
            yield f"{name}: a list of {len(value):,}"
        elif (inspect.isfunction(value) or inspect.isclass(value)) and not is_library(value.__module__):
            with suppress(ValueError):
                parts = inspect.signature(value).parameters.values()
                outline = ", ".join(f"{part.name}{'' if part.default is part.empty else '=...'}" for part in parts)
                kind = "def" if inspect.isfunction(value) else "class"
                yield f"{kind} {name}({outline}): {shorten(value.__doc__ or '', 120)}"
