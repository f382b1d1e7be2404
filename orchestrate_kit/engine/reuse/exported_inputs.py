"""What a replay needs from the notebook, as a file of the export, so that it also runs where that notebook is not.

An export gets published, so the file holds only data that its tables and requests show anyway: the rows of each
`for_each`, not the table that they were picked from, and the variables that prompts insert, or of a dict only the keys
that they name. It has nothing that only a command or a function is given, since that may be a secret.
"""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml
from msgspec import MsgspecError, convert
from msgspec.structs import asdict

from orchestrate_kit.core.errors import MissingName, PlanError
from orchestrate_kit.core.key_traits import Is
from orchestrate_kit.core.record import Record
from orchestrate_kit.core.spec import Document, Spec, keys_with
from orchestrate_kit.engine.define.notebook_names import names_used
from orchestrate_kit.engine.define.schemas import schema_of
from orchestrate_kit.engine.state.context import RunContext
from orchestrate_kit.tables import exported
from orchestrate_kit.values import templates
from orchestrate_kit.values.chance import Draws
from orchestrate_kit.values.names import Names
from orchestrate_kit.values.outputs import OutputType

FILE = "inputs.json"
_ONE_KEY = re.compile(r"""\w+(?:\.(\w+)|\[["']([^"']+)["']\])""")


class _Inputs(Record, frozen=True):
    variables: dict[str, Any] = {}  # each as `exported.encoded` gives it
    expressions: dict[str, str] = {}  # a `for_each` as it is written -> the variable that holds its rows
    schemas: dict[str, dict[str, Any]] = {}  # by `output` as it is written


def write_inputs(context: RunContext, folder: Path) -> list[str]:
    """Returns the notebook's names that a replay needs besides. Raises OSError."""
    state, document = context.state, context.state.document()
    specs = list(_specs(document))
    bound = {name for spec in specs for name in (*spec.inner_names, *(spec.tasks or ()))} | {*document.tasks}
    values, expressions, schemas = _inserted(document, context.names, bound), dict[str, str](), {}
    variables = {name: data for name, value in values.items() if (data := exported.encoded(value))}
    replaced = set[str]()
    for written in dict.fromkeys(one for spec in specs for _, one in spec.expressions("for_each", "examples")):
        with suppress(PlanError):
            slot = templates.slot(templates.source_expression(written), bound)
            if bound.isdisjoint(slot.variables) and (data := _rows(slot, context.names)):
                name = slot.written if slot.written.isidentifier() else f"exported_rows_{len(expressions) + 1}"
                variables[name], expressions[written] = data, name
                replaced.update(slot.variables)
    for output in (spec.output for spec in specs if isinstance(spec.output, str)):
        with suppress(PlanError):
            if schema := schema_of(output, context):
                schemas[output] = schema
                replaced.update(re.findall(r"\w+", output))
    text = json.dumps(asdict(_Inputs(variables, expressions, schemas)))  # escaped, so even a lone surrogate fits
    (folder / FILE).write_text(text)
    written_tasks = (task for task in state.machine.tasks.values() if not task.definition.template_id)
    used = names_used(written_tasks, state, context.names.namespace)
    return [name for name in used if name not in variables and name not in replaced]


def _specs(document: Document) -> Iterator[Spec]:
    waiting = [*document.tasks.values(), *filter(None, [document.defaults])]
    for spec in waiting:  # grows while we read it
        yield spec
        waiting += (spec.tasks or {}).values()


def _rows(slot: templates.Slot, names: Names) -> dict[str, Any] | None:
    """None if they are drawn at random, since the replay has to make that draw itself."""
    value = slot.evaluate(templates.Lookup(names.__getitem__, draws := Draws()))
    return None if draws.count else exported.encoded(value)


def _inserted(document: Document, names: Names, bound: set[str]) -> dict[str, Any]:
    """The variables that requests hold whole, and of the dicts that they hold keys of, those keys."""
    specs = [spec for spec in _specs(document) if not spec.literal]
    texts = [document.context, *(text for spec in specs for key in keys_with(Is.SENT) for text in spec.templates(key))]
    whole, keys, unclear = set[str](), dict[str, set[str]](), set[str]()
    for text in texts:
        with suppress(PlanError):
            for expression in templates.split(text)[1]:
                for name in templates.slot(expression, bound).variables:
                    if name in bound or name not in names:
                        continue
                    if expression == name or isinstance(names[name], int | float):
                        whole.add(name)
                    elif (key := _ONE_KEY.fullmatch(expression)) and type(names[name]) is dict:
                        keys.setdefault(name, set()).add(key[1] or key[2])
                    else:
                        unclear.add(name)
    parts = {
        name: {key: one for key, one in names[name].items() if key in keys[name]} for name in keys.keys() - unclear
    }
    return dict(sorted((parts | {name: names[name] for name in whole}).items()))


def read_export(folder: Path, namespace: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The plan that replays an export, and the variables that it needs. Raises PlanError.

    An output's class is taken from `namespace` if it is there. Otherwise its schema asks the model for the same thing.
    """
    try:
        plan = yaml.safe_load((folder / "plan.yaml").read_text("utf-8"))
        inputs = convert(json.loads(file.read_bytes()) if (file := folder / FILE).exists() else {}, _Inputs)
        variables = {name: exported.decoded(data) for name, data in inputs.variables.items()}
        for spec in (*plan["tasks"].values(), plan.get("defaults")):
            _adapt(spec, inputs, Names(namespace))
    except OSError as error:
        raise PlanError(
            f"{error.filename} cannot be read: {error.strerror}. Give a folder that `export` wrote."
        ) from None
    except (MsgspecError, yaml.YAMLError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise PlanError(f"plan.yaml or {FILE} in {folder} is not as `export` writes it: {error}") from None
    return plan | {"recorded": str(folder.resolve())}, variables


def _adapt(spec: Any, inputs: _Inputs, names: Names) -> None:
    """Changes a task's keys in place, to use what the export holds."""
    if not isinstance(spec, dict):
        return
    axes = spec["for_each"] if isinstance(spec.get("for_each"), dict) else {}
    for holder, key in ((spec, "for_each"), (spec, "examples"), *((axes, axis) for axis in axes)):
        if isinstance(written := holder.get(key), str):
            holder[key] = inputs.expressions.get(written, written)
    if isinstance(output := spec.get("output"), str) and output in inputs.schemas:
        try:
            OutputType(output, names)
        except MissingName:
            spec["output"] = inputs.schemas[output]
    for step in (spec.get("tasks") or {}).values():
        _adapt(step, inputs, names)
