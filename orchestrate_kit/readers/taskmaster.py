"""Task Master's `tasks.json`."""

from typing import Any

from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.spec import MAX_NESTING
from orchestrate_kit.core.wording import listing
from orchestrate_kit.readers import records
from orchestrate_kit.readers.imported import Imported, Item
from orchestrate_kit.readers.limits import too_deep


def tags_in(data: Any) -> dict[str, list[Any]]:
    """The lists of tasks by tag. The oldest layout has one, under `tasks`."""
    entries = data.items() if isinstance(data, dict) else ()
    found = {tag: entry.get("tasks") if isinstance(entry, dict) else entry for tag, entry in entries}
    lists = {tag: tasks for tag, tasks in found.items() if isinstance(tasks, list)}
    return {tag: tasks for tag, tasks in lists.items() if all(isinstance(task, dict) for task in tasks)}


def read(text: str, tag: str = "") -> Imported:
    tags = tags_in(records.decode(text))
    tag = tag or next((name for name in ("master", "tasks") if tags.get(name)), "")
    if not tag and len(filled := [name for name in tags if tags[name]]) <= 1:
        return Imported(_items(tags[filled[0]], "") if filled else [])
    if tag not in tags:
        raise PlanError(f"The file has the tags {listing(tags, 10)}. Choose one with `--format taskmaster:TAG`.")
    return Imported(_items(tags[tag], ""))


def _items(tasks: list[Any], parent: str) -> list[Item]:
    if tasks and parent.count(".") >= MAX_NESTING:
        raise too_deep()

    def full(name: str) -> str:
        return name if not parent or name.startswith(f"{parent}.") else f"{parent}.{name}"

    names = [full(records.id_of(task, f"A subtask of `{parent}`" if parent else "A task")) for task in tasks]
    siblings, items = set(names), []
    for name, task in zip(names, tasks, strict=True):
        item = Item(name, records.prose(task, "title", "description", "details"), done=records.is_done(task))
        for other in (str(one).strip() for one in records.listed(task, "dependencies")):
            # On a subtask a plain number is a sibling, if there is one and it is not the subtask itself.
            if "." not in other and full(other) in siblings and (full(other) != name or not parent):
                other = full(other)
            if other != parent:  # a subtask starts after its parent does anyway
                item.need((other, other))
        item.keys = {"success": records.prose(task, "testStrategy") or None}
        item.children = _items(records.listed(task, "subtasks"), name)
        items.append(item)
    return items
