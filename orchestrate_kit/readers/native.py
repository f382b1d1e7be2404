"""The plan language: YAML, JSON or a dict in, a checked Document out."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import PurePath
from typing import Any, Protocol, TypeVar

from pydantic import BaseModel, ValidationError

from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.key_traits import Is, OnlyWith
from orchestrate_kit.core.key_types import task_name
from orchestrate_kit.core.spec import (
    MAX_NESTING,
    MAX_TEXT_BYTES,
    MAX_WRITTEN_TASKS,
    REPEAT,
    WORK_KEYS,
    Budget,
    Decompose,
    Document,
    Model,
    Price,
    Sandbox,
    Spec,
    keys_declaring,
    keys_with,
)
from orchestrate_kit.core.wording import shorten, suggest
from orchestrate_kit.readers import braces, yaml_text
from orchestrate_kit.readers.limits import too_deep
from orchestrate_kit.readers.yaml_text import QUOTE_IT, Bare, Lines

M = TypeVar("M", bound=BaseModel)

MAX_VALUES = 20 * MAX_WRITTEN_TASKS
_PROSE = (*keys_with(Is.PROSE), "context")
_ONLY_WITH = keys_declaring(OnlyWith)
_KEYS_UNDER: dict[str, type[BaseModel]] = {
    "budget": Budget,
    "decompose": Decompose,
    "sandbox": Sandbox,
    "prices": Price,
    "models": Model,
}
_OTHER_WORDS = {
    **dict.fromkeys(("depends_on", "dependencies", "depends", "after", "requires", "deps"), "needs"),
    **dict.fromkeys(("subtasks", "children", "steps"), "tasks"),
    **dict.fromkeys(("description", "goal", "instructions"), "prompt"),
    **dict.fromkeys(("run", "command", "cmd", "bash"), "shell"),
    **dict.fromkeys(("if", "condition"), "when"),
    **dict.fromkeys(("while", "loop"), "until"),
    **dict.fromkeys(("function", "fn"), "python"),
    **dict.fromkeys(("base_url", "api_base", "endpoint"), "url"),
    **dict.fromkeys(("api_key", "key"), "key_env"),
}


class Freezer(Protocol):
    """Turns the Python objects of a dict plan into JSON."""

    def freeze(self, value: object) -> Any: ...
    def name_of(self, value: object) -> str | None: ...


@dataclass
class Source:
    """A document, and where in the text each of its tasks came from."""

    document: Document
    lines: dict[str, Mapping[str, int]] = field(default_factory=dict)  # task id -> key ("" for itself) -> line
    warnings: list[str] = field(default_factory=list)
    is_imported: bool = False  # from a format that has no settings of its own

    def place(self, task: str, key: str = "") -> str:
        return _place(self.lines.get(task, {}), task, key)


def read_plan(source: str | Mapping[str, Any], freezer: Freezer) -> Source:
    """Raises PlanError, with the line if there is one, for the first mistake."""
    data: Any = source
    if isinstance(source, str):
        if len(source) > MAX_TEXT_BYTES:
            raise PlanError(f"The plan is over the limit of {MAX_TEXT_BYTES // 2**20} MB of text.")
        data = yaml_text.parse(source)
    if not isinstance(data, Mapping):
        raise PlanError(
            "This is not a plan. A plan starts with `tasks:`, then has a line for each task; "
            "or it is a Markdown task list, or a Task Master, beads or CrewAI file."
        )
    _check_size(data)
    reader = _Reader(freezer)
    return Source(reader.document(data), reader.lines)


def read_task(name: str, keys: Mapping[str, Any], freezer: Freezer) -> tuple[str, Spec]:
    """Reads the name and keys of a spawned task, with the same checks as for a task written in a plan."""
    [(name, spec)] = read_plan({"tasks": {name: keys}}, freezer).document.tasks.items()
    return name, spec


def read_budget(written: object) -> Budget:
    """Dollars, a mapping of caps, or the same as text: `usd=2,tokens=500000,time=1h`."""
    if isinstance(written, str) and re.search(r"(^|=)\s*\+", written):
        raise PlanError("A budget is the plan's total, so it cannot start with `+`. Give the new total.")
    if isinstance(written, str) and "=" in written:
        caps = (cap.partition("=") for cap in written.split(","))
        written = {name.strip(): amount.strip() for name, _, amount in caps}
    try:
        return Budget.model_validate(written)
    except ValidationError:
        raise PlanError("A budget is dollars, such as 10, or caps such as `usd=10,tokens=500000,time=1h`.") from None


def _place(lines: Mapping[str, int], task: str, key: str) -> str:
    line = lines.get(key) or lines.get("")
    words = ", ".join(filter(None, (f"line {line}" if line else "", task and f"task `{task}`")))
    return words[:1].upper() + words[1:] or "The plan"


def _check_size(data: Mapping[str, Any]) -> None:
    """Raises PlanError if the plan is too large or too deep. YAML aliases count in full, but are not expanded."""
    sizes: dict[int, tuple[int, int, int]] = {}

    def size(value: dict[Any, Any] | list[Any], level: int) -> tuple[int, int, int]:
        if id(value) not in sizes and level <= yaml_text.MAX_DEPTH:
            own = value.get("tasks") if isinstance(value, dict) else None
            tasks, values, depth = len(own) if isinstance(own, dict) else 0, 1 + len(value), 0
            for item in value.values() if isinstance(value, dict) else value:
                if isinstance(item, (dict, list)):
                    inner = size(item, level + 1)
                    tasks, values, depth = tasks + inner[0], values + inner[1] - 1, max(depth, inner[2])
            sizes[id(value)] = (tasks, values, depth + 1)
        if id(value) not in sizes or level + sizes[id(value)][2] > yaml_text.MAX_DEPTH:
            raise too_deep()
        return sizes[id(value)]

    tasks, values, _ = size(dict(data), 0)
    if tasks > MAX_WRITTEN_TASKS or values > MAX_VALUES:
        raise PlanError(
            f"The plan is over the limit of {MAX_WRITTEN_TASKS:,} tasks or {MAX_VALUES:,} values, counting aliases."
        )


class _Reader:
    def __init__(self, freezer: Freezer) -> None:
        self.lines: dict[str, Mapping[str, int]] = {}
        self._freezer, self._is_literal = freezer, False  # as in the plan's `defaults`
        self._converters: dict[str, Callable[[Any], Any]] = {
            "python": self._reference,
            "check": partial(self._references, "shell"),
            "tools": partial(self._references, "mcp"),
            **dict.fromkeys((*keys_with(Is.PATH), "recorded"), _paths),
            "output": self._output,
            "args": self._args,
            "for_each": self._rows,
            "reduce": lambda value: self._values([*value.values()] if isinstance(value, Mapping) else value),
            "value": self._values,
            "examples": self._examples,
            "params": _params,
            "models": self._models,
        }

    def document(self, data: Mapping[str, Any]) -> Document:
        self.lines[""] = data.lines if isinstance(data, Lines) else {}
        keys = self._keys(data, "")
        if "defaults" in keys:
            keys["defaults"] = self._defaults(keys["defaults"])
            self._is_literal = keys["defaults"].literal
        if "tasks" in keys:
            keys["tasks"] = self._tasks(keys["tasks"], "")
        return self._validate(Document, keys, "")

    def _mistake(self, task: str, key: str, message: str) -> PlanError:
        return PlanError(f"{_place(self.lines.get(task, {}), task, key)}: {message}")

    def _defaults(self, data: Any) -> Spec:
        if not isinstance(data, Mapping):
            raise self._mistake("", "defaults", "`defaults` takes task keys, such as `complexity: low`.")
        if own := [key for key in (*WORK_KEYS, *keys_with(Is.NO_DEFAULT)) if key in data]:
            raise self._mistake("", "defaults", f"`{own[0]}` cannot be a default. Write it on each task.")
        self.lines[""] = {**self.lines[""], **getattr(data, "lines", {})}
        return self._validate(Spec, self._keys(data, ""), "")

    def _tasks(self, data: Any, parent: str) -> dict[str, Spec]:
        if not isinstance(data, Mapping):
            raise self._mistake(parent, "tasks", "`tasks` takes tasks by name (`name: prompt`), not a list or text.")
        if parent.count("/") + 1 >= MAX_NESTING:
            raise self._mistake("", "", f"it is nested too deeply; the limit is {MAX_NESTING} levels.")
        tasks = {}
        for written, body in data.items():
            task = f"{parent}/{written}" if parent else str(written)
            if isinstance(data, Lines):
                self.lines[task] = {"": data.lines[written], **getattr(body, "lines", {})}
            try:
                name = task_name(str(written))
            except ValueError as error:
                raise self._mistake(task, "", f"{error}.") from None
            if name in tasks:
                raise self._mistake(task, "", "another task has the same name. Rename one.")
            tasks[name] = self._task({"prompt": body} if isinstance(body, str) else body, task)
        return tasks

    def _task(self, data: Any, task: str) -> Spec:
        if not isinstance(data, Mapping | None):
            raise self._mistake(task, "", f"a task is a prompt or a mapping of keys. {QUOTE_IT}")
        keys = self._keys(data or {}, task)
        if "tasks" in keys:
            keys["tasks"] = self._tasks(keys["tasks"], task)
        spec = self._validate(Spec, keys, task)
        if problem := _contradiction(spec, task):
            raise self._mistake(task, *problem)
        return spec

    def _keys(self, data: Mapping[str, Any], task: str) -> dict[str, Any]:
        keys = {}
        for key, value in data.items():
            if value is None:
                continue
            if key in _PROSE and isinstance(value, Bare) and value.lost:
                raise self._mistake(task, key, f"YAML would drop `{value.lost}` from this text. {QUOTE_IT}")
            try:
                keys[key] = self._converters[key](value) if key in self._converters else value
            except PlanError as error:
                raise self._mistake(task, key, f"in `{key}`, {error}.") from None
        return keys

    def _reference(self, value: Any) -> Any:
        if isinstance(value, str):
            return value
        if not callable(value):
            raise PlanError(f"give the name of a function, not {shorten(repr(value), 40)}")
        return self._freezer.name_of(value) or self._freezer.freeze(value)

    def _references(self, command_key: str, value: Any) -> list[Any]:
        """Functions, and commands written as `{command_key: COMMAND}`."""

        def one(item: Any) -> Any:
            if not isinstance(item, Mapping):
                return self._reference(item)
            if list(item) != [command_key] or not isinstance(command := item[command_key], str) or not command.strip():
                raise PlanError(f"a command is written `{{{command_key}: COMMAND}}`")
            if isinstance(command, Bare) and command.lost:
                raise PlanError(f"YAML would drop `{command.lost}` from the command. Put it in quotes")
            return {command_key: str(command)}

        return list(map(one, value if isinstance(value, list | tuple) else [value]))

    def _output(self, value: Any) -> Any:
        if isinstance(value, str | Mapping):
            return value if isinstance(value, str) else _typed(value)
        return self._freezer.name_of(value) or self._freezer.freeze(value)

    def _args(self, value: Any) -> dict[str, Any]:
        if not isinstance(value, Mapping):
            raise PlanError("give arguments by name, such as `{seed: 1}`")
        return {name: self._freezer.freeze(_typed(item)) for name, item in value.items()}

    def _rows(self, value: Any) -> Any:
        if isinstance(value, Mapping):
            return {str(name): self._values(values) for name, values in value.items()}
        return self._values(value)

    def _values(self, value: Any) -> Any:
        """An expression, or the values themselves."""
        return str(value) if isinstance(value, str) else self._freezer.freeze(_typed(value))

    def _examples(self, value: Any) -> Any:
        if isinstance(value, str):
            return str(value)
        return self._freezer.freeze(_as_written(list(value) if type(value) is tuple else value))

    def _models(self, value: Any) -> Any:
        def one(entry: Any) -> Any:
            if not isinstance(entry, Mapping) or isinstance(entry.get("client"), str | None):
                return entry
            if not (name := self._freezer.name_of(entry["client"])):
                raise PlanError(
                    "a `client` holds a key, so it is never stored. Give the name of a variable that holds it"
                )
            return {**entry, "client": name}

        return {name: one(entry) for name, entry in value.items()} if isinstance(value, Mapping) else value

    def _validate(self, model: type[M], keys: dict[str, Any], task: str) -> M:
        try:
            checked = model.model_validate(keys)
        except ValidationError as error:
            raise self._mistake(task, *_invalid(error.errors()[0], model, keys)) from None
        is_literal = isinstance(checked, Spec) and (checked.literal if "literal" in keys else self._is_literal)
        if not is_literal and (problem := braces.unfilled(keys)):
            raise self._mistake(task, *problem)
        return checked


def _invalid(first: Mapping[str, Any], model: type[BaseModel], keys: Mapping[str, Any]) -> tuple[str, str]:
    """The key at fault and what is wrong, for one of pydantic's errors."""
    path = [str(part) for part in first["loc"]]
    if first["type"] == "extra_forbidden":
        message = _unknown_key(path[-1], _KEYS_UNDER.get(path[0], model) if path[1:] else model)
    elif problem := braces.unfilled({path[0]: keys.get(path[0])}):
        return problem
    elif first["type"] == "missing":
        message = f"`{'.'.join(path[:-1])}` needs `{path[-1]}`."
    elif path[0] == "models" and path[2:] in ([], ["key_env"], ["url"]):  # the value may be a secret
        message = f"in `{'.'.join(path)}`, {first['msg'].removeprefix('Value error, ')}."
    elif path[0] == "workspace":
        message = "`workspace` is a folder, or `{copy: FOLDER}`."
    elif first["type"] == "string_type" and path[0] in _PROSE:
        message = f"`{path[0]}` must be text, and this does not read as text. {QUOTE_IT}"
    else:
        named = ".".join(part for part in path if not part.isdigit() and "[" not in part)
        why = first["msg"].removeprefix("Value error, ").replace("Input", "it", 1)
        message = f"`{named}` cannot be {shorten(repr(first['input']), 40)}: {why}."
    return path[0], message


