"""CrewAI's `tasks.yaml`."""

import re
from collections.abc import Container

from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.wording import listing
from orchestrate_kit.readers import records, yaml_text
from orchestrate_kit.readers.imported import Imported, Item, escaped
from orchestrate_kit.readers.yaml_text import Lines

_KNOWN = {"description", "expected_output", "context", "agent", "name"}
_PLACEHOLDER = re.compile(r"(?<!\{)\{([^\W\d]\w*)\}(?!\})")


def read(text: str, variables: Container[str]) -> Imported:
    data = yaml_text.parse(text)
    if not isinstance(data, Lines):
        raise PlanError("A CrewAI file has a `description` under each task's name.")
    imported, ignored, unfilled = Imported([]), dict[str, None](), dict[str, None]()

    def template(written: object) -> str:
        parts = _PLACEHOLDER.split(written.strip()) if isinstance(written, str) else [""]
        filled = {name for name in parts[1::2] if name in variables and name not in data}
        unfilled.update(dict.fromkeys(name for name in parts[1::2] if name not in filled))
        return "".join(
            escaped(part) if not place % 2 else f"{{{{ {part} }}}}" if part in filled else f"{{{part}}}"
            for place, part in enumerate(parts)
        )

    for name, task in data.items():
        if not isinstance(task, Lines) or not isinstance(task.get("description"), str):
            raise PlanError(f"Line {data.lines[name]}: `{name}` has no `description`.")
        item = Item(name, template(task["description"]), data.lines[name], is_template=True)
        item.keys = {"success": template(task.get("expected_output")) or None}
        for other in (one for one in records.listed(task, "context") if isinstance(one, str)):
            found = next((one for one in (other, other.removesuffix("_task"), f"{other}_task") if one in data), other)
            item.need((found, found))
        if task.get("context") is None and imported.items:
            item.need((imported.items[0].name, imported.items[-1].name))
        ignored |= dict.fromkeys(key for key in task if key not in _KNOWN)
        imported.items.append(item)
    if ignored:
        imported.warnings.append(f"These keys have no meaning here, and are ignored: {listing(ignored, 10)}.")
    if unfilled:
        imported.warnings.append(f"These placeholders are not defined, and stay as they are: {listing(unfilled, 10)}.")
    return imported
