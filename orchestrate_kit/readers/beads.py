"""The `issues.jsonl` of beads, or the same issues as one JSON array."""

from typing import Any

from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.wording import listing
from orchestrate_kit.readers import records
from orchestrate_kit.readers.imported import Imported, Item


def _issues(text: str) -> list[tuple[int, Any]]:
    """Each issue with its line number, which is 0 if the file is one JSON array."""
    if text.lstrip().startswith("["):
        return [(0, issue) for issue in records.decode(text)]
    return [(number, records.decode(line, number)) for number, line in enumerate(text.split("\n"), 1) if line.strip()]


def read(text: str) -> Imported:
    imported, links, deleted, everything = Imported([]), list[tuple[Item, str, str]](), set[str](), list[Item]()
    for place, (number, issue) in enumerate(_issues(text), 1):
        name = records.id_of(issue, f"Line {number}" if number else f"Issue {place}")
        if issue.get("status") == "tombstone":
            deleted.add(name)
            continue
        item = Item(
            name, records.prose(issue, "title", "description", "design", "notes"), number, records.is_done(issue)
        )
        item.keys = {"success": records.prose(issue, "acceptance_criteria") or None}
        everything.append(item)
        stated = (link for link in records.listed(issue, "dependencies") if isinstance(link, dict))
        for link in stated:  # `bd show --json` gives the other issue in full, in place of a link to it
            kind = link.get("dependency_type") or link.get("type", "blocks")
            links.append((item, str(kind), str(link.get("depends_on_id") or link.get("id"))))
        if not issue.get("dependencies") and issue.get("dependency_count", "0") != "0":
            imported.warnings.append(f"`{name}` has dependencies that the file does not list. Use `bd export`.")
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
