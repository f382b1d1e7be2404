"""NaN and infinity are no answers to a numeric `output`."""

import dataclasses
import math
from decimal import Decimal

import numpy as np
import pydantic
import pytest


@dataclasses.dataclass
class Part:
    weight: float


class Whole(pydantic.BaseModel):
    parts: list[Part]


NUMBERS = {"type": "object", "properties": {"a": {"type": "array", "items": {"type": "number"}}}}


@pytest.fixture(autouse=True)
def types(names):
    names |= {"Whole": Whole, "Decimal": Decimal}


@pytest.mark.parametrize(
    ("output", "reply"),
    [
        ("float", "NaN"),
        ("float", '"inf"'),
        ("float | None", "1e999"),
        ("dict[str, list[float]]", '{"a": [1, -Infinity]}'),
        ("Whole", '{"parts": [{"weight": 1}, {"weight": NaN}]}'),
        (NUMBERS, '{"a": [NaN]}'),
    ],
)
def test_from_a_command_or_a_model(make, api, output, reply):
    api.script = {"*": reply}
    keys = {"output": output, "retries": 0}
    plan = make({"model": keys | {"prompt": "Rate."}, "command": keys | {"shell": f"echo '{reply}'"}})
    assert not plan.run().results
    assert "is not a finite number" in str(plan.why("command"))


@pytest.mark.parametrize(
    ("output", "value", "message"),
    [
        ("float", np.float32("nan"), "nan is not a finite"),
        ("tuple[int, float]", (10**400, math.inf), "1: inf is not a finite"),
        ("Whole", Whole(parts=[Part(math.nan)]), "parts.0.weight: nan is not a finite"),
        (NUMBERS, {"a": [math.nan]}, "a.0: nan is not a finite"),
    ],
)
def test_from_a_function(make, names, output, value, message):
    names["give"] = lambda: value
    plan = make({"t": {"python": "give", "output": output, "retries": 0}})
    assert not plan.run().results
    assert message in str(plan.why("t"))


def test_a_function_whose_type_names_no_number_may_still_give_one(make, names):
    names["give"] = lambda: {"cell": math.nan}
    assert math.isnan(make({"t": {"python": "give", "output": "dict"}}).run().results["t"]["cell"])
