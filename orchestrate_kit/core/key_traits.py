"""What a key of a task can declare about itself, in its field of `Spec`. Every list of keys is derived from these."""

from dataclasses import dataclass
from enum import Enum, auto

from orchestrate_kit.core.kinds import Kind


class Is(Enum):
    # Where `{{ }}` and names are read. A key with none of the first five refuses `{{ }}`.
    TEMPLATE = auto()  # `{{ }}` in its text is filled in
    MODEL_SETTING = auto()  # `{{ }}` gives a value, which is then checked as if it had been written
    STRUCTURE = auto()  # `{{ }}` is filled in at any depth of its lists and mappings
    EXPRESSION = auto()  # its text is an expression, with no need of `{{ }}`
    CHOICES = auto()  # an expression may stand under `one_of` or `some_of` in it
    TRIED = auto()  # its `{{ }}` are tried on the notebook's variables as soon as the plan is defined
    CODE = auto()  # it names functions or classes, or their parameters

    # How it is written
    PROSE = auto()  # free text, so it is an error if YAML would drop a part of it as a comment
    PATH = auto()  # a dict plan may give a `Path`
    NO_DEFAULT = auto()  # it cannot stand under `defaults`
    REQUEST_OPTION = auto()  # it shapes the request to a model, and is refused on a task that makes none
    SENT = auto()  # what it inserts ends up in a request, so an export keeps those values for a replay

    # Which tasks it applies to
    FAN_OUTS_OWN = auto()  # to a fan-out itself. All other keys are for each of its rows.
    LOOPS_OWN = auto()  # to a loop or a reduce itself. All other keys are for each of its rounds.
    HANDED_DOWN = auto()  # on a group, to all the tasks inside it
    INHERITED = auto()  # also to the subtasks that an agent spawns, and to its `combine`
    CONTINUED = auto()  # also to a task that `continues` this one, unless that has its own
    VALIDATION = auto()  # to the final result, so a `combine` or a `(check)` takes it over
    FOR_COMBINE = auto()  # also to an agent's `combine`, but not to its other subtasks
    FOR_CHECKER = auto()  # also to a task's `(check)`

    # What an edit to it does. By default it resets the task.
    SCHEDULING = auto()  # the edit affects no attempt
    LIMIT = auto()  # the edit does not affect an attempt that has succeeded
    INCIDENTAL = auto()  # like those two, it may be edited during a rename and the task is still recognised


@dataclass(frozen=True)
class Work:
    """The key gives a task its work. If it holds text with `{{ }}`, `label` is what messages call that text."""

    kind: Kind
    label: str = ""


@dataclass(frozen=True)
class OnlyWith:
    """The key is refused unless the task also has one of these."""

    keys: tuple[str, ...]
