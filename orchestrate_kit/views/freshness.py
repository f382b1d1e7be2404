"""Notices the two things that put a tree out of date without any command: another process, and the notebook's code."""

from orchestrate_kit.client import SessionClient
from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.wording import listing
from orchestrate_kit.engine.api.commands import LookAtFile
from orchestrate_kit.engine.api.queries import FindNamesUsed, FindStale
from orchestrate_kit.reports.explain import progress
from orchestrate_kit.reports.overview import Overview
from orchestrate_kit.store.database import Stamp

MOST_CHECKED = 5000  # finished tasks. Checking more would hold up the cell that defined a name again.


class OtherProcesses:
    """Notices that another process has changed the store. It waits for that to finish, since reading takes a lock."""

    def __init__(self, session: SessionClient) -> None:
        self._session = session
        self._before: Stamp | None = None  # at the previous look
        self._shown: Stamp | None = None  # when the tree was last drawn

    def have_changed(self) -> bool:
        """Whether the tree should be drawn again. Call this about once a second."""
        before, now = self._before, self._session.send(LookAtFile())
        self._before = now
        has_log = [len(stamp or ()) > 1 for stamp in (now, self._shown)]  # from its first commit until it is closed
        is_news = now != self._shown and (now in (before, ()) or has_log == [True, False])
        self._shown = now if is_news else self._shown
        return is_news


class NotebookEdits:
    """Finds the results that went stale when a name that the plan uses was defined again.

    Checking evaluates the plan's expressions, so it is done only when there is cause: between cells, or after a click.
    """

    def __init__(self, session: SessionClient, is_checked: bool) -> None:
        self.notices: tuple[str, ...] = ()
        self._session, self._is_checked = session, is_checked
        self._bound = self._bindings()
        self._used: tuple[object, set[str]] = (None, set())
        self._stale: dict[str, tuple[int, str]] = {}  # by task: the attempt that is stale, and why

    def _bindings(self) -> dict[str, int]:
        return {name: id(value) for name, value in list(self._session.namespace.items()) if name[:1] != "_"}

    def check(self, overview: Overview, has_cause: bool = False) -> bool:
        """Looks for stale results, if a name was bound again or `has_cause` is set. Returns whether there is news."""
        before, self._bound = self._bound, self._bindings()
        rebound = {name for name, _ in self._bound.items() - before.items()}
        is_due, self._is_checked = has_cause or not self._is_checked, True
        try:
            if not overview.has_run or not (rebound or is_due):
                return False
            if self._used[0] is not overview.shape and rebound:
                self._used = (overview.shape, self._session.send(FindNamesUsed()))
            edited = sorted(rebound & self._used[1])
            if progress(overview)[0] > MOST_CHECKED:
                if edited:
                    self.notices = (f"{listing(edited)} changed, so results may be stale. `%plan why` finds out.",)
                return bool(edited)
            if not (edited or is_due):
                return False
            reasons, _ = self._session.send(FindStale())
        except PlanError:  # the store is in use, and the tree says so already
            return False
        known, tasks = self._stale, overview.tasks
        self._stale = {task: (tasks[task].status.attempt, why) for task, why in reasons.items() if task in tasks}
        return self._stale != known

    def marked(self, overview: Overview) -> Overview:
        tasks = overview.tasks
        if overview.activity:
            self.notices = ()
        reasons = {
            task: why
            for task, (attempt, why) in self._stale.items()
            if task in tasks and tasks[task].status.attempt == attempt and not tasks[task].runnable
        }
        return overview.with_stale(reasons) if reasons else overview
