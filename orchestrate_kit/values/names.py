"""The notebook as one run sees it. A name is looked up and hashed once, when the run first needs it."""

import importlib
import inspect
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache, cached_property, partial, reduce
from types import ModuleType
from typing import Any

from orchestrate_kit.agent.function_tools import described
from orchestrate_kit.core.errors import MissingName, PlanError
from orchestrate_kit.core.key_types import Reference
from orchestrate_kit.core.task import digest
from orchestrate_kit.core.wording import suggest
from orchestrate_kit.fingerprint.bytecode import parameter_uses
from orchestrate_kit.fingerprint.functions import Reach
from orchestrate_kit.fingerprint.hashes import Hash, hash_value, hints_of
from orchestrate_kit.fingerprint.mentions import MOST_TEXTS
from orchestrate_kit.fingerprint.modules import require_up_to_date
from orchestrate_kit.fingerprint.reach import Global, members_read
from orchestrate_kit.store.values import Codec
from orchestrate_kit.values.module_state import WithVariables

HANDLE = "task"  # the name of the parameter that receives a `TaskHandle`
_ABSENT = object()


def _named(parameters: list[inspect.Parameter]) -> list[inspect.Parameter]:
    return [one for one in parameters if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)]


class Function:
    def __init__(self, name: str, call: Callable[..., Any], names: "Names") -> None:
        self.name, self.call, self._names = name, call, names
        try:
            self.parameters = dict(inspect.signature(call).parameters)
        except (TypeError, ValueError):  # some built-ins have no signature
            self.parameters = {}
        except NameError as error:  # from Python 3.14, this is when its annotations are evaluated
            raise MissingName(str(error.name)) from None
        listed = list(self.parameters.values())
        self.takes_any_keyword = any(one.kind is one.VAR_KEYWORD for one in listed)
        self.fillable = {False: _named(listed), True: _named(listed[1:])}
        """The parameters to fill by name, keyed by `is_check`. A check's first parameter takes the result instead."""
        self.uses = cache(partial(parameter_uses, call))

    def may_use(self, parameter: str, attribute: str) -> bool:
        uses = self.uses(parameter)
        return uses is None or attribute in uses

    @cached_property
    def as_tool(self) -> Any:
        spec, validated = described(self.call, self.name)
        return spec, self._reach.around(validated)

    @cached_property
    def recorded_call(self) -> Callable[..., Any]:
        """The function as a task or a check calls it."""
        return WithVariables(self._reach.around(self.call), self._names.globals_of(self.call))

    @cached_property
    def _reach(self) -> Reach:
        return self._names.reach_of(self.call)

    @cached_property
    def visible_fingerprint(self) -> dict[str, str]:
        """As much of its fingerprint as can be made while some names are not defined."""
        return self._names.fingerprint(f"code:{self.name}", self.call, skips_missing=True)

    @cached_property
    def fingerprint(self) -> dict[str, str]:
        """Hashes of the function's code, and of each helper and global that it reads. Raises MissingName."""
        return self._names.fingerprint(f"code:{self.name}", self.call)

    @cached_property
    def tool_fingerprint(self) -> dict[str, str]:
        """The function's fingerprint when it is an agent's tool.

        This adds its docstring, which the model is shown, and the classes in its hints, which validate its arguments.
        """
        parts = self.fingerprint | {f"tool:{self.name}": digest(self.call.__doc__)}
        hints = [hint for name, hint in hints_of(self.call).items() if name != "return"]
        if classes := [hint for hint in hints if hash_value(hint).docstrings]:  # only the user's classes have these
            parts |= self._names.fingerprint(f"hints:{self.name}", classes)
        return parts


