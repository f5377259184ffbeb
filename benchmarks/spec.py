"""Describe a benchmark: what runs, who runs it, and what the figures must reach."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class Trial:
    """A prepared task. `run` is timed and does `steps` units of work; `check` gives its result."""

    run: Callable[[], object]
    check: Callable[[], float | None]
    steps: float = 1


@dataclass(frozen=True)
class Contender:
    """Runs the task from `contenders/<module>.py`, with `options`, in a process that lasts."""

    module: str
    options: dict[str, Any] = field(default_factory=dict)
    environment: dict[str, str] = field(default_factory=dict)
    busy_core: bool = False


@dataclass(frozen=True)
class Script:
    """Python source, timed from the start of a new process to its end.

    Its argument is the round's number. It may print a JSON object with `check` and `epochs`, and
    with its own `seconds` or `memory`.
    """

    source: str


@dataclass(frozen=True)
class Ratio:
    """How many times better `subject` is than the best contender whose name matches `against`."""

    subject: str
    against: str  # a regular expression for whole names
    floor: float | None = None
    goal: float | None = None
    cases: str = ".*"  # a regular expression for whole case names
    measure: Literal["seconds", "memory"] = "seconds"


@dataclass(frozen=True)
class Limit:
    """`subject` takes at most `seconds`, not counting the time of the contender `beyond`."""

    subject: str
    seconds: float
    beyond: str | None = None


@dataclass(frozen=True)
class Workload:
    """Cases, each a set of arguments for `task`, that every contender runs."""

    title: str
    contenders: dict[str, Contender | Script]
    targets: list[Ratio | Limit]
    task: str = ""
    cases: dict[str, dict[str, Any]] = field(default_factory=lambda: {"": {}})
    check: str = "accuracy"
    tolerance: float = 0.02  # how far, relatively, the checks of compared contenders may differ
    # Short calls repeat for this long. Training never repeats, so that all train equally long.
    repeat_for: float = 0


@dataclass
class Result:
    """What one contender measured on one case."""

    first: float | None = None
    seconds: list[float] = field(default_factory=list)
    memory: list[float] = field(default_factory=list)
    check: float | None = None
    epochs: list[int] = field(default_factory=list)
    error: str | None = None


Results = dict[str, dict[str, Result]]  # by case, then by contender
