"""The errors that a user can mend."""

from orchestrate_kit.core.wording import printable


class PlanError(Exception):
    """Something is wrong with a plan or a call, and the message says what to do about it."""

    def _render_traceback_(self) -> list[str]:
        """IPython shows this in place of a traceback, which would only list our own frames."""
        return [f"PlanError: {printable(str(self))}"]


class PlanWarning(UserWarning):
    """The plan works, but perhaps not as its author expects."""


class MissingName(PlanError):
    """A function, class or variable that the plan uses is not defined at the moment."""

    def __init__(self, name: str, hint: str = "") -> None:
        super().__init__(name, hint)
        self.name = name
        self.hint = hint

    def __str__(self) -> str:
        return f"`{self.name}` is not defined.{self.hint}"


class NotReloaded(MissingName):
    """The code in a module's file is not yet defined here, so the tasks that use the module wait."""

    def __str__(self) -> str:
        return f"The module `{self.name}` has been edited since it was imported. Reload it, or restart the kernel."


class Mistake(PlanError):
    """A mistake in one key of one task. Whoever knows the source text can add the line."""

    def __init__(self, task: str, key: str, problem: str) -> None:
        super().__init__(f"Task `{task}`: {problem}")
        self.task, self.key, self.problem = task, key, problem

    def __reduce__(self) -> tuple[object, ...]:
        return Mistake, (self.task, self.key, self.problem)
