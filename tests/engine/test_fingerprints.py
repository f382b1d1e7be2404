"""All that code can reach is in its fingerprint, and nothing else is."""

import ast
import importlib
import random
import re
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from helpers import called, worked

from orchestrate_kit import Plan, PlanWarning
from orchestrate_kit.core.errors import MissingName
from orchestrate_kit.testing import ScriptedAPI, ToolCall, Turns
from orchestrate_kit.values.names import Names

CORPUS = Path(__file__).with_name("corpus.py.txt").read_text()
ROWS = {"t": {"for_each": "rows", "python": "f"}}
CHAIN = {"fit": {"python": "fit"}, "t": {"python": "f"}}


def notebook(source):
    names = {"__name__": "__main__"}
    exec(compile(source, "<cell>", "exec") if isinstance(source, ast.AST) else source, names)
    return names


def fingerprint(source):
    names = Names(notebook(source))
    parts = names.function("work").fingerprint
    assert not names.warnings
    return parts


# Mutation

OPERATORS = [
    (ast.Add, ast.Sub, ast.Mult, ast.FloorDiv, ast.Mod, ast.Pow, ast.BitAnd),
    (ast.Lt, ast.Gt, ast.GtE, ast.NotEq, ast.In, ast.Is),
    (ast.And, ast.Or),
    (ast.USub, ast.Not),
]


def mutations(node, chance):
    """Functions that each make one small change to this node."""
    for field, value in ast.iter_fields(node):

        def put(new, field=field):
            return lambda node: setattr(node, field, new)

        if isinstance(node, ast.Constant) and field == "value" and value is not None:
            yield put(not value if isinstance(value, bool) else value + ("z" if isinstance(value, str) else 1))
        elif field in ("attr", "arg") and value:
            yield put(f"{value}z")
        elif field == "id" and isinstance(node.ctx, ast.Load):
            yield put("bytes")
        elif field == "op":
            [family] = (one for one in OPERATORS if type(value) in one)
            yield put(chance.choice([one for one in family if one is not type(value)])())
        elif field == "ops":
            yield put([chance.choice([one for one in OPERATORS[1] if one is not type(value[0])])()])
        elif field in ("elts", "args", "keywords", "decorator_list", "ifs") and isinstance(value, list) and value:
            yield put(value[:-1])
        elif field == "body" and isinstance(node, ast.Try | ast.With) and value[1:]:
            yield put(value[::-1])
    for field in ("body", "orelse"):
        statements = getattr(node, field, None)
        for place, inner in enumerate(statements if isinstance(statements, list) else ()):
            if isinstance(inner, ast.Try | ast.With) and inner.body[1:]:  # its first statement moves out of the block
                yield lambda node, field=field, place=place: getattr(node, field).insert(
                    place, getattr(node, field)[place].body.pop(0)
                )
    if isinstance(node, ast.arguments) and node.posonlyargs:
        yield lambda node: (node.args.insert(0, node.posonlyargs.pop()), None)
    if isinstance(node, ast.arguments) and node.vararg and not node.kwarg:
        yield lambda node: vars(node).update(kwarg=node.vararg, vararg=None)


def test_any_change_to_the_syntax_tree_changes_the_fingerprint():
    chance, tree, original = random.Random(0), ast.parse(CORPUS), fingerprint(CORPUS)
    changes = [(place, one) for place, node in enumerate(ast.walk(tree)) for one in mutations(node, chance)]
    missed, tried = [], 0
    for place, change in changes:
        change(node := list(ast.walk(mutant := ast.parse(CORPUS)))[place])
        try:
            function = Names(notebook(ast.fix_missing_locations(mutant))).function("work")
        except Exception:  # it is no longer a program
            continue
        tried += 1
        with suppress(MissingName):  # then the task waits, and nothing is reused
            missed += [ast.unparse(node)] if function.fingerprint == original else []
    assert (missed, tried > 250) == ([], True)


