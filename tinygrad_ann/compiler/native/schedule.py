"""Order the work into stages. Within a stage, no core needs anything that another is making.

Cores wait for each other only between stages. So a chain of layers or time steps, in which each
core keeps to its own rows of the batch, runs with no waiting at all.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from tinygrad_ann.compiler.native.fusion import LOOPING, Group
from tinygrad_ann.compiler.native.loops import loop_tasks
from tinygrad_ann.compiler.native.products import product_task
from tinygrad_ann.compiler.native.rows import rows_task
from tinygrad_ann.compiler.native.script import Statement
from tinygrad_ann.compiler.native.target import Target
from tinygrad_ann.compiler.native.tasks import WORTH_SHARING, Part, Task
from tinygrad_ann.compiler.native.views import Storage, View

LONGEST_STAGE = 150_000  # cycles; memory is used again only from one stage to the next
LOOK_BACK = 3  # how many stages work may move forward by


@dataclass
class Stage:
    """What each core does, or else one statement that NumPy computes."""

    parts: dict[int, list[Part]] = field(default_factory=lambda: defaultdict(list))
    cycles: dict[int, float] = field(default_factory=lambda: defaultdict(float))
    numpy: Statement | None = None

    def storages(self) -> Iterator[Storage]:
        """All that it touches."""
        if self.numpy is not None:
            yield from (view.storage for view in (self.numpy.out, *self.numpy.reads))
        for parts in self.parts.values():
            yield from (view.storage for part in parts for view in part.reads + part.writes)


def schedule(phases: Sequence[Sequence[Group]], target: Target) -> list[Stage]:
    """The stages. The last phase makes lasting changes, so it waits for every check to pass."""
    touched = Counter(
        storage
        for phase in phases
        for group in phase
        for storage in {x.storage for each in group for x in (each.out, *each.reads)}
    )
    in_memory = {storage for storage, groups in touched.items() if groups > 1 or storage.permanent}
    scheduler = _Scheduler(target, _needless_copies(phases))
    for phase in phases:
        if phase is phases[-1]:
            scheduler.first_open = len(scheduler.stages)
        for group in phase:
            scheduler.add(group, in_memory)
    return scheduler.stages


def _needless_copies(phases: Sequence[Sequence[Group]]) -> set[Statement]:
    """Put each whole temporary that is copied into a larger one, as by `stack`, there at once."""
    groups = [group for phase in phases for group in phase]
    written: Counter[Storage] = Counter()
    last_write: dict[Storage, int] = {}
    for number, group in enumerate(groups):
        for statement in group:
            written[statement.out.storage] += statement.out.size
            last_write[statement.out.storage] = number
    needless = set()
    for number, (first, *others) in enumerate(groups):
        if others or first.function != "copy" or not first.reads:
            continue
        to, of = first.out, first.args[0]
        if (
            (to.is_contiguous and of.is_contiguous and to.dtype == of.dtype)
            and not (to.storage.permanent or of.storage.permanent or of.storage.within)
            and of.size == of.storage.size
            and last_write[of.storage] < number  # so neither changes afterwards
            and written[to.storage] == to.storage.size
        ):
            of.storage.within = to
            needless.add(first)
    return needless


class _Scheduler:
    def __init__(self, target: Target, needless: set[Statement]) -> None:
        self.target, self.needless = target, needless
        self.stages: list[Stage] = []
        self.first_open = 0  # nothing may join a stage before this one
        self._shared: set[Storage] = set()  # which the cores wrote together
        # For each storage, who has read it and who has written it: (view, stage, core).
        self._reads: dict[Storage, list[tuple[View, int, int]]] = defaultdict(list)
        self._writes: dict[Storage, list[tuple[View, int, int]]] = defaultdict(list)

    def add(self, group: Group, in_memory: set[Storage]) -> None:
        first = group[0]
        follows_shared = any(x.storage in self._shared for each in group for x in each.reads)
        if first.kind in LOOPING:
            for task in loop_tasks(group, in_memory, self.target, follows_shared):
                if first in self.needless:  # it still passes on who has to wait for whom
                    task = Task([part._replace(calls=[]) for part in task.parts], 0)
                self._place(task)
        elif first.kind == "product":
            self._place(product_task(first, self.target, follows_shared))
        elif first.kind == "rows":
            self._place(rows_task(first, self.target))
        else:
            self.stages.append(Stage(numpy=first))
            self.first_open = len(self.stages)

    def _place(self, task: Task) -> None:
        """Put a task in the earliest stage that has all that it needs."""
        self.first_open = max(self.first_open, len(self.stages) - LOOK_BACK)
        needs = [self._needs(part) for part in task.parts]

        def earliest(cores: Sequence[int]) -> int:
            after = (at + (by != core) for core, own in zip(cores, needs) for at, by in own)
            number = max(after, default=self.first_open)
            while number < len(self.stages) and self._is_full(self.stages[number]):
                number += 1
            return number

        def cost(core: int) -> tuple[int, float]:
            number = earliest([core])
            busy = self.stages[number].cycles if number < len(self.stages) else {}
            return number, busy.get(core, WORTH_SHARING if core else 0)

        cores: Sequence[int] = range(len(task.parts))
        if len(task.parts) > 1:
            self._shared.update(view.storage for view in task.parts[0].writes)
        elif self._shared:
            cores = [min(range(self.target.cores), key=cost)]
        number = earliest(cores)
        if number == len(self.stages):
            self.stages.append(Stage())
        for core, part in zip(cores, task.parts):
            self.stages[number].parts[core].append(part)
            self.stages[number].cycles[core] += task.cycles / len(task.parts)
            for views, accesses in [(part.reads, self._reads), (part.writes, self._writes)]:
                for view in views:
                    accesses[view.storage].append((view, number, core))

    @staticmethod
    def _is_full(stage: Stage) -> bool:
        return max(stage.cycles.values()) > LONGEST_STAGE

    def _needs(self, part: Part) -> set[tuple[int, int]]:
        """The stages and cores of the work that has to come first."""
        needs: set[tuple[int, int]] = set()
        for views, accesses in [
            (part.reads + part.writes, self._writes),
            (part.writes, self._reads),
        ]:
            for view in views:
                for other, number, core in accesses.get(view.storage, ()):
                    is_news = number >= self.first_open and (number, core) not in needs
                    if is_news and view.overlaps(other):
                        needs.add((number, core))
        return needs
