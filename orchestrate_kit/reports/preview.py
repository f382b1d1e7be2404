"""What `preview` gives back."""

from collections import Counter
from typing import TYPE_CHECKING

from orchestrate_kit.core.wording import first_few, listing, unchecked_lines
from orchestrate_kit.engine.run.dry_run import CHECK, MAYBE, REUSE, RUN, SKIP, UNKNOWN_ROWS, DryRun, Step
from orchestrate_kit.reports.explain import Text, dollars
from orchestrate_kit.reports.requests import as_readable, shortened
from orchestrate_kit.workers import sandbox

if TYPE_CHECKING:
    import pandas as pd

MOST_LINES = 15
LONGEST_TEXT = 900
_HEADINGS = {RUN: "to run", CHECK: "to check again", MAYBE: "that may run", REUSE: "reused", SKIP: "left out"}


class Preview:
    """What a run would do. Printing it gives the summary."""

    def __init__(self, name: str, found: DryRun) -> None:
        self._name, self._found, self._steps = name, found, found.steps
        self.prompts = found.prompts
        """A few of the prompts that would be sent, by task id."""
        self.requests = {task: request.body for task, request in found.requests.items()}
        """The whole first request of each of those tasks, as it would be sent."""

    @property
    def tasks(self) -> "pd.DataFrame":
        """By id: the action (run, check, maybe, reuse or skip), the reason, and the low and high cost."""
        import pandas as pd

        return pd.DataFrame(list(self._steps.values()), pd.Index(list(self._steps), name="id"), list(Step._fields))

    @property
    def cost(self) -> tuple[float, float]:
        """The low and high estimates, in dollars. They are NaN if a model has no known price."""
        return sum(step.low for step in self._steps.values()), sum(step.high for step in self._steps.values())

    def __repr__(self) -> str:
        return repr(self._text())

    def _repr_html_(self) -> str:
        return self._text()._repr_html_()

    def _text(self) -> Text:
        counts = Counter(step.action for step in self._steps.values())
        totals = ", ".join(f"{counts[action]:,} {words}" for action, words in _HEADINGS.items() if counts[action])
        lines = [
            f"{self._name}: {totals}",
            *self._reasons(),
            *unchecked_lines(self._found.unchecked),
            *self._sandbox_lines(),
            self._cost_line(),
            *(
                [f"The new rows of {listing(large)} were priced from a sample."]
                if (large := self._found.extrapolated)
                else []
            ),
        ]
        for task, prompt in self.prompts.items():
            if request := self._found.requests.get(task):
                size = f"about {request.tokens:,} tokens, of which {request.ours:,} are the kit's"
                missing = ", without the tools of its MCP servers" if request.lacks_tools else ""
                lines += ["", f"── Request of {task}: {size}{missing}", as_readable(request.body, LONGEST_TEXT)]
            else:
                lines += ["", f"── Prompt of {task}", shortened(prompt, LONGEST_TEXT).strip("\n")]
        return Text(*lines)

    def _reasons(self) -> list[str]:
        alike: dict[tuple[str, str], list[str]] = {}
        for task, step in self._steps.items():
            if step.action != REUSE:
                alike.setdefault((step.action, step.reason), []).append(self._found.groups.get(task, task))
        ordered = sorted(alike.items(), key=lambda item: list(_HEADINGS).index(item[0][0]))
        lines = [
            f"  {action:<5} {len(tasks):>5,} {reason} ({listing(dict.fromkeys(tasks), 3)})"
            for (action, reason), tasks in ordered
        ]
        return first_few(lines, MOST_LINES)

    def _sandbox_lines(self) -> list[str]:
        problem = self._found.confined and sandbox.problem()
        return [f"{listing(self._found.confined)} would wait. {problem}"] if problem else []

    def _cost_line(self) -> str:
        low, high = self.cost
        if self._found.unpriced:
            stop = "" if self._found.left is None else " Under a dollar budget, it will not run without one."
            remedy = f"Check the id, or give one under `prices`.{stop}"
            return f"The cost is not known: there is no price for {listing(self._found.unpriced)}. {remedy}"
        unmeasured = self._found.unmeasured
        own = f"What {listing(unmeasured)} would spend on model calls is not known until some of that has run."
        if unmeasured and not high:
            return own
        if not high:
            is_unknown = any(step.reason == UNKNOWN_ROWS for step in self._steps.values())
            return "The cost is not known yet." if is_unknown else "It would cost nothing."
        bases = {"measured costs" if step.measured else "prompt sizes" for step in self._steps.values() if step.high}
        basis = " and ".join(sorted(bases))
        left = "" if self._found.left is None else f" {dollars(max(0, self._found.left))} of the budget is left."
        return f"It would cost about {dollars(low)} to {dollars(high)}, going by {basis}.{left}" + (
            f" {own}" if unmeasured else ""
        )
