"""The `issues.jsonl` of beads."""

from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.wording import listing
from orchestrate_kit.readers import records
from orchestrate_kit.readers.imported import Imported, Item


def read(text: str) -> Imported:
    imported, links, deleted, everything = Imported([]), list[tuple[Item, str, str]](), set[str](), list[Item]()
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        issue = records.decode(line, number)
        name = records.id_of(issue, f"Line {number}")
        if issue.get("status") == "tombstone":
            deleted.add(name)
            continue
        item = Item(
            name, records.prose(issue, "title", "description", "design", "notes"), number, records.is_done(issue)
        )
        item.keys = {"success": records.prose(issue, "acceptance_criteria") or None}
        everything.append(item)
        stated = (link for link in records.listed(issue, "dependencies") if isinstance(link, dict))
        links += ((item, str(link.get("type", "blocks")), str(link.get("depends_on_id"))) for link in stated)
    items, parents = {item.name: item for item in everything}, dict[Item, Item]()
    for item, kind, other in links:
        if kind == "parent-child" and other in items:
            parents.setdefault(item, items[other])
        elif kind == "blocks" and other not in deleted:
            item.need((other, other))
    for item in everything:
        (parents[item].children if item in parents else imported.items).append(item)
    reached = list(imported.items)
    for item in reached:
        reached += item.children
    if cyclic := set(everything).difference(reached):
        raise PlanError(f"The parent links of {listing(sorted(item.name for item in cyclic))} form a cycle.")
    return imported
