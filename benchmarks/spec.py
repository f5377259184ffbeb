"""Describe a benchmark: what runs, who runs it, and what the figures must reach."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class Trial:
    """A prepared task. `run` is timed and does `steps` units of work; `check` gives its result."""

    run: Callable[[], object]
    check: Callable[[], float | None]
    steps: float = 1
    figures: Callable[[], dict[str, float]] = dict  # the run's own `memory` or `epochs`


@dataclass(frozen=True)
class Contender:
    """Runs the task from `contenders/<module>.py`, with `options`, in a process of its own."""

    module: str
    options: dict[str, Any] = field(default_factory=dict)
    environment: dict[str, str] = field(default_factory=dict)
    busy_core: bool = False
    commit: str | None = None  # take the library from this commit, not from the working tree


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
    """`subject` takes at most `floor` seconds, beyond the time of the contender `against`."""

    subject: str
    floor: float
    against: str = ""
    goal: float | None = None


@dataclass(frozen=True)
class Workload:
    """Cases, each a set of arguments for `task`, that every contender runs."""

    title: str
    contenders: dict[str, Contender]
    targets: list[Ratio | Limit]
    task: str = ""
    cases: dict[str, dict[str, Any]] = field(default_factory=lambda: {"": {}})
    check: str = "accuracy"
    tolerance: float = 0.03  # how far, relatively, the checks of compared contenders may differ
    # Near a minimum, Adam magnifies rounding until no two libraries agree. Compare them before.
    check_after_warm_up: bool = False
    # Short calls repeat for this long. Training never repeats, so that all train equally long.
    repeat_for: float = 0
    # Runs after a warm-up; the first run in a new process; or all of a process that runs once.
    timed: Literal["steady", "first", "process"] = "steady"
    rounds: int = 5

    def needed_to_judge(self, subject: str) -> set[str]:
        """The subject, if it has a floor here, and the contenders that its floors refer to."""
        against = [t.against for t in self.targets if t.subject == subject and t.floor]
        return {
            name
            for name in self.contenders
            for pattern in against
            if name == subject or re.fullmatch(pattern, name)
        }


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
