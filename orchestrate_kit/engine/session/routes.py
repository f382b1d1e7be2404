"""Takes a command to whichever process can carry it out: the one that is running the plan, or else this one.

A holder may die between carrying out a command and answering. So a command that changes the plan carries a receipt
number, which is committed with its effects. Sent again, to a new holder or to the store itself, it is then recognised
and is not carried out twice.
"""

import time
import uuid
from abc import abstractmethod
from collections.abc import Mapping
from multiprocessing.connection import Connection
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar, cast

from msgspec import json

from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.record import Record
from orchestrate_kit.engine.session.replays import Replays
from orchestrate_kit.engine.session.session import Session
from orchestrate_kit.store.database import InUse
from orchestrate_kit.workers import channel

T = TypeVar("T")

MOST_TRIES = 10  # each waits a second for the store's lock


class Receipt(NamedTuple):
    """Comes with a command from another process."""

    number: str
    is_resent: bool


class Sender(NamedTuple):
    """What a command may need from the process that sent it, and that cannot be part of the command."""

    namespace: Mapping[str, Any]
    model_client: Any = None
    executor: Any = None
    receipt: Receipt | None = None
    replays: Replays | None = None  # another process's


class SessionCommand(Record, Generic[T], frozen=True, tag=True):
    """Something that a session can be asked, with a reply of type T. Any thread may `deliver` one."""

    writes: ClassVar[bool] = False  # what it changes is committed
    may_be_sent_on: ClassVar[bool] = True  # to another process that is running the plan, and has names of its own
    is_for_this_process: ClassVar[bool] = False  # even while another is running the plan

    @abstractmethod
    def execute(self, session: Session, sender: Sender) -> T:
        """Does the command in this process. It is called on the sender's thread."""

    def send_on(self, holder: "Holder") -> T:
        """Does the command while another process is running the plan."""
        if not self.may_be_sent_on:
            raise PlanError(f"{holder.description}, so this has to wait. Use `%plan wait` or `%plan pause` first.")
        return holder.ask(self)

    def deliver(self, session: Session, sender: Sender) -> T:
        if session.runs.is_running or self.is_for_this_process:
            return self.execute(session, sender)
        return Holder(session, sender).send_or_execute(self)


def answer(session: Session, runner: Sender, command: SessionCommand[T], replays: Replays, receipt: Receipt) -> object:
    """The holder's reply to another process. The command is done with the names of whoever started the run."""
    session.last_visit = time.monotonic()
    return command.execute(session, runner._replace(receipt=receipt, replays=replays)), replays


class Holder:
    """The other process that may be running the plan, as one command sees it."""

    description: str  # which process is running which plan, for messages
    _connection: Connection

    def __init__(self, session: Session, sender: Sender) -> None:
        self.session, self.sender = session, sender
        self._receipt: Receipt | None = None  # set once a holder may have had a command that writes

    def send_or_execute(self, command: SessionCommand[T]) -> T:
        for tries in range(1, MOST_TRIES + 1):
            try:
                with channel.connect(self.session.path) as self._connection:
                    self._take_greeting()
                    return command.send_on(self)
            except channel.Unanswered as unanswered:
                is_silent = unanswered.is_silent
            try:
                return command.execute(self.session, self.sender._replace(receipt=self._receipt))
            except InUse as in_use:  # a run may be just starting or ending
                if is_silent or tries == (MOST_TRIES if self._receipt else 2):
                    raise self._given_up(in_use, is_silent) from None
        raise AssertionError

    def _given_up(self, in_use: InUse, is_silent: bool) -> PlanError:
        silent = f"The plan `{self.session.path.stem}` is held by {in_use.holder}, which does not answer."
        message = f"{silent} Try again, or end that process and use `%recover`." if is_silent else str(in_use)
        return PlanError(message + " Your command had been sent, and may yet take effect." * bool(self._receipt))

    def _take_greeting(self) -> None:
        greeting = json.decode(channel.receive(self._connection), type=channel.Greeting)
        self.description = f"`{self.session.path.stem}` is being run by process {greeting.process}"
        if greeting.version != channel.VERSION:
            raise PlanError(
                f"{self.description}, which has another version of orchestrate_kit. Use that version to reach it, wait "
                f"for its run to end, or pause it with `kill {greeting.process}`."
            )
        if not self.session.runs.watch_other_run():
            raise channel.Unanswered  # we have reached our own socket, and the session takes the command directly

    def ask(self, command: SessionCommand[T]) -> T:
        """Has the holder execute a command. A connection carries only one."""
        namespace, receipt = self.sender.namespace, self._receipt or Receipt(uuid.uuid4().hex, False)
        request = channel.packed((command, self.session.replays, receipt), namespace)
        try:
            self._connection.send_bytes(request)
        except OSError:
            raise channel.Unanswered from None
        self._receipt = receipt._replace(is_resent=True) if command.writes else None
        error, outcome = channel.unpacked(channel.receive(self._connection), namespace)
        if error:
            raise error
        reply, replays = outcome
        self.session.replays = replays if command.writes else self.session.replays
        return cast(T, reply)