class Names:
    def __init__(
        self, namespace: Mapping[str, Any], may_import: bool = True, first_details: dict[str, str] | None = None
    ) -> None:
        self._may_import, self._first_details = may_import, first_details
        self.codec = Codec(namespace)
        self.warnings: dict[str, None] = {}
        self.namespace = namespace
        self._values: dict[str, Any] = {}
        self._functions: dict[str, Function] = {}
        self._hashes: dict[tuple[int, str], tuple[Global, Hash]] = {}
        self._variables: dict[str, str] = {}
        self._up_to_date: set[str] = set()  # modules

    def __contains__(self, name: str) -> bool:
        if name not in self._values:
            self._values[name] = self.namespace.get(name, _ABSENT)
        return self._values[name] is not _ABSENT

    def __getitem__(self, name: str) -> Any:
        if name not in self:
            raise MissingName(name)
        if isinstance(value := self._values[name], Iterator):
            raise PlanError(f"`{name}` is a {type(value).__name__}, which can be read only once. Wrap it in `list()`.")
        return value

    def suggest(self, name: str, others: Iterable[str] = ()) -> str:
        return suggest(name, [*others, *(known for known in list(self.namespace) if known[:1] != "_")])

    def resolve(self, reference: Reference) -> Any:
        """The object that a reference means: a notebook name (perhaps dotted), `module:name`, or a packed value."""
        if not isinstance(reference, str):
            return self.codec.thaw(reference)
        module, _, path = reference.strip().rpartition(":")
        if module and not self._may_import:
            raise PlanError(f"`{reference}` is not one of the notebook's own names.")
        first, *rest = parts = path.split(".")
        if not all(part.isidentifier() for part in (*parts, *(module.split(".") if module else ()))):
            raise PlanError(
                f"`{reference}` is not a name. Write `function` or `module:function`, and put arguments under `args`."
            )
        try:
            return (
                reduce(getattr, parts, importlib.import_module(module))
                if module
                else reduce(getattr, rest, self[first])
            )
        except (ImportError, AttributeError) as error:
            raise MissingName(reference, f" ({error})") from None

    def function(self, reference: Reference) -> Function:
        key = str(reference)
        if key not in self._functions:
            call = self.resolve(reference)
            name = reference if isinstance(reference, str) else getattr(call, "__name__", "the function")
            if not callable(call):
                raise PlanError(f"`{name}` is a {type(call).__name__}, not a function.")
            self._functions[key] = Function(name, call, self)
        return self._functions[key]

    def variable_digest(self, name: str) -> str:
        if name not in self._variables:
            self._variables[name] = hash_value(self[name]).digest
        return self._variables[name]

    def fingerprint(self, label: str, value: object, owner: str = "", skips_missing: bool = False) -> dict[str, str]:
        """The hash of a value under `label`, and of each global that its code can reach. Raises MissingName.

        `owner` tells apart values that have the same label, such as the output types of two tasks.
        """
        own = self._hash(label.partition(":")[2] or label, value)
        parts = {label: self._digest(owner + label, own)}
        self._require_up_to_date(own)
        if not own.globals and not own.reads_docstrings:
            return parts
        hashes = [own]
        for found, hashed in self._reached(own, skips_missing):
            label = f"global:{found.label}"
            part = self._digest(label, hashed)
            parts[label] = part if parts.get(label, part) == part else digest(parts[label], part)
            hashes.append(hashed)
            self._require_up_to_date(hashed)
        if any(one.reads_docstrings for one in hashes):
            parts["docstrings"] = digest(sorted({text for one in hashes for text in one.docstrings}))
        return parts

    def _require_up_to_date(self, hashed: Hash) -> None:
        for module in hashed.modules - self._up_to_date:
            require_up_to_date(vars(sys.modules[module]))
            self._up_to_date.add(module)

    def reach_of(self, value: object) -> Reach:
        """A global that holds many paths, such as a table, is left out: one call is not going to read them all."""
        own = hash_value(value)
        hashes = [own, *(hashed for _, hashed in self._reached(own, skips_missing=True))]
        texts = (one.texts for one in hashes if len(one.texts) <= MOST_TEXTS or one.docstrings)
        return Reach(frozenset().union(*(one.libraries for one in hashes)), frozenset().union(*texts))

    def globals_of(self, value: object) -> list[tuple[Global, Hash]]:
        """The variables that a value's code can reach, in the notebook and in modules, with their hashes."""
        return list(self._reached(hash_value(value), skips_missing=True))

    def reached_from(self, value: object) -> list[str]:
        """The notebook's names that a value's code can reach. Raises MissingName."""
        return [found.name for found, _ in self._reached(hash_value(value)) if found.scope is self.namespace]

    def with_code(self, content: str, value: object, owner: str) -> str:
        """Extends a result's digest, `content`, with the globals that the user's functions and classes in the result
        read.

        A fitted model may be the same object as before, and yet predict something else because a global has changed.
        """
        own = hash_value(value)
        parts = {
            f"global:{found.label}": self._digest(f"global:{found.label}", one) for found, one in self._reached(own)
        }
        if self._digest(f"{owner}result", own) != own.digest:
            parts["details"] = own.details
        return digest(content, sorted(parts.items())) if parts else content

    def _reached(self, start: Hash, skips_missing: bool = False) -> Iterator[tuple[Global, Hash]]:
        """Yields each global that `start` refers to, with its hash, then the globals that those refer to, and so on."""
        seen, waiting = set(), list(start.globals)
        while waiting:
            found = waiting.pop()
            if found.name not in found.scope:
                if skips_missing or found.is_in_a_module:  # no cell is going to define one in a module
                    continue
                raise MissingName(found.name)
            held, place = found.scope[found.name], (id(found.scope), found.name)
            is_module = isinstance(held, ModuleType)
            if (visit := (*place, id(found.reader) if is_module else None)) in seen:
                continue
            seen.add(visit)
            members = members_read(held, found.name, found.reader) if is_module else None
            if place not in self._hashes:
                self._hashes[place] = (found, hash_value(held))
            hashed = self._hashes[place][1]
            if members is None:
                self._warn(found.label, hashed)
            waiting += hashed.globals if members is None else members
            yield found, hashed

    def _digest(self, label: str, hashed: Hash) -> str:
        """The hash to put in a fingerprint under `label`, which normally includes `details`, such as type hints.

        Format 1 stored results under hashes without details. A migration cannot add them, since they come from the
        notebook's code. So that those results need not be paid for again, in a store that began in that format details
        are left out for as long as they are as we first saw them.
        """
        if self._first_details is None or not hashed.details:
            return hashed.whole
        return (
            hashed.digest if self._first_details.setdefault(label, hashed.details) == hashed.details else hashed.whole
        )

    def _hash(self, name: str, value: object) -> Hash:
        self._warn(name, hashed := hash_value(value))
        return hashed

    def _warn(self, name: str, hashed: Hash) -> None:
        for kind in sorted(hashed.opaque):
            self.warnings[
                f"`{name}` is or holds a {kind}, which cannot be fingerprinted. "
                "If it changes, retry the tasks that use it."
            ] = None

    def changed(self) -> list[str]:
        """The fingerprint labels of the globals and functions that are no longer as we first saw them."""
        labels = [
            f"global:{found.label}"
            for found, hashed in list(self._hashes.values())
            if hash_value(found.scope.get(found.name)).whole != hashed.whole
        ]
        for function in self._functions.values():
            label, known = f"code:{function.name}", vars(function).get("fingerprint")
            if known and self._digest(label, hash_value(function.call)) != known[label]:  # its closure has changed
                labels.append(label)
        return labels
