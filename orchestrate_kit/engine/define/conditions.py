"""Finds the mistakes in a `when` or an `until` that show before any task has run."""

from collections.abc import Callable, Container, Iterator

from jinja2 import nodes

from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.spec import ROUND, Spec
from orchestrate_kit.core.wording import counted, listing, suggest
from orchestrate_kit.values.names import Names
from orchestrate_kit.values.outputs import OutputType
from orchestrate_kit.values.templates import Slot

MOST_ROUNDS_TRIED = 10_000


def check_types(slot: Slot, spec_of: Callable[[str], Spec | None], names: Names) -> None:
    """Raises PlanError if a task's result is used as what it cannot be. `spec_of` gives the task that a name means."""
    written = {variable: name for name, variable in slot.variables.items()}
    for user, used in _uses(slot.tree):
        name = written.get(used.name, "")
        if not (spec := spec_of(name)) or spec.tasks or spec.is_fan_out:
            continue
        field = user.attr if isinstance(user, nodes.Getattr) else None
        if spec.output and not spec.choices and field and (output := OutputType(spec.output, names)).lacks(field):
            hint = suggest(field, output.fields) or f" It has {listing(output.fields, 12)}."
            raise PlanError(f"the result of `{name}` has no `{field}`.{hint}")
        if not spec.output and spec.work.gives_text and (problem := _misuse_of_text(user, name, spec)):
            raise PlanError(f"the result of `{name}` is text, {problem}")


def _uses(node: nodes.Node) -> Iterator[tuple[nodes.Node, nodes.Name]]:
    for child in node.iter_child_nodes():
        yield from [(node, child)] if isinstance(child, nodes.Name) else _uses(child)


def _misuse_of_text(user: nodes.Node, name: str, spec: Spec) -> str | None:
    if isinstance(user, nodes.Getattr) and not hasattr(str, user.attr):
        return f"which has no `{user.attr}`. Give that task an `output` type."
    if isinstance(user, nodes.Compare):
        sides = (user.expr, *(operand.expr for operand in user.ops))
        if any(isinstance(side, nodes.Const) and isinstance(side.value, int | float) for side in sides):
            return "which is never a number or a truth value. Give that task `output: int`, `float` or `bool`."
    if isinstance(user, nodes.Output | nodes.Not | nodes.And | nodes.Or) and not spec.when:
        remedies = (
            f"Give that task `output: bool`, compare it with `==`, or to ask if it ran, write `{name} is not none`."
        )
        return f'and any text counts as true, even "no". {remedies}'
    return None


def check_can_end(until: Slot, round_names: Container[str], rounds: int) -> None:
    """Raises PlanError for a loop whose `until` has the same answer after every round, or is never met in time."""
    if not any(name in round_names for name in until.variables) and not until.tree.find(nodes.Call):
        raise PlanError(f"`{until.written}` names nothing in the loop, so another round could not change it.")
    only_counts = list(until.variables) == [ROUND] and rounds <= MOST_ROUNDS_TRIED
    if only_counts and not any(until.evaluate({ROUND: number}.__getitem__) for number in range(1, rounds + 1)):
        raise PlanError(f"`{until.written}` is false in all of its {counted(rounds, 'round')}. Raise `rounds`.")
