"""Keys are declared in `Spec`, and the traits of a kind in `Kind`. The rest of the source only asks those two."""

import ast
from pathlib import Path

import pytest

import orchestrate_kit
from orchestrate_kit.core.spec import TEMPLATED, WORK_KEYS, WORK_TEXTS, Spec

SOURCE = Path(orchestrate_kit.__file__).parent
WORK_KINDS = {f"Kind.{work.kind.name}" for work in WORK_KEYS.values()}


def conditions_in(node):
    """The expressions directly below a node of which only the truth or the identity is used."""
    match node:
        case ast.If(test) | ast.IfExp(test) | ast.While(test) | ast.UnaryOp(ast.Not(), test) | ast.MatchValue(test):
            return [test]
        case ast.comprehension(ifs=tests):
            return tests
        case ast.BoolOp(op, values) if isinstance(op, ast.And) or not isinstance(values[-1], ast.Constant):
            return values  # but `spec.prompt or ""` reads the text
        case ast.Compare(left, [ast.Is() | ast.IsNot() | ast.Eq() | ast.NotEq()], [right]):
            return [left, right]
        case ast.Compare(_, [ast.In() | ast.NotIn()], [ast.Tuple(items) | ast.Set(items) | ast.List(items)]):
            return items
    return []


def kind_tests_in(tree):
    tests = (test for node in ast.walk(tree) for test in conditions_in(node) if isinstance(test, ast.Attribute))
    texts = tuple(f"spec.{key}" for key in WORK_TEXTS)
    return [test for test in tests if ast.unparse(test) in WORK_KINDS or ast.unparse(test).endswith(texts)]


def key_lists_in(tree):
    literals = (node for node in ast.walk(tree) if isinstance(node, ast.Tuple | ast.List | ast.Set))
    return [
        node
        for node in literals
        if len(node.elts) > 2 and all(getattr(one, "value", None) in Spec.model_fields for one in node.elts)
    ]


def places_of(finder, *but):
    files = (path for path in SOURCE.rglob("*.py") if not path.relative_to(SOURCE).as_posix().startswith(but))
    return [f"{path}:{node.lineno}" for path in files for node in finder(ast.parse(path.read_text()))]


def test_only_the_kinds_ask_whether_a_task_is_an_agent_a_function_or_a_command():
    assert places_of(kind_tests_in, "core/kinds.py", "engine/kinds/") == []


def test_no_list_of_task_keys_is_kept_by_hand():
    assert places_of(key_lists_in, "models/") == []  # the fields of an API's request have some of the same names


@pytest.mark.parametrize(
    ("finder", "code"),
    [
        (kind_tests_in, "task.kind is Kind.AGENT"),
        (kind_tests_in, "kind in (Kind.GROUP, Kind.SHELL)"),
        (kind_tests_in, "[one for one in tasks if one.spec.prompt]"),
        (kind_tests_in, "paid = spec.prompt or spec.success"),
        (key_lists_in, "LIMITS = {'timeout', 'retries', 'batch'}"),
    ],
)
def test_those_checks_find_what_they_are_for(finder, code):
    assert finder(ast.parse(code))


def test_dependencies_are_read_in_the_order_that_recorded_requests_have():
    released = (
        "prompt shell model effort temperature args examples params system success check files produces workspace"
    )
    assert [key for key in TEMPLATED if key in released.split()] == released.split()
