"""Gather pointwise statements into loops, so that their temporaries never touch memory."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeAlias

from tinygrad_ann.compiler.native.script import Statement
from tinygrad_ann.compiler.native.views import Storage, View
from tinygrad_ann.engine.values import Shape

# Statements of one shape that share a loop, or any one other statement.
Group: TypeAlias = list[Statement]

LONGEST_LOOP = 64  # statements; compile time grows faster than length
LOOPING = ("pointwise", "reduce")


def fuse(phases: Sequence[Sequence[Statement]]) -> list[list[Group]]:
    """Each phase's statements in groups, in an order that gives the same result."""
    alive = _alive([statement for phase in phases for statement in phase])
    fused = []
    for phase in phases:
        fusion = _Fusion()
        for statement in filter(alive.__contains__, phase):
            fusion.add(statement)
        fused.append(fusion.groups)
    return fused


def _alive(statements: Sequence[Statement]) -> set[Statement]:
    read: set[Storage] = set()
    alive = set()
    for statement in reversed(statements):
        can_stop = statement.kind in ("numpy", "rows") or statement.function == "stop_if"
        if can_stop or statement.out.storage.permanent or statement.out.storage in read:
            alive.add(statement)
            read.update(x.storage for x in statement.reads)
    return alive


class _Fusion:
    def __init__(self) -> None:
        self.groups: list[Group] = []
        # For each storage, who has read it and who has written it: (group's number, view).
        self._reads: dict[Storage, list[tuple[int, View]]] = defaultdict(list)
        self._writes: dict[Storage, list[tuple[int, View]]] = defaultdict(list)

    def add(self, statement: Statement) -> None:
        """Join the loop that `statement` depends on, or the last loop, or else start a group."""
        clashes = self._clashes(statement)
        earliest, last = max((number for number, _, _ in clashes), default=-1), len(self.groups) - 1
        # A mere copy or fill would make a long loop longer, and share nothing with it.
        may_tag_along = last > earliest and statement.function != "copy"
        for number in [earliest] * (earliest >= 0) + [last] * may_tag_along:
            if joined := self._fitted(statement, number, clashes):
                statement = joined
                break
        else:
            number = len(self.groups)
            self.groups.append([])
        self.groups[number].append(statement)
        self._writes[statement.out.storage].append((number, statement.out))
        for view in statement.reads:
            self._reads[view.storage].append((number, view))

    def _clashes(self, statement: Statement) -> list[tuple[int, View, View]]:
        """What forces `statement` to come after a group: its number, its view, and ours."""
        out = statement.out
        pairs = [(out, self._reads), *((view, self._writes) for view in (out, *statement.reads))]
        return [
            (number, theirs, ours)
            for ours, accesses in pairs
            for number, theirs in accesses.get(ours.storage, ())
            if theirs == ours or theirs.overlaps(ours)
        ]

    def _fitted(
        self, statement: Statement, number: int, clashes: list[tuple[int, View, View]]
    ) -> Statement | None:
        """`statement` in a loop's shape, if each element needs only the same element of that."""
        group = self.groups[number]
        first = group[0]
        if first.kind not in LOOPING or statement.kind not in LOOPING or len(group) >= LONGEST_LOOP:
            return None
        shape, ours = first.out.shape, [pair for at, *pair in clashes if at == number]
        if shape != statement.out.shape and not (ours and first.out.size == statement.out.size):
            return None
        if any(theirs.repeats or theirs != _in_shape(view, shape) for theirs, view in ours):
            return None
        if shape == statement.out.shape:
            return statement
        out = _in_shape(statement.out, shape)
        args = tuple(_in_shape(x, shape) if type(x) is View else x for x in statement.args)
        if out is None or any(x is None for x in args):
            return None
        return replace(statement, out=out, args=args)


def _in_shape(view: View, shape: Shape) -> View | None:
    return view if view.shape == shape else view.reshaped(shape)