def _unknown_key(key: str, model: type[BaseModel]) -> str:
    known = list(model.model_fields)
    if " " in key:
        return f"YAML reads `{shorten(key, 40)}:` as a key, because of the colon. {QUOTE_IT}"
    hint = f" Did you mean `{_OTHER_WORDS[key]}`?" if _OTHER_WORDS.get(key) in known else suggest(key, known)
    if not hint and "tasks" in known and model is not Decompose:
        hint = " If it is a task, write it under `tasks:`."
    return f"unknown key `{key}`.{hint or ' The keys here are ' + ', '.join(known) + '.'}"


def _contradiction(spec: Spec, task: str) -> tuple[str, str] | None:
    """The key at fault and what is wrong, if the keys of a task do not go together."""
    written = spec.model_fields_set
    work = [key for key in WORK_KEYS if key in written]
    if len(work) > 1:
        return work[1], f"it has both `{work[0]}` and `{work[1]}`. Make them two tasks."
    if not (work or spec.tasks or spec.done):
        return "", f"it has nothing to do. Give it a `{'`, `'.join(WORK_KEYS)}` or `tasks`."
    if spec.gate and "/" in task:
        return "gate", "only a top-level task can be a `gate`, since subtasks need no accept."
    if spec.args and spec.python is None and not spec.check:
        return "args", "`args` are for a function, and this task has no `python` or `check`."
    if spec.tools and not spec.work.has_tools:
        return "tools", "`tools` are for an agent, and this task has no `prompt`. For many tasks, use `defaults`."
    if not spec.work.calls_model and (stray := min(spec.pick(*keys_with(Is.REQUEST_OPTION)), default=None)):
        return stray, f"`{stray}` is for an agent, and this task has no `prompt`. For many tasks, use `defaults`."
    if spec.calls and not spec.work.runs_code:
        return "calls", "`calls` is for a task with `python` or `shell`. For a `prompt`, write `model`."
    if spec.continues and spec.examples is not None:
        return "examples", "`examples` go at the start of a conversation, so give them to the task that begins it."
    for key, needed in _ONLY_WITH.items():
        if key in written and written.isdisjoint(needed.keys):
            return key, f"`{key}` only applies with `{needed.keys[0]}`."
    if spec.reduce is not None and not work:
        return "reduce", "`reduce` needs a `prompt`, `python` or `shell` to apply to each group."
    if spec.repeat and REPEAT in (spec.each, *spec.factors):
        return "repeat", f"the name `{REPEAT}` is taken by the key `{REPEAT}`. Rename the other one."
    if isinstance(spec.key, tuple) and len(set(spec.key)) != max(1, len(spec.key)):
        return "key", "`key` takes a column, or a list of different columns."
    if not spec.each.isidentifier():
        return "each", "`each` must be a name such as `paper`."
    return None


