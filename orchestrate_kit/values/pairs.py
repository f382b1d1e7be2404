"""The filter `pairs`, for comparing the rows of a table with each other."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.spec import MAX_TASKS
from orchestrate_kit.core.wording import suggest
from orchestrate_kit.values.row import fields_of
from orchestrate_kit.values.table import table_of

if TYPE_CHECKING:
    import pandas as pd


def pairs(rows: Any, within: str | Sequence[str] = ()) -> "pd.DataFrame":
    """Every two different rows that agree in the columns `within`, in both orders.

    Those columns come first. Each other column is there twice, as `a_NAME` and `b_NAME`.
    """
    import pandas as pd

    shared = [within] if isinstance(within, str) else list(within)
    frame = pd.DataFrame([dict(fields_of(item) or {"item": item}) for item in table_of(rows).items])
    for column in (column for column in shared if column not in frame and len(frame)):
        raise PlanError(f"the table has no column `{column}`.{suggest(column, map(str, frame))}")
    groups = list(frame.groupby(shared, sort=False).indices.values()) if shared and len(frame) else [range(len(frame))]
    if (count := sum(len(group) * (len(group) - 1) for group in groups)) > MAX_TASKS:
        raise PlanError(f"that makes {count:,} pairs, which is over the limit of {MAX_TASKS:,} tasks")
    places = [(first, second) for group in groups for first in group for second in group if first != second]
    first, second = (frame.iloc[[int(pair[side]) for pair in places]].reset_index(drop=True) for side in (0, 1))
    own = [column for column in frame if column not in shared]
    return pd.concat([first.filter(shared), first[own].add_prefix("a_"), second[own].add_prefix("b_")], axis=1)
