"""Takes a command to whichever process can carry it out: the one that is running the plan, or else this one.

A holder may die between carrying out a command and answering. So a command that changes the plan carries a receipt
number, which is committed with its effects. Sent again, to a new holder or to the store itself, it is then recognised
and is not carried out twice.
"""

import uuid
from multiprocessing.connection import Connection
from typing import Any, TypeVar, cast

from msgspec import json

from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.engine.api import commands
from orchestrate_kit.engine.api.commands import Command
from orchestrate_kit.engine.run.recovery import Recovery
from orchestrate_kit.engine.session.session import Receipt, Sender, Session
from orchestrate_kit.store.database import InUse
from orchestrate_kit.workers import channel

T = TypeVar("T")

MOST_TRIES = 10  # each waits a second for the store's lock
SHORTEST_WAIT = 0.3  # seconds; every `Wait` is a new connection


def deliver(session: Session, command: Command[T], sender: Sender) -> T:
    if session.is_running or isinstance(command, commands.LookAtFile):
        return session.send(command, sender)
    return cast(T, _Delivery(session, command, sender).result())


class _Delivery:
    def __init__(self, session: Session, command: Command[Any], sender: Sender) -> None:
        self._session, self._command, self._sender = session, command, sender
        self._receipt: Receipt | None = None  # set once a holder may have had the command

    def result(self) -> object:
        for tries in range(1, MOST_TRIES + 1):
            try:
                with channel.connect(self._session.path) as connection:
                    return self._from_holder(connection)
            except channel.Unanswered as unanswered:
                is_silent = unanswered.is_silent
            try:
                return self._session.send(self._command, self._sender._replace(receipt=self._receipt))
            except InUse as in_use:  # a run may be just starting or ending
                if is_silent or tries == (MOST_TRIES if self._receipt else 2):
                    raise self._given_up(in_use, is_silent) from None
        raise AssertionError

    def _given_up(self, in_use: InUse, is_silent: bool) -> PlanError:
        silent = f"The plan `{self._session.path.stem}` is held by {in_use.holder}, which does not answer."
        message = f"{silent} Try again, or end that process and use `%recover`." if is_silent else str(in_use)
        return PlanError(message + " Your command had been sent, and may yet take effect." * bool(self._receipt))

    def _from_holder(self, connection: Connection) -> object:
        session, command, sender = self._session, self._command, self._sender
        holder = json.decode(channel.receive(connection), type=channel.Greeting)
        running = f"`{session.path.stem}` is being run by process {holder.process}"
        if holder.version != channel.VERSION:
            raise PlanError(
                f"{running}, which has another version of orchestrate_kit. Use that version to reach it, wait for its "
                f"run to end, or pause it with `kill {holder.process}`."
            )
        if not session.watch_other_run():
            raise channel.Unanswered  # we have reached our own socket, and the session takes the command directly
        match command:
            case commands.TakeRecovery():
                return Recovery()
            case commands.Define():  # its names are ours, so the holder gets the edit with them resolved
                written = self._ask(connection, commands.ReadWritten())
                edit = deliver(session, command.resolved(written, session.path, sender.namespace), sender)
                if not command.is_addition:
                    session.replays.start_again()
                return edit
            case commands.StartRun():
                if (activity := self._ask(connection, commands.TakeSnapshot(0, 0)).activity) and not activity.stopping:
                    raise PlanError(f"{running} already. Use `%plan wait` or `%plan pause`.")
                while not deliver(session, commands.Wait(1), sender):  # for its attempts under way
                    pass
                return deliver(session, command, sender)
            case commands.Wait(seconds):
                return self._ask(connection, commands.Wait(max(seconds, SHORTEST_WAIT)))
            case _ if not command.may_be_sent_on:
                raise PlanError(f"{running}, so this has to wait. Use `%plan wait` or `%plan pause` first.")
        return self._ask(connection, command)

    def _ask(self, connection: Connection, command: Command[T]) -> T:
        namespace, receipt = self._sender.namespace, self._receipt or Receipt(uuid.uuid4().hex, False)
        request = channel.packed((command, self._session.replays, receipt), namespace)
        try:
            connection.send_bytes(request)
        except OSError:
            raise channel.Unanswered from None
        self._receipt = receipt._replace(is_resent=True) if command.writes else None
        error, answer = channel.unpacked(channel.receive(connection), namespace)
        if error:
            raise error
        reply, replays = answer
        self._session.replays = replays if command.writes else self._session.replays
        return cast(T, reply)
