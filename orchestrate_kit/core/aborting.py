"""The rule that ends a run once over half of its critical path is blocked."""

from orchestrate_kit.core import fan_outs, graph
from orchestrate_kit.core.machine import Machine
from orchestrate_kit.core.tree import Task

FREE_ANALYSES = 5
TASKS_ANALYSED_PER_TURN = 2


class AbortRule:
    """Testing the rule takes time for every task of the plan. So it is tested only after a failure, and when very many
    tasks of a large plan fail, their failures are left to gather and are tested together a few turns later."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._suspects: set[Task] = set()  # tasks that have failed, and fan-outs with a failed row
        self._is_due = False
        self._turns = self._analyses = 0

    def note_failure(self, task: Task) -> None:
        self._suspects.add(fan_outs.written_as(task, self._machine.tasks)[0])

    def applies(self) -> bool:
        """A row's failure counts only once its whole fan-out has come to an end."""
        self._turns += 1
        if self._suspects and (ended := [task for task in self._suspects if task.status.failed or task.is_stuck]):
            self._suspects.difference_update(ended)
            self._is_due = True
        tasks, machine = self._machine.tasks, self._machine
        if not self._is_due or self._analyses >= FREE_ANALYSES + self._turns * TASKS_ANALYSED_PER_TURN / len(tasks):
            return False
        self._analyses, self._is_due = self._analyses + 1, False
        written = (task for task in tasks.values() if not task.definition.template_id)
        failed = [
            task for task in written if task.status.failed or (task.definition.kind.is_template and task.is_stuck)
        ]
        schedule = machine.shape.schedule_for(tasks.values())
        return schedule.mostly_blocked(graph.stranded(machine.shape, tasks, failed))
