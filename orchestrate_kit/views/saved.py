"""The static copy of a tree: what the notebook's file keeps, and what shows wherever the widget cannot."""

from contextlib import suppress

from orchestrate_kit.client import SessionClient
from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.tree import Task
from orchestrate_kit.core.wording import printable
from orchestrate_kit.engine.api.queries import ReadResultText
from orchestrate_kit.reports.explain import word
from orchestrate_kit.reports.layout import Line, lines_of_preview
from orchestrate_kit.views.board import Scene
from orchestrate_kit.views.text import TextTree

LONGEST_RESULT = 1000  # characters

NO_OUTPUT = {"text/plain": ""}
# In place of a widget that it cannot draw, JupyterLab writes "Loading widget..." or "model not found" as bare text.
# The rule is in a hidden element because nbconvert's sanitiser turns a `style` element into text.
HIDE_MISSING_WIDGET = (
    '<div style="display:none"><style>.jp-OutputArea-child:has(+ .jp-OutputArea-child .{mark})'
    " > .lm-Panel.jp-OutputArea-output:not(:has(*)) {{ display: none }}</style></div>"
)


class StaticCopy:
    """A tree as plain text and HTML. `mark` is the CSS class by which the widget finds it on the page."""

    def __init__(self, session: SessionClient, mark: str) -> None:
        self.version = 0
        self.bundle: dict[str, str] = {}
        self._session, self._mark = session, mark
        self._results: dict[int, str] = {}  # by output record

    def renew(self, scene: Scene) -> bool:
        """Draws the copy again, and returns whether it has changed."""
        overview = scene.outline.overview
        remarks = {
            "This copy was made in mid-run. After a restart, %recover draws the plan as it is.": overview.activity,
            f"If the run is still going, a terminal reaches it: orchestrate-kit pause -p {overview.name}, "
            f"or orchestrate-kit answer -p {overview.name} TASK TEXT.": overview.activity,
            "The plan has moved on since the report below was printed.": scene.report_is_old,
            overview.failure: overview.failure,
            scene.doubt: scene.doubt,
        }
        can_read = not (overview.activity or scene.doubt)
        tree = TextTree(
            scene.outline,
            whole_result=lambda task: self._whole_result(task, can_read),
            remarks=[text for text, applies in remarks.items() if applies],
        )
        if (plain := tree.as_plain()) == self.bundle.get("text/plain"):
            return False
        self.version += 1
        self.bundle = {"text/plain": plain, "text/html": tree.as_html(f"{self._mark} ok-version-{self.version}")}
        return True

    def _whole_result(self, task: Task, can_read: bool) -> list[Line]:
        """The lines that show a task's result. A parent has none if its result is made from its children's."""
        source = task.source
        output = source.status.output
        if not (output and task.has_result and source.has_own_result) or source.children:
            return []
        if not output.headline.endswith("…"):
            return lines_of_preview(output.preview)
        if output.record not in self._results and can_read:
            with suppress(PlanError):
                text = printable(self._session.send(ReadResultText(task.id)) or output.preview).strip()
                if (over := len(text) - LONGEST_RESULT) > 0:
                    text = f"{text[:LONGEST_RESULT]}… [{over:,} more characters: %plan show {word(task.id)}]"
                self._results[output.record] = text
        return [self._results.get(output.record, output.preview)]
