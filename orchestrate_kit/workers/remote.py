"""What a cluster's worker runs. Large values reach it as parcels, which it keeps for later work items."""

import pickle
import threading
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from orchestrate_kit.core.attempt import Failure
from orchestrate_kit.workers.functions import Answer, describe
from orchestrate_kit.workers.pickler import stand_in_for_notebook
from orchestrate_kit.workers.work_items import WorkItem

KEPT_BYTES = 512 * 2**20

_kept: OrderedDict[str, bytes] = OrderedDict()
_keeping = threading.Lock()
_current = threading.local()


class Parcel(NamedTuple):
    """A pickled value. When a work item that holds a parcel is unpickled, the parcel turns into the value itself."""

    data: bytes
    digest: str = ""  # set only for a large value, which is sent separately from the work item

    def __reduce__(self) -> tuple[Any, ...]:
        return (_open, (self.digest,)) if self.digest else (pickle.loads, (self.data,))


def _open(digest: str) -> Any:
    return pickle.loads(_current.parcels[digest])


def serve(item: WorkItem, notebook_folder: Path) -> Answer:
    return Answer.of(lambda transcript: item.run_on_worker(transcript, notebook_folder))


def serve_pickled(data: bytes, parcels: Mapping[str, bytes | None], notebook_folder: Path) -> Answer | None:
    """Unpickles a work item and runs it.

    `parcels` maps each digest to its bytes, or to None if this worker may have them already. If it does not, nothing is
    run and None is returned, so that the caller can send the bytes.
    """
    _current.parcels = {digest: _keep(digest, sent) for digest, sent in parcels.items()}
    try:
        if None in _current.parcels.values():
            return None
        item, cells = pickle.loads(data)
    except Exception as error:
        return Answer(None, Failure(f"The worker cannot load the function or its inputs. {describe(error)}"), [])
    finally:
        del _current.parcels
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
