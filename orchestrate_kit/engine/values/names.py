"""The notebook as one run sees it. A name is looked up and hashed once, when the run first needs it."""

import importlib
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache, cached_property, partial, reduce
from types import ModuleType
from typing import Any

from orchestrate_kit.agent.function_tools import described
from orchestrate_kit.core.errors import MissingName, PlanError
from orchestrate_kit.core.spec import Reference
from orchestrate_kit.core.task import digest
from orchestrate_kit.core.wording import suggest
from orchestrate_kit.engine.values.bytecode import parameter_uses
from orchestrate_kit.engine.values.hashing import Global, Hash, hash_value, is_library
from orchestrate_kit.store.values import Codec

HANDLE = "task"  # the parameter through which a function learns of its task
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
        """The parameters that are filled by name, by whether it is a check, whose first parameter is the result."""
        self.uses = cache(partial(parameter_uses, call))

    def may_use(self, parameter: str, attribute: str) -> bool:
        uses = self.uses(parameter)
        return uses is None or attribute in uses

    @cached_property
    def as_tool(self) -> Any:
        return described(self.call, self.name)

    @cached_property
    def fingerprint(self) -> dict[str, str]:
        """Its code, and each helper and global that it reads. Raises MissingName."""
        return self._names.fingerprint(f"code:{self.name}", self.call)


class Names:
    def __init__(self, namespace: Mapping[str, Any], may_import: bool = True) -> None:
        self._may_import = may_import
        self.codec = Codec(namespace)
        self.warnings: dict[str, None] = {}
        self._namespace = namespace
        self._values: dict[str, Any] = {}
        self._functions: dict[str, Function] = {}
        self._hashes: dict[tuple[int, str], tuple[Global, Hash]] = {}
        self._variables: dict[str, str] = {}

    def __contains__(self, name: str) -> bool:
        if name not in self._values:
            self._values[name] = self._namespace.get(name, _ABSENT)
        return self._values[name] is not _ABSENT

    def __getitem__(self, name: str) -> Any:
        if name not in self:
            raise MissingName(name)
        if isinstance(value := self._values[name], Iterator):
            raise PlanError(f"`{name}` is a {type(value).__name__}, which can be read only once. Wrap it in `list()`.")
        return value

    def suggest(self, name: str, others: Iterable[str] = ()) -> str:
        return suggest(name, [*others, *(known for known in list(self._namespace) if known[:1] != "_")])

    def resolve(self, reference: Reference) -> Any:
        """A notebook name, perhaps with attributes; `module:name`; or an object that was packed."""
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

    def fingerprint(self, label: str, value: object) -> dict[str, str]:
        """The hash of a value under `label`, and of each global that its code can reach."""
        own = self._hash(label.partition(":")[2] or label, value)
        parts, seen, reached = {label: own.digest}, set(), list(own.globals)
        while reached:
            found = reached.pop()
            if found.name not in found.scope:
                raise MissingName(found.name)
            held = found.scope[found.name]
            if (
                key := (id(found.scope), found.name, found.mentioned if isinstance(held, ModuleType) else None)
            ) in seen:
                continue
            seen.add(key)
            if isinstance(held, ModuleType):
                attributes = () if is_library(held.__name__) else sorted(found.mentioned & vars(held).keys())
                reached += (Global(vars(held), name, found.mentioned) for name in attributes)
            if key[:2] not in self._hashes:
                self._hashes[key[:2]] = (found, self._hash(found.label, held))
            hashed = self._hashes[key[:2]][1]
            label = f"global:{found.label}"
            parts[label] = (
                hashed.digest
                if parts.get(label, hashed.digest) == hashed.digest
                else digest(parts[label], hashed.digest)
            )
            reached += hashed.globals
        return parts

    def _hash(self, name: str, value: object) -> Hash:
        hashed = hash_value(value)
        for kind in sorted(hashed.opaque):
            self.warnings[
                f"`{name}` is or holds a {kind}, which cannot be fingerprinted. "
                "If it changes, retry the tasks that use it."
            ] = None
        return hashed

    def changed(self) -> list[str]:
        """The fingerprint labels of the globals and functions that are no longer as we first saw them."""
        labels = [
            f"global:{found.label}"
            for found, hashed in self._hashes.values()
            if hash_value(found.scope.get(found.name)).digest != hashed.digest
        ]
        for function in self._functions.values():
            label, known = f"code:{function.name}", vars(function).get("fingerprint")
            if known and hash_value(function.call).digest != known[label]:  # its closure has changed
                labels.append(label)
        return labels
