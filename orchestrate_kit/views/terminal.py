"""Progress in a terminal: a live tree on a screen, and plain lines in a log."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from rich.console import Console
from rich.live import Live

from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.tree import Task
from orchestrate_kit.core.wording import printable, shorten
from orchestrate_kit.plan import Plan, session_of
from orchestrate_kit.reports.overview import DisplayStatus, Overview
from orchestrate_kit.views.outline import Outline
from orchestrate_kit.views.pacer import Pacer
from orchestrate_kit.views.text import TextTree

_NEWS = (
    DisplayStatus.RUNNING,
    DisplayStatus.READY,
    DisplayStatus.COMPLETED,
    DisplayStatus.FAILED,
    DisplayStatus.QUESTION,
    DisplayStatus.TOLERATED,
    DisplayStatus.SKIPPED,
    DisplayStatus.PILOT,
)


def print_tree(plan: Plan, console: Console) -> None:
    tree = TextTree(Outline(session_of(plan).overview()))
    console.print(tree.as_rich(console.width)) if console.is_terminal else print(tree.as_plain(160), file=console.file)


@contextmanager
def watching(plan: Plan, console: Console) -> Iterator[None]:
    """Shows the plan's progress for as long as the block lasts."""
    if not console.is_terminal:
        log = _Log(session_of(plan).overview(), console)
        with _repeating(lambda: log.update(session_of(plan).overview())):
            yield
        log.update(session_of(plan).overview())
        return
    live = Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False)

    def paint() -> None:
        tree = TextTree(Outline(session_of(plan).overview()), max(5, console.height - 3))
        live.update(tree.as_rich(console.width), refresh=True)

    with live, _repeating(paint):
        yield
    print_tree(plan, console)


@contextmanager
def _repeating(paint: Callable[[], None]) -> Iterator[None]:
    done, pacer = threading.Event(), Pacer()

    def repeat() -> None:
        with suppress(PlanError):  # a store error is reported by the run itself
            while not done.wait(pacer.rest):
                with pacer:
                    paint()

    thread = threading.Thread(target=repeat, name="orchestrate_kit progress", daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


class _Log:
    """Prints a line whenever a task reaches one of the display statuses in `_NEWS`, or does so in a new attempt."""

    def __init__(self, overview: Overview, console: Console) -> None:
        self._overview, self._file = overview, console.file

    def update(self, now: Overview) -> None:
        before, self._overview, news = self._overview, now, list[tuple[int, int, str]]()
        for task, old in now.moved_since(before):
            status = now.status(task)
            is_same = old and (before.status(old), old.status.attempt) == (status, task.status.attempt)
            if status in _NEWS and not is_same:
                line = f"{status:<9}  {task.id}  {shorten(now.cause(task), 200)}"
                news.append((_latest_attempt(task), -task.id.count("/"), printable(line).rstrip()))
        for *_, line in sorted(news, key=lambda one: one[:2]):  # a finished parent comes after its children
            print(line, file=self._file, flush=True)


def _latest_attempt(task: Task) -> int:
    return max(member.status.attempt for member in task.subtree()) if task.status.finished else task.status.attempt
