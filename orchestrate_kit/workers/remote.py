"""What a cluster's worker runs. Large values reach it as parcels, which it keeps for later work items."""

import pickle
import threading
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from orchestrate_kit.core.attempt import Failure, Stop, Transcript
from orchestrate_kit.core.reads import Accesses
from orchestrate_kit.workers.functions import describe, interrupted
from orchestrate_kit.workers.pickler import stand_in_for_notebook
from orchestrate_kit.workers.work_items import WorkItem

KEPT_BYTES = 512 * 2**20

_kept: OrderedDict[str, bytes] = OrderedDict()
_keeping = threading.Lock()
_at_hand = threading.local()


class Answer(NamedTuple):
    value: Any
    stop: Stop | None
    transcript: list[tuple[str, str]]
    accesses: Sequence[Accesses] = ()

    def unpack(self, into: Transcript) -> Any:
        for label, text in self.transcript:
            into.add(label, text)
        into.accesses += self.accesses
        if self.stop:
            raise self.stop
        return self.value


class Parcel(NamedTuple):
    """A pickled value. When a work item that holds a parcel is unpickled, the parcel turns into the value itself."""

    data: bytes
    digest: str = ""  # set only for a large value, which is sent separately from the work item

    def __reduce__(self) -> tuple[Any, ...]:
        return (_open, (self.digest,)) if self.digest else (pickle.loads, (self.data,))


def _open(digest: str) -> Any:
    return pickle.loads(_at_hand.parcels[digest])


def serve(item: WorkItem, notebook_folder: Path) -> Answer:
    transcript, value, stop = Transcript(), None, None
    try:
        value = item.run_on_worker(transcript, notebook_folder)
    except Stop as stopped:
        stop = stopped
    except KeyboardInterrupt:
        stop = interrupted()
    except Exception as error:
        stop = Failure(describe(error))
    return Answer(value, stop, transcript.read(), transcript.accesses)


def serve_pickled(data: bytes, parcels: Mapping[str, bytes | None], notebook_folder: Path) -> Answer | None:
    """Unpickles a work item and runs it.

    `parcels` maps each digest to its bytes, or to None if this worker may have them already. If it does not, nothing is
    run and None is returned, so that the caller can send the bytes.
    """
    _at_hand.parcels = {digest: _keep(digest, sent) for digest, sent in parcels.items()}
    try:
        if None in _at_hand.parcels.values():
            return None
        item, cells = pickle.loads(data)
    except Exception as error:
        return Answer(None, Failure(f"The worker cannot load the function or its inputs. {describe(error)}"), [])
    finally:
        del _at_hand.parcels
    stand_in_for_notebook(cells)
    return serve(item, notebook_folder)


def _keep(digest: str, sent: bytes | None) -> bytes | None:
    with _keeping:
        if data := sent or _kept.get(digest):
            _kept[digest] = data
            _kept.move_to_end(digest)
        while sent and len(_kept) > 1 and sum(map(len, _kept.values())) > KEPT_BYTES:
            _kept.popitem(last=False)
        return data
