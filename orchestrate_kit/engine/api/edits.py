"""The commands that define a plan, or change its definition."""

from collections.abc import Callable
from dataclasses import replace as replace_fields
from pathlib import Path

from orchestrate_kit.core.record import Record, replace
from orchestrate_kit.core.spec import Document
from orchestrate_kit.core.task import Definition, Status
from orchestrate_kit.engine.api.commands import Command, CommandContext
from orchestrate_kit.engine.define.written import Edit, apply, define, definitions_of, merged, written_tasks
from orchestrate_kit.engine.kinds.registry import context_for
from orchestrate_kit.engine.session.routes import Holder, Sender
from orchestrate_kit.engine.session.session import Session
from orchestrate_kit.engine.session.thread import on_engine
from orchestrate_kit.engine.state.plan_state import PlanState
from orchestrate_kit.readers.native import Source
from orchestrate_kit.store.journal import Journal
from orchestrate_kit.store.records import PlanRecord


class _Edit(Command[Edit], frozen=True):
    """An edit pauses a run. It takes no receipt, since making it twice does no harm."""

    writes = True

    def execute(self, session: Session, sender: Sender) -> Edit:
        def edit() -> Edit:
            if made := session.create_or_change(
                lambda state: self.carry_out(CommandContext.of(session, sender, state))
            ):
                session.runs.pause("The plan was edited.")
            return made

        return on_engine(edit)


class Define(_Edit, frozen=True):
    """Defines or updates the plan. A first definition that is refused leaves no store behind."""

    source: Source
    settings: Document | None = None  # plan keys to add to those of `source`
    is_addition: bool = False  # merge it into the plan as it stands

    def carry_out(self, context: CommandContext) -> Edit:
        edit = define(context.tools, self._whole(context.state.document))
        if not self.is_addition:
            context.replays.start_again()
        return edit

    def send_on(self, holder: Holder) -> Edit:
        """The plan's names are ours, so we resolve them, against a copy in memory of what the holder has."""
        written, session, sender = holder.ask(ReadWritten()), holder.session, holder.sender
        state, source = PlanState(Journal(session.path)), self._whole(lambda: written.document)
        state.plan = written.plan
        state.machine.dormant = {one.id: (one, Status()) for one in written.dormant}
        for definition in written.live:
            state.machine.add(definition)
        definitions = definitions_of(context_for(state, sender.namespace), source)
        edit = ApplyEdit(source.document, definitions).deliver(session, sender)
        if not self.is_addition:
            session.replays.start_again()
        return edit

    def _whole(self, present: Callable[[], Document]) -> Source:
        document = self.source.document
        if self.is_addition:
            document = merged(present(), document)
        elif self.source.is_imported:  # reading the file again must not take away what the plan was given
            document = merged(present().model_copy(update={"tasks": {}, "context": ""}), document)
        if settings := self.settings:
            defaults = {"defaults": settings.defaults.over(document.defaults)} if settings.defaults else {}
            document = merged(document, settings.model_copy(update=defaults))
        return replace_fields(self.source, document=document)


class Written(Record, frozen=True):
    """What another process has to know of a plan to work out an edit to it."""

    plan: PlanRecord
    document: Document
    live: list[Definition]
    dormant: list[Definition]


class ReadWritten(Command[Written], frozen=True):
    def carry_out(self, context: CommandContext) -> Written:
        state = context.state
        dormant = [one for one, _ in state.machine.dormant.values() if not (one.spawned or one.row)]
        return Written(
            state.plan, state.document(), [task.definition for task in written_tasks(state.machine)], dormant
        )


class ApplyEdit(_Edit, frozen=True):
    """A `Define` whose names have been resolved, so that a process without those names can apply it."""

    document: Document
    definitions: dict[str, Definition]

    def carry_out(self, context: CommandContext) -> Edit:
        return apply(context.state, self.document, self.definitions)


class ReadPythonFile(Command[Path | None], frozen=True):
    """The file that holds the plan's names on the command line, which is remembered from one command to the next."""

    def carry_out(self, context: CommandContext) -> Path | None:
        state = context.state
        return state.path(state.plan.python_file) if state.plan.python_file else None


class SetPythonFile(Command[None], frozen=True):
    writes = True
    path: Path

    def carry_out(self, context: CommandContext) -> None:
        state = context.state
        state.set_plan(replace(state.plan, python_file=state.portable(self.path)))
