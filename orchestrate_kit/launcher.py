"""Starts a run in a process of its own. `detached.py` is that process."""

import json
import os
import pickle
import subprocess
import sys
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

import psutil

from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.events import Options
from orchestrate_kit.values import transfer
from orchestrate_kit.workers import channel, keeper, reaper

# The fork makes the run no child of ours, so nothing that ends our children can find it.
_PROGRAM = "__import__('os').fork() or __import__('orchestrate_kit.detached').detached.main()"
_SOFTWARE = f"{channel.VERSION} {sys.prefix} {sys.version}"  # pickled functions need the very same
_PROVIDERS = ("ANTHROPIC_", "OPENAI_")
STARTED = b"started"


class Setup(NamedTuple):
    """All that a detached run takes from the process that starts it. It holds credentials: never write it to disk."""

    origin: int  # the id of that process
    folder: str
    import_path: list[str]
    environment: dict[str, str]
    inherited: dict[str, str]  # the environment that that process began with
    fingerprints: transfer.Fingerprints  # of the names in `notebook`
    client: str  # pickled, in hexadecimal
    notebook: bytes = b""  # pickled

    @classmethod
    def of_this_process(cls, used: Collection[str], namespace: Mapping[str, Any], client: Any) -> Self:
        (notebook, fingerprints), packed_client = transfer.pack(used, namespace), transfer.pack_client(client)
        place = (os.getcwd(), list(map(os.path.abspath, sys.path)))
        environments = (dict(os.environ), psutil.Process().environ())
        return cls(os.getpid(), *place, *environments, fingerprints, packed_client.hex(), notebook)

    def keep_for(self, store: Path) -> None:
        """All but the notebook goes as a line of JSON, so that it can be looked at without unpickling anything."""
        keeper.keep(store, json.dumps([_SOFTWARE, *self[:-1]]).encode() + b"\n" + self.notebook)

    @classmethod
    def kept_for(cls, store: Path, with_notebook: bool = False) -> Self | None:
        """That of the store's latest detached run, if a keeper still has it and the software is the same."""
        head, is_whole, notebook = keeper.fetch(store, first_line_only=not with_notebook).partition(b"\n")
        software, *fields = json.loads(head) if is_whole else [None]
        return cls._make([*fields, notebook]) if software == _SOFTWARE else None

    def supplies(self, used: Collection[str], namespace: Mapping[str, Any]) -> bool:
        """Whether this setup has a name that the plan needs and the namespace lacks."""
        return any(name in self.fingerprints and name not in namespace for name in used)

    def differences(self, used: Collection[str], namespace: Mapping[str, Any]) -> list[str]:
        """The names that the plan needs, and that the namespace defines otherwise than this setup does."""
        defined = {name: namespace[name] for name in sorted({*used, *self.fingerprints}) if name in namespace}
        return [
            name
            for name, parts in transfer.fingerprints_of(defined, namespace).items()
            if not parts.items() <= self.fingerprints.get(name, {}).items()  # it may lack some of what it reads
        ]

    def updated(self, client: Any) -> Self:
        """With our own client, if we have one, and the variables that are set otherwise than the origin found them.

        A provider's variables are taken all from here or all from there, so that no key is sent to another's URL.
        """
        ours = {name: value for name, value in os.environ.items() if self.inherited.get(name) != value}
        providers = tuple(prefix for prefix in _PROVIDERS if any(name.startswith(prefix) for name in ours))
        environment = {name: value for name, value in self.environment.items() if not name.startswith(providers)}
        environment |= ours | {name: value for name, value in os.environ.items() if name.startswith(providers)}
        return self._replace(
            environment=environment, client=self.client if client is None else transfer.pack_client(client).hex()
        )


def log_of(store: Path) -> Path:
    """Where the process writes whatever goes wrong. It is removed if it stays empty."""
    return store.with_name(f"{store.name}.log")


def launch(store: Path, options: Options, setup: Setup) -> None:
    """Returns once the run has begun, and raises PlanError if it cannot. `setup` goes through a pipe."""
    environment = {name: value for name, value in setup.environment.items() if name != reaper.MARK}
    environment["PYTHONPATH"] = os.pathsep.join(setup.import_path)
    try:
        channel.address_of(store)
        with log_of(store).open("ab") as log:
            done = subprocess.run(
                [sys.executable, "-P", "-c", _PROGRAM, store],
                input=pickle.dumps((options, setup)),
                stdout=subprocess.PIPE,
                stderr=log,
                cwd=setup.folder,
                env=environment,
                start_new_session=True,
            )
    except OSError as error:
        raise PlanError(f"The run cannot be detached: {error}.") from None
    if done.stdout != STARTED:
        raise PlanError(
            done.stdout.decode(errors="replace") or f"The run's process did not start. See {log_of(store)}."
        )