@pytest.mark.parametrize("seed", range(10))
def test_comments_blank_lines_and_docstrings_never_change_it(seed):
    chance, lines = random.Random(seed), []
    for line in CORPUS.splitlines():
        lines += [*chance.choices(["", "# A note."], k=chance.randrange(3)), line + chance.choice(["", "  # Why."])]
        if (found := re.match(r"( *)(async )?def ", line)) and chance.random() < 0.5:
            lines.append(f'{found[1]}    """Words."""')
    assert fingerprint("\n".join(lines)) == fingerprint(CORPUS)


# Edits outside a function's own text. `§` is first 1 and then 2, unless the case says otherwise.

CFG, PACKAGE = {"cfg.py": "K = §"}, {"pk/__init__.py": "", "pk/sub.py": "K = §"}
EDITS = {
    "a module that is passed on": ("import cfg\ndef h(c): return c.K\ndef f(): return h(cfg)", CFG),
    "a module read by getattr": ("import cfg\ndef f(): return getattr(cfg, 'K')", CFG),
    "a module's dict": ("import cfg\ndef f(): return cfg.__dict__['K']", CFG),
    "a module as a default": ("import cfg\ndef f(c=cfg): return c.K", CFG),
    "a module in a list": ("import cfg\nL = [cfg]\ndef f(): return L[0].K", CFG),
    "a module's own getattr": ("import cfg\ndef f(): return cfg.x", {"cfg.py": "def __getattr__(n):\n return §"}),
    "an inner import under another name": ("def f():\n import cfg as c\n return vars(c)['K']", CFG),
    "an inner import of a submodule": ("def f():\n from pk import sub\n return sub.K", PACKAGE),
    "a submodule that is passed on": ("import pk.sub\ndef f(): return vars(pk.sub)['K']", PACKAGE),
    "a package behind a dotted import": (
        "def f():\n import pk.sub\n return pk.K",
        {"pk/__init__.py": "K = §", "pk/sub.py": ""},
    ),
    "a package with no __init__": ("def f():\n from pk.sub import K\n return K", {"pk/sub.py": "K = §"}),
    "a relative import": ("from pk.a import f", PACKAGE | {"pk/a.py": "def f():\n from .sub import K\n return K"}),
    "a row that is a function": ("K = §\ndef a(): return K\nrows = [a]\ndef f(item): return item()", ROWS),
    "a row that is a lambda": ("K = §\nrows = [lambda: K]\ndef f(item): return item()", ROWS),
    "a cell that is an object": (
        "import pandas as pd\nK = §\nclass M:\n def k(self): return K\nrows = pd.DataFrame({'m': [M()]})\n"
        "def f(m): return m.k()",
        ROWS,
    ),
    "a row's name": ("def g§(): pass\nrows = [g§]\ndef f(item): return item.__name__", ROWS),
    "a result that reads a global": (
        "K = §\nclass M:\n def k(self): return K\ndef fit(): return M()\ndef f(fit): return fit.k()",
        CHAIN,
    ),
    "a result that is a function": ("K = §\ndef g(): return K\ndef fit(): return g\ndef f(fit): return fit()", CHAIN),
    "a table's attrs": ("import pandas as pd\nT = pd.Series(); T.attrs['u'] = §\ndef f(): return T.attrs['u']", {}),
    "a table's own class": (
        "import pandas as pd\nclass T(pd.DataFrame):\n def k(self): return §\nt = T()\ndef f(): return t.k()",
        {},
    ),
    "a query kept in a global": (
        "import pandas as pd\nK, Q = §, 'a > @K'\ndef f(): return len(pd.DataFrame({'a': [2]}).query(Q))",
        {},
    ),
    "a table named in SQL": (
        "import duckdb, pandas as pd\nT = pd.DataFrame({'a': [§]})\n"
        "def f(): return duckdb.connect().sql('SELECT a FROM T').fetchall()",
        {},
    ),
    "a polars table": (
        "import polars as pl\nT = pl.DataFrame({'a': [2**60 + §, None]})\ndef f(): return T['a'][0]",
        {},
    ),
    "a dataset": (
        "import datasets\nT = datasets.Dataset.from_dict({'a': [0, 1, 2]}).select([§])\ndef f(): return T[0]",
        {},
    ),
    "a class that a library built": (
        "import dataclasses\nC = dataclasses.make_dataclass('C', [('a', int, §)])\ndef f(): return C().a",
        {},
    ),
    "a pydantic dataclass's validator": (
        "import pydantic\n@pydantic.dataclasses.dataclass\nclass C:\n a1: int\n a2: int\n"
        " @pydantic.field_validator('a§')\n def v(cls, x): return 0\ndef f(): return C(1, 1).a1",
        {},
    ),
    "a metaclass": ("class M(type):\n def k(cls): return §\nclass C(metaclass=M): pass\ndef f(): return C.k()", {}),
    "a descriptor": ("class D:\n def __get__(*_): return §\nclass C:\n d = D()\ndef f(): return C.d", {}),
    "what an object leaves out of its pickle": (
        "class C:\n def __getstate__(self): return {}\nc = C(); c.k = §\ndef f(): return c.k",
        {},
    ),
    "a docstring that is read": ("def g():\n '§'\ndef f(): return g.__doc__", {}),
    "a hint that is read": ("def g(x: §): pass\ndef f(): return g.__annotations__['x']", {}),
    "library functions of one name": (
        "import cmath, math\ng = [0, math, cmath][§].sqrt\ndef f(): return str(g(4))",
        {},
    ),
    "a hidden file in an input folder": ("", {"d/.cfg": "§", "d/x": "", "t": {"shell": "cat d/.cfg", "files": "d"}}),
}


