"""Plan the loops of a group: their order, the one that has vectors, and the cores' shares."""

from __future__ import annotations

import math
from collections.abc import Container, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

from tinygrad_ann.compiler.native.fusion import Group
from tinygrad_ann.compiler.native.kernels.maths import OF_FLOATS
from tinygrad_ann.compiler.native.kernels.pointwise import Access, Instruction, loop_nest
from tinygrad_ann.compiler.native.kernels.values import FLOAT32, FLOAT64
from tinygrad_ann.compiler.native.script import Statement
from tinygrad_ann.compiler.native.target import Target
from tinygrad_ann.compiler.native.tasks import WORTH_SHARING, Part, Task, Word, shares
from tinygrad_ann.compiler.native.views import Storage, View, new_view
from tinygrad_ann.engine.values import Shape

LONG_ROW = 128  # elements


class _Axis(NamedTuple):
    length: int
    steps: Shape  # of each view
    unit: int = 1  # in elements, one step of the outermost of the axes that were merged into it


def loop_tasks(
    group: Group, in_memory: Container[Storage], target: Target, follows_shared: bool
) -> list[Task]:
    """The task for a group, and then any that add up the cores' separate totals."""
    views, instructions = _instructions(group, in_memory)
    is_double = any(each.out_dtype == FLOAT64 and each.effect != "reduce" for each in instructions)
    lanes = target.lanes(FLOAT64 if is_double else FLOAT32)
    effort = sum(8 if each.function in OF_FLOATS else 0.4 for each in instructions)
    axes, split, cycles = _nest(group[0].out.shape, tuple(x.steps for x in views), lanes, effort)

    length, _, unit = axes[split]
    # Even a small loop is shared if its rows are with the cores, as then nobody has to wait.
    is_shared = cycles >= WORTH_SHARING or (follows_shared and length >= 4 * target.cores * unit)
    cuts = shares(length, target.cores if is_shared else 1, unit if length >= 8 * unit else 1)
    effects = {each.out: each for each in instructions if each.effect != "none"}
    origins, later = [list(views) for _ in cuts], []
    for slot, each in effects.items():
        if each.effect == "reduce" and len(cuts) > 1 and not axes[split].steps[slot]:
            totals, combining = _separate_totals(views[slot].storage, each.function, len(cuts))
            later += loop_tasks(combining, _EVERYTHING, target, follows_shared=False)
            for origin, total in zip(origins, totals):
                origin[slot] = total

    shapes = [
        [count if i == split else axis.length for i, axis in enumerate(axes)] for _, count in cuts
    ]
    row = shapes[0][-1]
    # Two vectors at a time hide the wait for a running total, or along a long formula.
    waits = effort >= 8 or any(not axes[-1].steps[slot] for slot in effects)
    if waits and (row >= LONG_ROW or row % (2 * lanes) == 0):
        lanes *= 2
    lanes = min(lanes, 1 << (row - 1).bit_length())
    # What is left of a long row goes one by one, so that one kernel serves for every length.
    rests = {shape[-1] % lanes for shape in shapes}
    is_one_by_one = len(rests) > 1 or (len(axes) == 1 and row >= LONG_ROW)
    widths = (lanes,) * (row >= lanes) + (1 if is_one_by_one else max(rests),) * any(rests)
    along: Any = {0: "same", 1: "next"}
    accesses = [
        Access(x.dtype, along.get(step, "strided")) for x, step in zip(views, axes[-1].steps)
    ]
    recipe = loop_nest(target, tuple(accesses), instructions, len(axes) - 1, lanes, widths)

    parts, steps = [], list(zip(*(axis.steps for axis in axes)))
    for (start, _), shape, origin in zip(cuts, shapes, origins):
        rest = shape[-1] % lanes
        table: list[Word] = [
            *shape[:-1],
            *[shape[-1] - rest] * (row >= lanes),
            *[rest] * any(rests),
        ]
        part = Part([(recipe, table)], [], [])
        for slot, (x, own) in enumerate(zip(origin, steps)):
            view = View(x.storage, x.offset + start * own[split], tuple(shape), own)
            table += [view, *own]
            (part.writes if slot in effects else part.reads).append(view)
        parts.append(part)
    return [Task(parts, cycles), *later]


class _Everything:
    def __contains__(self, _: object) -> bool:
        return True


_EVERYTHING = _Everything()


def _separate_totals(storage: Storage, function: str, cores: int) -> tuple[list[View], Group]:
    """A total for each core, and the statements that combine them."""
    own = [new_view((storage.size,), storage.dtype) for _ in range(cores)]
    total = own[0]._replace(storage=storage)
    first = Statement("pointwise", function, total, (own[0], own[1]), (storage.dtype,) * 2)
    return own, [first, *(replace(first, args=(total, other)) for other in own[2:])]


def _instructions(
    group: Group, in_memory: Container[Storage]
) -> tuple[list[View], tuple[Instruction, ...]]:
    """The views that are loaded or stored, and the statements in terms of numbered slots."""
    slots: dict[View, int] = {}
    written = set()
    for statement in group:
        for view in statement.reads:
            if view not in written:
                slots.setdefault(view, len(slots))
        written.add(statement.out)
        if statement.out.storage in in_memory:
            slots.setdefault(statement.out, len(slots))
    views, instructions = list(slots), []
    for statement in group:
        out = statement.out
        args = tuple([slots[x] if type(x) is View else x.tobytes() for x in statement.args])
        effect: Any = "reduce" if statement.kind == "reduce" else "store"
        instructions.append(
            Instruction(
                statement.function,
                args,
                statement.dtypes,
                slots.setdefault(out, len(slots)),
                out.dtype,
                effect if out.storage in in_memory else "none",
            )
        )
    return views, tuple(instructions)


@lru_cache(maxsize=256)
def _nest(
    shape: Shape, steps: tuple[Shape, ...], lanes: int, effort: float
) -> tuple[Sequence[_Axis], int, float]:
    """The loops, outermost first; the one that is outermost in memory; and their cycles."""
    axes = [_Axis(length, own) for length, own in zip(shape, zip(*steps)) if length > 1]
    full = [i for i in range(len(steps)) if all(axis.steps[i] for axis in axes)]
    axes.sort(key=lambda axis: -sum(abs(axis.steps[i]) for i in full or range(len(steps))))
    merged: list[_Axis] = []
    for axis in axes:
        if merged and merged[-1].steps == tuple(axis.length * step for step in axis.steps):
            outer = merged.pop()
            axis = _Axis(outer.length * axis.length, axis.steps, outer.unit * axis.length)
        merged.append(axis)
    merged = merged or [_Axis(1, (1,) * len(steps))]

    def cycles(inner: _Axis) -> float:
        moving = sum(1 if step == 1 else 2 * lanes for step in inner.steps if step)
        row = math.ceil(inner.length / lanes) * (moving + effort) + len(steps) + 4
        return row * math.prod(shape) / inner.length

    inner = min(reversed(merged), key=cycles)
    nest = [*(axis for axis in merged if axis is not inner), inner]
    return nest, len(nest) - 1 if inner is merged[0] else 0, cycles(inner)
