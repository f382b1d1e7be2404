"""The Python file that holds a plan's names on the command line, which is remembered from one command to the next."""

from pathlib import Path

from orchestrate_kit.core.record import replace
from orchestrate_kit.engine.api.commands import Command, CommandContext


class ReadPythonFile(Command[Path | None], frozen=True):
    def carry_out(self, context: CommandContext) -> Path | None:
        state = context.state
        return state.path(state.plan.python_file) if state.plan.python_file else None


class SetPythonFile(Command[None], frozen=True):
    writes = True
    path: Path

    def carry_out(self, context: CommandContext) -> None:
        state = context.state
        state.set_plan(replace(state.plan, python_file=state.portable(self.path)))