@pytest.mark.parametrize(("source", "more"), EDITS.values(), ids=EDITS)
def test_an_edit_gives_what_a_fresh_plan_gives(source, more, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    tasks = {name: keys for name, keys in more.items() if isinstance(keys, dict)} or {"t": {"python": "f"}}

    def run(plan, value):
        for name, text in ((name, text) for name, text in more.items() if isinstance(text, str)):
            Path(name).parent.mkdir(exist_ok=True)
            Path(name).write_text(text.replace("§", value))
        for module in [one for one in sys.modules if one.partition(".")[0] in ("cfg", "pk")]:
            del sys.modules[module]
        importlib.invalidate_caches()
        result = Plan({"tasks": tasks}, plan, notebook(source.replace("§", value))).run().results["t"]
        return list(result["result"]) if "for_each" in tasks["t"] else result

    assert run("edited", "1") != run("edited", "2") == run("fresh", "2")


def test_a_class_that_a_hint_names_as_text_counts():
    source = "class I: k = §\nclass O:\n i: 'list[I]'\n def m(self): pass\ndef work(): return O"
    assert fingerprint(source.replace("§", "1")) != fingerprint(source.replace("§", "2"))


def test_a_member_of_a_module_that_is_never_mentioned_does_not_count(make, names, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.delitem(sys.modules, "helpers_of_mine", raising=False)
    Path("helpers_of_mine.py").write_text("USED = UNUSED = 1")
    exec("import helpers_of_mine\ndef f(): return helpers_of_mine.USED", names)
    (plan := make({"t": {"python": "f"}})).run()
    names["helpers_of_mine"].UNUSED = 2
    plan.run()
    assert worked(plan) == []


@pytest.mark.parametrize(
    ("code", "named"),
    [
        ("importlib.import_module('math').pi", r"import_module\(\)"),
        ("__import__('math').pi", r"__import__\(\)"),
        ("sys.modules['math'].pi", "sys.modules"),
        ("len(int.__subclasses__())", "__subclasses__"),
        ("len(vars(main))", "notebook as a whole"),
        ("lazy.collect().height", "LazyFrame"),
    ],
)
def test_what_cannot_be_followed_is_named_in_a_warning(make, names, code, named):
    exec(f"import importlib, sys, __main__ as main, polars\nlazy = polars.LazyFrame()\ndef f(): return {code}", names)
    with pytest.warns(PlanWarning, match=named):
        assert make({"t": {"python": "f"}}).run().outcome == "finished"


@pytest.mark.parametrize(
    ("before", "after"), [("code: str", "code: int"), ("code: Code", "code: Code  # LIMIT = 2"), ("code", "*, code")]
)
def test_a_change_to_what_a_tool_takes_is_an_edit(make, names, api, before, after):
    for parameter in (before, after):
        limit = 2 if "LIMIT" in parameter else 1
        source = f"import enum\nCode = enum.Enum('Code', {{'a': {limit}}})\ndef look(\n{parameter}\n): return 1"
        exec(source, names)
        (plan := make({"a": {"prompt": "Look.", "tools": "look"}})).run()
    assert list(plan.log.status) == ["DONE", "DONE"]


CACHING = {
    "a graph": ("import networkx as nx\nX = nx.path_graph(3)", "[X.degree[1], list(X.edges), nx.is_tree(X)]"),
    "a groupby": (
        "import pandas as pd\nX = pd.DataFrame({'a': [1, 1], 'b': ['x', 'y']}).groupby('a')",
        "[len(X.get_group(1)), X.b.count().tolist(), X.ngroups]",
    ),
    "a cached property": (
        "import functools\nclass C:\n @functools.cached_property\n def k(self): return 1\nX = C()",
        "X.k",
    ),
    "a model's cached property": (
        "import functools, pydantic\nclass C(pydantic.BaseModel):\n"
        " @functools.cached_property\n def k(self): return 1\nX = C()",
        "X.k",
    ),
    "a validated function": ("import pydantic\n@pydantic.validate_call\ndef X(n: int): return n\nL = []", "X('2')"),
    "a distribution": ("from scipy.stats import norm as X\nimport numpy\nnumpy.random.rand()", "float(X.cdf(1))"),
    "single dispatch": ("import functools\n@functools.singledispatch\ndef X(value): return 1", "X(2)"),
    "a table's accessors": ("import pandas as pd\nX = pd.Series(['a'])", "[X.str.upper()[0], X.index.is_unique]"),
}


@pytest.mark.parametrize(("setup", "use"), CACHING.values(), ids=CACHING)
def test_an_object_that_only_fills_a_cache_is_not_paid_for_again(setup, use):
    api = ScriptedAPI(Turns(ToolCall("look"), "Done."))
    for names in [notebook(f"{setup}\ndef look(): return {use}") for _ in range(2)]:
        for _ in range(2):
            Plan({"tasks": {"a": {"prompt": "Look.", "tools": "look"}}}, "p", names, client=api.client).run()
    assert called(api) == ["a"]
    assert "Error" not in api.requests[1].tool_results[0]


def test_moving_the_project_is_no_edit_and_paths_follow_it(api, monkeypatch):
    api.script = {"w/*": Turns(ToolCall("write", path="o.txt", content="x"), "Done.")}
    tasks = {
        "w": {"for_each": [1, 2], "prompt": "Write {{ item }}", "tools": "write"},
        "all": "Summarise {{ w }}",
        "each": {"for_each": "w", "prompt": "Review this."},
        "read": {"for_each": "w", "prompt": "Check.", "files": "{{ item.task_folder }}/o.txt"},
    }
    first = Path("a").resolve()
    for folder in (first, first.with_name("b")):
        first.mkdir() if folder == first else first.rename(folder)
        monkeypatch.chdir(folder)
        api.requests.clear()
        plan = Plan({"tasks": tasks}, "p", {}, client=api.client)
        assert plan.run().outcome == "finished"
    assert api.requests == []
    assert Path(plan["each"].task_folder[0]).is_relative_to(folder)


def test_an_agent_is_not_shown_the_hidden_files_of_a_folder(make, api):
    Path("d").mkdir(), Path("d/notes.txt").write_text("Notes."), Path("d/.env").write_text("A secret.")
    make({"a": {"prompt": "Read.", "files": "d", "tools": "read"}}).run()
    assert ("Notes." in api.requests[0].prompt, "secret" in api.requests[0].prompt) == (True, False)
