"""Keeps the cost of watching a run small, whatever the size of the plan."""

import time

SHORTEST_REST = 0.2  # seconds
REST_PER_SECOND_OF_WORK = 25


class Pacer:
    """Times each paint that is made inside it, and says how long to rest before the next."""

    def __init__(self) -> None:
        self.rest = SHORTEST_REST
        self._began = 0.0

    def __enter__(self) -> None:
        self._began = time.perf_counter()

    def __exit__(self, *_: object) -> None:
        self.rest = min(
            10.0, max(SHORTEST_REST, (time.perf_counter() - self._began) * REST_PER_SECOND_OF_WORK)
        )