def _paths(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _paths(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_paths, value))
    return str(value) if isinstance(value, PurePath) else value


def _params(value: Any) -> Any:
    if not isinstance(value, Mapping):
        raise PlanError("give the API's fields by name, such as `{seed: 1}`")
    try:
        return json.loads(json.dumps(dict(_typed(value)), allow_nan=False))
    except (TypeError, ValueError):
        raise PlanError("every value must be plain JSON") from None


def _as_written(value: Any) -> Any:
    """Examples from YAML. A bare `yes` or `1.10` stays the text that it is, unless it is inside a structure."""
    if type(value) is not list:
        return value
    return [
        {key: str(cell) if isinstance(cell, str) else _typed(cell) for key, cell in one.items()}
        if isinstance(one, Lines)
        else _typed(one)
        for one in value
    ]


def _typed(value: Any) -> Any:
    """Gives bare scalars their JSON types, where no plan key says what they are."""
    if isinstance(value, Lines):
        return {key: _typed(item) for key, item in value.items()}
    if type(value) is list:
        return [_typed(item) for item in value]
    if not isinstance(value, Bare):
        return value
    word = value.lower()
    if word in ("yes", "no", "on", "off"):
        raise PlanError(f'`{value}` could be text or a truth value. Write "{value}" in quotes, or true or false')
    if re.fullmatch(r"[-+]?(0|[1-9]\d{0,99})", word):
        return int(word)
    if re.fullmatch(r"[-+]?((0|[1-9]\d*)(\.\d*)?|\.\d+)(e[-+]?\d+)?", word):
        return float(word)
    return {"true": True, "false": False, "null": None, "~": None}.get(word, str(value))
