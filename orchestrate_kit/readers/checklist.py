"""A plain Markdown checklist: in order, nested by indentation, and numbered by position."""

from orchestrate_kit.core.spec import MAX_NESTING
from orchestrate_kit.readers import markdown
from orchestrate_kit.readers.imported import Imported, Item
from orchestrate_kit.readers.limits import too_deep
from orchestrate_kit.readers.markdown import Line


def read(lines: list[Line]) -> Imported:
    heads = [line for line in lines if line.box is not None and line.label]
    imported = Imported([], markdown.joined(lines[: heads[0].number - 1]) if heads else "", in_order=True)
    numbers, above = {head.number for head in heads}, list[tuple[int, Item]]()
    for head in heads:
        while above and above[-1][0] >= head.indent:
            above.pop()
        if len(above) >= MAX_NESTING:
            raise too_deep(head.number)
        prefix, siblings = (f"{above[-1][1].name}.", above[-1][1].children) if above else ("", imported.items)
        text = f"{head.label}\n{markdown.joined(list(markdown.below(lines, head, numbers)))}"
        siblings.append(Item(f"{prefix}{len(siblings) + 1}", text, head.number, head.ticked))
        above.append((head.indent, siblings[-1]))
    return imported
