"""Tells a new answer or rejection from one that is only being said again, because a notebook is run from the top."""

from collections import Counter
from collections.abc import Sequence

from orchestrate_kit.core.task import Reason, State
from orchestrate_kit.core.tree import Task
from orchestrate_kit.engine.state.plan_state import PlanState
from orchestrate_kit.store.records import Decisions


class Replays:
    """The same words can rightly be said twice: "yes" may answer two questions. So each time that the plan is defined,
    we start counting. Words are a replay until they have been said as often as the store has them."""

    def __init__(self) -> None:
        self._counts: Counter[tuple[str, str]] | None = None  # None until this process defines the plan

    def start_again(self) -> None:
        self._counts = Counter()

    def is_old_answer(self, state: PlanState, task: Task, text: str) -> bool:
        earlier = [answer for _, answer in _behind(state, task).answers]
        return self._is_replay(task, text, earlier) or (text in earlier and task.status.reason is not Reason.QUESTION)

    def is_old_rejection(self, state: PlanState, task: Task, note: str) -> bool:
        earlier = _behind(state, task).rejections
        top = [task, *task.ancestors()][-1]
        is_settled = top.status.state is State.COMPLETED or not task.status.finished  # accepted, or being done again
        return self._is_replay(task, note, earlier) or (note in earlier and is_settled)

    def is_old_override(self, state: PlanState, task: Task, digest: str) -> bool:
        """Whether this value was set before and then rejected. Setting it again would undo that rejection."""
        stages = state.decisions_before(task.definition, state.journal.next_seq)
        rejected = [
            state.output(first.override).digest
            for first, second, third in zip(stages, stages[1:], stages[2:], strict=False)
            if first.override and not second.override and len(third.rejections) > len(second.rejections)
        ]
        return self._is_replay(task, digest, rejected)

    def is_old_amount(self, usd: float, earlier: Sequence[float]) -> bool:
        """For `reconcile`, which must not apply an old bill to calls that have been lost since."""
        return self._is_replay(None, str(usd), list(map(str, earlier)))

    def _is_replay(self, task: Task | None, words: str, earlier: Sequence[str]) -> bool:
        if self._counts is None:
            return False
        key = (task.definition.stable_id if task else "", words)
        self._counts[key] = min(self._counts[key], earlier.count(words)) + 1
        return self._counts[key] <= earlier.count(words)


def _behind(state: PlanState, task: Task) -> Decisions:
    """What a person had said when the task's present result was made, or what they have said so far if it has none.
    An edit clears what was said, but undoing the edit brings back the result that it led to."""
    own = (one for one in task.subtree() if not one.definition.kind.holds_tasks)
    newest = max((one.status.output.record for one in own if one.status.output), default=0)
    if not (task.status.finished and newest):
        return state.decisions(task.definition)
    return state.decisions_before(task.definition, newest)[-1]
