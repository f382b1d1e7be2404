"""Lets a task that has been renamed or moved keep its stable id, and with that its results and a person's decisions.

A task with a new id takes the place of one that is gone, or that now does something else, if the two are written alike.
A wrong match cannot give a wrong result, since an output is still reused only under its own fingerprint.
"""

import re
from collections import defaultdict, deque
from collections.abc import Mapping, Set
from itertools import count

from orchestrate_kit.core.record import replace
from orchestrate_kit.core.spec import Spec
from orchestrate_kit.core.task import Definition, digest

_WORD = re.compile(r"[\w/-]+")
_SLOT = re.compile(r"\{\{.*?\}\}", re.DOTALL)


def with_identities(declared: Mapping[str, Definition], known: Mapping[str, Definition]) -> dict[str, Definition]:
    """`known` has the written tasks that the plan has or has had, those of the present plan first."""
    was = _matched(_specs(known), _specs(declared))
    taken, found = {known[old].stable_id for old in was.values()}, dict[str, Definition]()
    reserved = {one.stable_id for one in known.values()}
    for task, definition in declared.items():
        parent = found[definition.parent].stable_id if definition.parent else ""
        if task in was:
            before = known[was[task]]
            names = (
                _first_names(before.spec, definition.spec, before.first_names) if definition.kind.is_template else {}
            )
            found[task] = replace(definition, stable_id=before.stable_id, first_names=names)
            continue
        options = (digest(parent, definition.name, *[number] * bool(number)) for number in count())
        fresh = next(one for one in options if definition.implied or (one not in taken and one not in reserved))
        found[task] = replace(definition, stable_id=fresh)
        taken.add(fresh)
    return found


def _specs(definitions: Mapping[str, Definition]) -> dict[str, Spec]:
    """A group has lost its `tasks` to its children, so it is given their names back."""
    return {
        task: one.spec
        if one.spec.has_work or one.spec.tasks
        else Spec.model_construct(tasks=dict.fromkeys(one.subtasks))
        for task, one in definitions.items()
        if not one.implied
    }


def _matched(old: Mapping[str, Spec], new: Mapping[str, Spec]) -> dict[str, str]:
    """For each of the `new` that has a predecessor among the `old`, that one's key."""
    kept = {task: task for task in new if task in old}
    if not old or len(kept) == len(new):
        return kept
    renamed = {name for task in old.keys() ^ new.keys() for name in (task, task.rpartition("/")[2])}
    free: defaultdict[object, deque[str]] = defaultdict(deque)
    for task, spec in old.items():
        if task not in new or _gist(spec, renamed) != _gist(new[task], renamed):
            free[_gist(spec, renamed)].append(task)
    waiting = deque(task for task in new if task not in old)
    while waiting:
        task = waiting.popleft()
        if alike := free[_gist(new[task], renamed)]:
            same_name = (one for one in alike if one.rpartition("/")[2] == task.rpartition("/")[2])
            alike.remove(source := next(same_name, alike[0]))
            if kept.get(source) == source:  # its name has gone to another task, which may itself have been renamed
                del kept[source]
                waiting.append(source)
            kept[task] = source
    return kept


def _gist(spec: Spec, renamed: Set[str]) -> str:
    """What a task does, without the names of the tasks that may have been renamed."""

    def blank(text: str) -> str:
        return _WORD.sub(lambda word: "" if word[0] in renamed else word[0], text)

    texts = (_SLOT.sub(lambda slot: blank(slot[0]), text or "") for text in (spec.prompt, spec.shell))
    inside = {} if spec.has_work else spec.tasks or {}
    steps = sorted(_gist(step, {*renamed, *inside}) if step else blank(name) for name, step in inside.items())
    return repr((*texts, spec.python, spec.args, spec.for_each is None, steps))


def _first_names(old: Spec, new: Spec, earlier: Mapping[str, str]) -> dict[str, str]:
    """A fan-out's `first_names`, after an edit from `old` to `new`. A step is matched only among its siblings."""
    before, now, found = old.tasks or {}, new.tasks or {}, dict[str, str]()
    was = _matched(before, now)
    taken = {earlier.get(name, name) for name in was.values()}
    for name, spec in now.items():
        if name in was:
            first = earlier.get(was[name], was[name])
            below = {path.partition("/")[2]: one for path, one in earlier.items() if path.startswith(f"{was[name]}/")}
            found |= {f"{name}/{path}": one for path, one in _first_names(before[was[name]], spec, below).items()}
        else:
            taken.add(first := next(one for n in count() if (one := name + "/" * n) not in taken))
        found |= {name: first} if first != name else {}
    return found
