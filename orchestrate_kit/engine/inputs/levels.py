"""The values that one level of a reduce takes, in groups."""

import math
from collections.abc import Mapping
from typing import Any

from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.spec import PREVIOUS, Model
from orchestrate_kit.core.tree import Task
from orchestrate_kit.engine.inputs.rows import evaluated
from orchestrate_kit.engine.inputs.scope import Scope
from orchestrate_kit.engine.state.context import RunContext
from orchestrate_kit.fingerprint.hashes import hash_value
from orchestrate_kit.models.prices import Pricing
from orchestrate_kit.tables.groups import groups
from orchestrate_kit.tables.reduced import fields_taken, without_gaps
from orchestrate_kit.values.table import Table, table_of
from orchestrate_kit.values.templates import ABSENT, Lookup
from orchestrate_kit.values.text import Images, as_text

BYTES_PER_TOKEN = 2  # on the safe side, even for digits and for scripts other than Latin
IMAGE_TOKENS = 5000
SHARE_FOR_VALUES = 0.75  # of what the reply leaves of a model's window; the rest is for the prompt
CAUTIOUS_TOKENS = 4000  # for a model whose window is not known, since some servers cut a long prompt in silence


def values_in(source: Any) -> list[Any]:
    """Raises PlanError if it is not a list, a table or a dict."""
    return list(source.values() if isinstance(source, Mapping) else table_of(source).items)


def source_of(reduce: Task, context: RunContext) -> Any:
    """The value of `reduce`, without the rows that were skipped or have failed."""
    written = reduce.spec.reduce
    definition, tasks, lookup = reduce.definition, context.state.machine.tasks, Scope(reduce, context).lookup("reduce")

    def value_of(name: str) -> Any:
        value = lookup(name)
        if name not in definition.reads or value is ABSENT or definition.is_inside(definition.reads[name]):
            return value
        return without_gaps(value, tasks[definition.reads[name]], fields_taken(written, definition))

    return evaluated(written, Lookup(value_of, lookup.draws), definition.reads, context.names.codec)


def table_for(level: Task, context: RunContext, models: list[Model]) -> Table:
    """The first level takes the values that the plan names, and each later one the results of the one before."""
    reads, spec = level.definition.reads, level.spec
    if level.definition.order:
        before = context.state.machine.tasks[reads[PREVIOUS]].parts()
        values = [context.results.of(group) for group in before if not group.status.is_left_out]
    else:
        assert level.parent
        values = values_in(source_of(level.parent, context))
    room = min((_room(model, level, context) for model in models), default=math.inf)
    sizes = list(map(_tokens, values)) if models else [0] * len(values)
    cut = groups([hash_value(value).digest for value in values], sizes, spec.fan_in or math.inf, room)
    if level.definition.order and len(cut) == len(values) > 1:
        raise PlanError(
            f"No two of these {len(values):,} results fit in one call of about {room:,.0f} tokens, so the reduce could "
            "never end. Ask for shorter results, or use a model with a larger window."
        )
    return Table([values[part] for part in cut])


def _room(model: Model, level: Task, context: RunContext) -> float:
    pricing = Pricing(model, context.state.settings)
    if model.window:  # a window that the server reports may change, and must not change the groups with it
        return (model.window - min(level.spec.max_tokens, model.window / 4)) * SHARE_FOR_VALUES
    if not (pricing.reduce_may_fill_window and pricing.window):
        return math.inf if level.spec.fan_in else CAUTIOUS_TOKENS
    return max(CAUTIOUS_TOKENS, (pricing.window - level.spec.max_tokens) * SHARE_FOR_VALUES)


def _tokens(value: Any) -> int:
    text = as_text([value], images=(images := Images()))
    return len(text.encode(errors="replace")) // BYTES_PER_TOKEN + IMAGE_TOKENS * len(images)
