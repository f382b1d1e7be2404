"""Keeps the cost of watching a run small, whatever the size of the plan."""

import time

SHORTEST_REST = 0.2  # seconds
REST_PER_SECOND_OF_WORK = 40


class Pacer:
    """A context manager that times each repaint, and sets `rest` to the seconds to wait before the next one."""

    def __init__(self) -> None:
        self.rest = SHORTEST_REST
        self._began = 0.0
        self._previous = 0.0

    def __enter__(self) -> None:
        self._began = time.thread_time()  # not the wall clock: waiting for the engine costs the run nothing

    def __exit__(self, *_: object) -> None:
        work = time.thread_time() - self._began
        # One slow paint, such as the first after an edit, should not freeze the view.
        self.rest = max(SHORTEST_REST, min(work, self._previous) * REST_PER_SECOND_OF_WORK)
        self._previous = work
