"""Gather pointwise statements into loops, so that their temporaries never touch memory."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from tinygrad_ann.compiler.native.symbols import Buffer, Statement, Symbol

LONGEST_LOOP = 48  # statements; compile time grows faster than length
LOOK_BACK = 4  # how many earlier groups a statement may try to join


@dataclass(eq=False)
class Group:
    """Pointwise statements of one shape, which share a loop, or any one other statement."""

    statements: list[Statement] = field(default_factory=list)
    accesses: dict[Buffer, list[tuple[Symbol, bool]]] = field(
        default_factory=lambda: defaultdict(list)
    )  # each with whether it is a write

    @property
    def size(self) -> int:
        """The number of elements that it computes."""
        return self.statements[0].out.size

    def add(self, statement: Statement) -> None:
        """Append a statement."""
        self.statements.append(statement)
        for symbol, writes in accesses(statement):
            self.accesses[symbol.buffer].append((symbol, writes))

    def clashes(self, statement: Statement) -> Iterator[tuple[Symbol, Symbol]]:
        """The pairs of views, ours and its, which force `statement` to come after us."""
        for symbol, writes in accesses(statement):
            for ours, we_write in self.accesses.get(symbol.buffer, ()):
                if (writes or we_write) and np.shares_memory(ours.array, symbol.array):
                    yield ours, symbol

    def can_take(self, statement: Statement) -> bool:
        """Whether each element of `statement` needs only the same element of this loop."""
        first = self.statements[0]
        return (
            first.kind == statement.kind == "pointwise"
            and first.out.shape == statement.out.shape
            and len(self.statements) < LONGEST_LOOP
            and all(a.place == b.place and not repeats(a) for a, b in self.clashes(statement))
        )


def accesses(statement: Statement) -> list[tuple[Symbol, bool]]:
    """The views that a statement touches, each with whether it writes there."""
    return [(x, False) for x in statement.args if isinstance(x, Symbol)] + [(statement.out, True)]


def repeats(symbol: Symbol) -> bool:
    """Whether the view meets an element more than once, as the total of a reduction does."""
    return any(length > 1 and not step for length, step in zip(symbol.shape, symbol.steps))


def fuse(phases: Sequence[Sequence[Statement]]) -> list[Group]:
    """The statements in groups, in an order that gives the same result. Phases never mix."""
    alive = _alive([statement for phase in phases for statement in phase])
    fused: list[Group] = []
    for phase in phases:
        groups: list[Group] = []
        for statement in filter(alive.__contains__, phase):
            _group_for(statement, groups).add(statement)
        fused += groups
    return fused


def _group_for(statement: Statement, groups: list[Group]) -> Group:
    """Join the last loop, or the one that the statement depends on, or else start a new group."""
    independent = 0
    for group in reversed(groups[-LOOK_BACK:] if statement.kind == "pointwise" else []):
        depends = any(group.clashes(statement))
        if (depends or group is groups[-1]) and group.can_take(statement):
            return group
        if depends:
            break
        independent += 1
    # A fill or a scalar goes out of the way, so that the last loop can go on growing.
    is_slight = all(not isinstance(x, Symbol) or not any(x.steps) for x in statement.args)
    place = len(groups) - bool(independent and is_slight)
    groups.insert(place, Group())
    return groups[place]


def _alive(statements: Sequence[Statement]) -> set[Statement]:
    read: set[Buffer] = set()
    alive = set()
    for statement in reversed(statements):
        can_stop = statement.kind in ("host", "rows") or statement.function == "expect"
        if can_stop or statement.out.buffer.permanent or statement.out.buffer in read:
            alive.add(statement)
            read.update(x.buffer for x in statement.args if isinstance(x, Symbol))
    return alive
