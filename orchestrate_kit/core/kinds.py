"""The kinds of task, with the traits by which the rest of the program tells them apart.

Code outside `engine/kinds/` asks for a trait, and never whether a task is an agent, a function or a command.
"""

from enum import StrEnum


class Kind(StrEnum):
    AGENT = "agent"
    PYTHON = "python"
    SHELL = "shell"
    VALUE = "value"
    GROUP = "group"
    FAN_OUT = "fan-out"
    CHECK = "check"
    LOOP = "loop"
    REDUCE = "reduce"
    LEVEL = "level"  # one round of a reduce: a fan-out over groups of values

    # The work that it does

    @property
    def calls_model(self) -> bool:
        """Its work is a conversation with a model, which is shown its inputs. That costs money and can be recorded."""
        return self is Kind.AGENT

    @property
    def has_tools(self) -> bool:
        """It uses the `tools` key. Other kinds may have that key from `defaults`, and ignore it."""
        return self is Kind.AGENT

    @property
    def delegates(self) -> bool:
        """Its subtasks are told its prompt. Those that it spawns share its `files` and its `decompose` limits."""
        return self is Kind.AGENT

    @property
    def gives_text(self) -> bool:
        """Its work gives text, which is stored so that an edited `output` class can parse it again."""
        return self is Kind.AGENT or self is Kind.SHELL

    @property
    def runs_in_sandbox(self) -> bool:
        """If the plan asks for a sandbox, all of its work runs there."""
        return self is Kind.SHELL

    @property
    def runs_code(self) -> bool:
        """Its work is the user's own code. Unless that has `calls`, it is sent to the run's executor, if any."""
        return self is Kind.PYTHON or self is Kind.SHELL

    @property
    def runs_in_chunks(self) -> bool:
        """Its work can be so quick that many attempts are best started and committed together."""
        return self is Kind.PYTHON

    # Its children and its result

    @property
    def holds_tasks(self) -> bool:
        """It does no work, and its result is made from those of its children."""
        return self is Kind.GROUP or self in _TEMPLATES

    @property
    def is_template(self) -> bool:
        """Its keys describe the children that it makes, and do not apply to the task itself."""
        return self in _TEMPLATES

    @property
    def has_rows(self) -> bool:
        """Its own output is a table, and it has a child for each row."""
        return self is Kind.FAN_OUT or self is Kind.LEVEL

    @property
    def has_rounds(self) -> bool:
        """It makes one child at a time, and is asked for the next when that one has completed."""
        return self is Kind.LOOP or self is Kind.REDUCE

    @property
    def has_result(self) -> bool:
        """A reader can ask for its result. Otherwise it only passes or fails."""
        return self is not Kind.CHECK

    @property
    def has_own_result(self) -> bool:
        return self.has_result and not self.holds_tasks

    @property
    def child_noun(self) -> str:
        return _TEMPLATES.get(self, "subtask")


_TEMPLATES = {Kind.FAN_OUT: "row", Kind.LOOP: "round", Kind.REDUCE: "level", Kind.LEVEL: "group"}
