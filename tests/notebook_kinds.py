"""Cells as people write them. Each defines a function that has its key as a name, and that should return True."""

MODULE = """
import functools
FACTOR = 2
def doubled(function):
    @functools.wraps(function)
    def wrapper(*args):
        return FACTOR * function(*args)
    return wrapper
"""

IMPORTS = """
import abc, collections, contextlib, dataclasses, enum, functools, json, logging, os, re, typing
import numpy as np, pandas as pd, pydantic
from pathlib import Path
import my_decorators
HERE = os.getcwd()
"""

CELLS = {
    "opens": """
def opens():
    with open(f"{HERE}/data.txt") as file:
        return file.read().startswith("data") and os.environ["SPLIT"] == "test"
""",
    "saves": """
def saves():
    return open(f"{HERE}/out.txt", "w").write("hi") == 2
""",
    "displays": """
def displays():
    display(pd.DataFrame({"shown": [1]}))
    return True
""",
    "has_magics": """
def has_magics():
    word = "hello"
    said = !echo {word}
    return said == ["hello"]
""",
    "has_dataclasses": """
@dataclasses.dataclass
class Point:
    x: int
    tags: list = dataclasses.field(default_factory=list)
@dataclasses.dataclass(frozen=True, order=True, slots=True, kw_only=True)
class Setting:
    rate: float = 0.1
@dataclasses.dataclass
class Named(Point):
    name: "str" = "a"
ORIGIN, SETTING = Point(0), Setting()
def has_dataclasses():
    assert dataclasses.fields(Point)[0].default is dataclasses.MISSING
    assert repr(Named(1)) == "Named(x=1, tags=[], name='a')" and SETTING < Setting(rate=1)
    return dataclasses.asdict(dataclasses.replace(ORIGIN, x=1)) == {"x": 1, "tags": []}
""",
    "is_cached": """
@functools.lru_cache(maxsize=32)
def fib(n):
    return n if n < 2 else fib(n - 1) + fib(n - 2)
fib(5)
@functools.cache
def is_cached():
    return fib(60) == 1548008755920 and fib.cache_info().maxsize == 32
""",
    "has_cached_members": """
class Corpus:
    @functools.cached_property
    def size(self):
        return 3
    @functools.lru_cache
    def times(self, n):
        return n * self.size
    @staticmethod
    @functools.cache
    def one():
        return 1
    twice = functools.partialmethod(times, 2)
corpus = Corpus()
corpus.size
def has_cached_members():
    return corpus.twice() == Corpus().times(2) == 6 * Corpus.one()
""",
    "dispatches": """
@functools.singledispatch
def size(value):
    return 1
@size.register
def _(value: list):
    return sum(map(size, value))
size([1])
class Sizer:
    @functools.singledispatchmethod
    def of(self, value):
        return 0
    @of.register
    def _(self, value: str):
        return len(value)
def dispatches():
    return size([1, [2, 3]]) == Sizer().of("abc") == 3
""",
    "is_decorated": """
@contextlib.contextmanager
def five():
    yield 5
@my_decorators.doubled
def ten():
    with five() as value:
        return value
@np.vectorize
def plus_one(x):
    return x + 1
@pydantic.validate_call
def whole(n: int):
    return n
def is_decorated():
    return bool(ten() == plus_one([9])[0] == whole("10"))
""",
    "has_types": """
Id, T, P = typing.NewType("Id", int), typing.TypeVar("T"), typing.ParamSpec("P")
class Colour(enum.Enum):
    RED = enum.auto()
class Pair(typing.NamedTuple):
    left: Id
    right: int = 2
class Row(typing.TypedDict):
    id: Id
class Shape(abc.ABC, typing.Generic[T]):
    @abc.abstractmethod
    def area(self) -> T: ...
class Square(Shape[int]):
    def area(self):
        return super().area() or 4
class Verdict(pydantic.BaseModel):
    colour: Colour
    @pydantic.field_validator("colour")
    @classmethod
    def keep(cls, value):
        return value
Old = collections.namedtuple("Old", "a")
def call(function: typing.Callable[P, T]) -> T:
    return function()
def has_types():
    assert Verdict(colour=1).colour is Colour.RED and Row(id=Id(1)) == {"id": 1}
    return Pair(Id(1)).right * Old(2).a == call(Square().area)
""",
    "has_classes": """
class Base:
    limit = 1
    def zeta(self):
        return self.limit
    def alpha(self):
        return self.zeta()
class Small(Base):
    limit = 1
class Slotted:
    __slots__ = ("b", "a")
    def __init__(self):
        self.a = self.b = 1
class Refused(Exception):
    pass
small, slotted = Small(), Slotted()
def has_classes():
    with contextlib.suppress(Refused):
        raise Refused
    return small.alpha() == slotted.a
""",
    "has_library_objects": """
log, WORD, counts = logging.getLogger("study"), re.compile("[a-z]+"), collections.defaultdict(lambda: 1)
def has_library_objects():
    log.info("counting")
    return counts.default_factory() == len(WORD.findall("a"))
""",
}
