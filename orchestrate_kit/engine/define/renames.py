"""Lets a task that has been renamed or moved keep its stable id, and with that its results and a person's decisions.

A task with a new id takes the place of one that is gone, or that now does something else, if the two read all the same
things. A looser match would be safe for results, since an output is reused only under its own fingerprint, but it would
hand one task's override and notes to another.

So the two must have the same keys, apart from limits and checks, and the same ancestors' keys where those are handed
down. They may differ in the names of other tasks, but only where those tasks are themselves matched with each other.
"""

import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Set
from itertools import count
from typing import NamedTuple

from orchestrate_kit.core.key_traits import Is
from orchestrate_kit.core.record import replace
from orchestrate_kit.core.spec import EXPRESSIONS, Spec, keys_with
from orchestrate_kit.core.task import Definition, digest

_WORD = re.compile(r"[\w/-]+")
_SLOT = re.compile(r"\{\{.*?\}\}", re.DOTALL)
_NOT_READ = {*keys_with(Is.SCHEDULING, Is.LIMIT, Is.INCIDENTAL)} - {*keys_with(Is.HANDED_DOWN)}


class _Gist(NamedTuple):
    """What a task does and reads."""

    text: str  # without the names of the tasks that may have been renamed
    names: list[str]  # all the words in it that could name a task, in order


def with_identities(declared: Mapping[str, Definition], known: Mapping[str, Definition]) -> dict[str, Definition]:
    """`known` has the written tasks that the plan has or has had, those of the present plan first."""
    was = _matched(_specs(known), _specs(declared), {task: one.reads for task, one in known.items()})
    taken, found = {known[old].stable_id for old in was.values()}, dict[str, Definition]()
    reserved = {one.stable_id for one in known.values()}
    for task, definition in declared.items():
        parent = found[definition.parent].stable_id if definition.parent else ""
        if task in was:
            before = known[was[task]]
            has_steps = definition.kind.is_template
            names = _first_names(before.spec, definition.spec, before.first_names) if has_steps else {}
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
        else one.spec.model_copy(update={"tasks": dict.fromkeys(one.subtasks)})
        for task, one in definitions.items()
        if not one.implied
    }


def _matched(
    old: Mapping[str, Spec], new: Mapping[str, Spec], parameters: Mapping[str, Iterable[str]] = {}
) -> dict[str, str]:
    """For each of the `new` that has a predecessor among the `old`, that one's key. `parameters` has further names that
    an old task reads although its keys do not show them, such as its function's parameters."""
    if not old or new.keys() <= old.keys():
        return {task: task for task in new if task in old}
    renamed = {name for task in old.keys() ^ new.keys() for name in (task, task.rpartition("/")[2])}
    before, now = ({task: _gist_in_place(task, specs, renamed) for task in specs} for specs in (old, new))
    old_ids, new_ids = _by_name(old), _by_name(new)

    def reads_the_same(task: str, source: str, was: Mapping[str, str]) -> bool:
        unwritten = [name for name in parameters.get(source, ()) if name not in before[source].names]
        for name, old_name in zip([*now[task].names, *unwritten], [*before[source].names, *unwritten], strict=True):
            read, old_read = _meant(name, task, new_ids), _meant(old_name, source, old_ids)
            if was.get(read or "") != old_read or (not old_read and (read or name != old_name)):
                return False
        return True

    refused: set[tuple[str, str]] = set()
    while True:
        was = _paired(before, now, refused)
        wrong = [pair for pair in was.items() if pair[0] != pair[1] and not reads_the_same(*pair, was)]
        if not wrong:
            return was
        # Tasks mostly read earlier ones, so a wrong pair may be only the consequence of one before it with other words.
        refused.update(pair for pair in wrong if now[pair[0]].text == now[wrong[0][0]].text)


def _paired(before: Mapping[str, _Gist], now: Mapping[str, _Gist], refused: Set[tuple[str, str]]) -> dict[str, str]:
    """Pairs new tasks with old ones by their texts alone, leaving out the `refused` pairs."""
    kept = {task: task for task in now if task in before}
    free: defaultdict[str, list[str]] = defaultdict(list)
    for task, gist in before.items():
        if task not in now or gist.text != now[task].text:
            free[gist.text].append(task)
    waiting = deque(task for task in now if task not in before)
    while waiting:
        task = waiting.popleft()
        if alike := [one for one in free[now[task].text] if (task, one) not in refused]:
            same_name = (one for one in alike if one.rpartition("/")[2] == task.rpartition("/")[2])
            free[now[task].text].remove(source := next(same_name, alike[0]))
            if kept.get(source) == source:  # its name has gone to another task, which may itself have been renamed
                del kept[source]
                waiting.append(source)
            kept[task] = source
    return kept


def _by_name(tasks: Iterable[str]) -> dict[str, list[str]]:
    """The ids that end in each name or path."""
    found: dict[str, list[str]] = {}
    for task in tasks:
        parts = task.split("/")
        for first in range(len(parts)):
            found.setdefault("/".join(parts[first:]), []).append(task)
    return found


def _meant(name: str, asker: str, ids: Mapping[str, list[str]]) -> str | None:
    """The task that a name stands for in the keys of `asker`: the nearest one, or else the only one."""
    if not (matches := ids.get(name.removeprefix("/"))):
        return None
    nearest = (one for scope in (asker, *_ancestors(asker)) if (one := f"{scope}/{name}") in matches)
    return next(nearest, name if name in matches else matches[0])


def _ancestors(task: str) -> Iterator[str]:
    while task := task.rpartition("/")[0]:
        yield task


def _gist_in_place(task: str, specs: Mapping[str, Spec], renamed: Set[str]) -> _Gist:
    """With what the task's ancestors hand down to it. A group that hands down nothing makes no difference."""
    above = (specs[one] for one in _ancestors(task) if one in specs)
    handed = (one if one.has_work else Spec.model_construct(**one.pick(*keys_with(Is.HANDED_DOWN))) for one in above)
    gists = [_gist(specs[task], renamed), *(_gist(one, renamed) for one in handed if one.model_fields_set)]
    return _Gist(repr([one.text for one in gists]), [name for one in gists for name in one.names])


def _gist(spec: Spec, renamed: Set[str], steps_around: Set[str] = frozenset()) -> _Gist:
    """The steps of a template are matched later, among themselves, so their names are left out altogether."""
    names: list[str] = []

    def blank(word: re.Match[str]) -> str:
        names.extend(() if word[0] in steps_around else [word[0]])
        return "" if word[0] in renamed or word[0] in steps_around else word[0]

    texts = []
    for key, value in sorted(spec.pick(*spec.model_fields_set - _NOT_READ).items()):
        if value == Spec.model_fields[key].get_default(call_default_factory=True):
            continue
        if key in ("needs", "continues") or (
            key in EXPRESSIONS and spec.expressions(key)
        ):  # these name tasks without `{{ }}`
            texts.append((key, _WORD.sub(blank, repr(value))))
        else:
            texts.append((key, _SLOT.sub(lambda slot: _WORD.sub(blank, slot[0]), repr(value))))
    inside = {} if spec.has_work else spec.tasks or {}
    steps = sorted(
        _gist(step, renamed, {*steps_around, *inside}) if step else _Gist("" if name in renamed else name, [name])
        for name, step in inside.items()
    )
    return _Gist(repr((texts, [one.text for one in steps])), [*names, *(name for one in steps for name in one.names)])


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
