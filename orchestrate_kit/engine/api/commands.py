"""Commands are the only way in to a session. Each is plain data, and its type says what the reply is.

Those here define a plan and control its runs. `decisions.py` has what a person says about a task, and `queries.py` has
the commands that only read.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from dataclasses import replace as replace_fields
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.events import Options
from orchestrate_kit.core.lazy import lazy
from orchestrate_kit.core.record import Record
from orchestrate_kit.core.spec import Document
from orchestrate_kit.core.task import Definition, Status
from orchestrate_kit.core.tree import Task
from orchestrate_kit.engine.api.replays import Replays
from orchestrate_kit.engine.define.written import Edit, apply, define, definitions_of, merged, written_tasks
from orchestrate_kit.engine.kinds.registry import context_for
from orchestrate_kit.engine.run.recovery import Recovery
from orchestrate_kit.engine.snapshots import Snapshot
from orchestrate_kit.engine.state.context import RunContext
from orchestrate_kit.engine.state.plan_state import PlanState
from orchestrate_kit.readers.native import Source
from orchestrate_kit.store.database import Stamp
from orchestrate_kit.store.journal import Journal
from orchestrate_kit.store.records import PlanRecord

T = TypeVar("T")


@dataclass
class CommandContext:
    """What a command may use."""

    state: PlanState
    namespace: Mapping[str, Any]  # of whoever sent the command
    model_client: Any
    replays: Replays
    discard: Callable[[str], None]  # gives up a task's attempt under way, if it has one
    snapshot: "Callable[[TakeSnapshot], Snapshot]"

    @lazy
    def tools(self) -> RunContext:
        return context_for(self.state, self.namespace, self.model_client)

    def task(self, name: str, seen: str | None = None) -> Task:
        """`seen` is the task's version as it was on a person's screen. It is refused if it has another one now."""
        task = self.state.find(name)
        if seen not in (None, task.version):
            raise PlanError(f"Nothing was done, because `{task.id}` has changed since you saw it. Look at it again.")
        return task


class Command(Record, Generic[T], frozen=True, tag=True):
    writes: ClassVar[bool] = False  # what it changes is committed. If it raises, it must not have changed anything.
    reads_journal: ClassVar[bool] = False  # it needs more of the store than the state in memory points to
    may_be_sent_on: ClassVar[bool] = True  # to another process that is running the plan, and has names of its own
    needs_store_alone: ClassVar[bool] = False  # no run may be under way, and the state is read anew afterwards

    def carry_out(self, context: CommandContext) -> T:
        """Runs on the engine's thread. The session itself carries out the commands that do not override this."""
        raise NotImplementedError


class Define(Command[Edit], frozen=True):
    """Defines or updates the plan. That pauses a run. A first definition that is refused leaves no store behind."""

    writes = True
    source: Source
    settings: Document | None = None  # plan keys to add to those of `source`
    is_addition: bool = False  # merge it into the plan as it stands

    def carry_out(self, context: CommandContext) -> Edit:
        edit = define(context.tools, self._whole(context.state.document))
        if not self.is_addition:
            context.replays.start_again()
        return edit

    def resolved(self, written: "Written", store: Path, namespace: Mapping[str, Any]) -> "ApplyEdit":
        """The same edit, in a form that a process without our names can apply. It does not open the store."""
        state, source = PlanState(Journal(store)), self._whole(lambda: written.document)
        state.plan = written.plan
        state.machine.dormant = {one.id: (one, Status()) for one in written.dormant}
        for definition in written.live:
            state.machine.add(definition)
        return ApplyEdit(source.document, definitions_of(context_for(state, namespace), source))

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


class ApplyEdit(Command[Edit], frozen=True):
    writes = True
    document: Document
    definitions: dict[str, Definition]

    def carry_out(self, context: CommandContext) -> Edit:
        return apply(context.state, self.document, self.definitions)


class StartRun(Command[None], frozen=True):
    """Starts a run in the background. With no options, it goes on within the limits that the last run was given."""

    writes = True
    options: Options | None = None
    only: tuple[str, ...] = ()  # within those limits: see `Options`


class Pause(Command[None], frozen=True):
    why: str
    now: bool = False


class Wait(Command[Snapshot | None], frozen=True):
    """Gives the plan as the latest run left it, or None if that run has not ended within so many seconds."""

    seconds: float


class LookAtFile(Command[Stamp | None], frozen=True):
    """Gives None if the store is as this session left it, and otherwise the stamp of its files. It takes no
    lock, so it never gets in the way of another process."""


class TakeSnapshot(Command[Snapshot], frozen=True):
    first: int = 0
    count: int | None = None  # by default, all the tasks from `first` on
    with_all_tallies: bool = False  # also those of the rows that are not made


class TakeRecovery(Command[Recovery], frozen=True):
    """What recovery has changed since this was last asked. With `peek`, it will be reported again."""

    writes = True
    peek: bool = False


class Sql(Command[Any], frozen=True):
    """Gives a DataFrame. It runs on the sender's own thread, so that a slow query does not hold up a run."""

    query: str
