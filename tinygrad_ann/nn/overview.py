"""See a model at a glance: each layer's output shape and number of parameters."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tinygrad_ann.engine.mode import no_grad
from tinygrad_ann.engine.tensor import Tensor
from tinygrad_ann.engine.values import Shape
from tinygrad_ann.nn.arguments import count
from tinygrad_ann.nn.modes import evaluation_mode, restored
from tinygrad_ann.nn.module import Module

BATCH = 2  # not 1, which broadcasting and squeezing treat specially


@dataclass
class SummaryRow:
    """One call of a module. Shapes are those of one sample, and of the first tensor if several."""

    module: Module
    path: str  # as in `named_modules`
    depth: int  # how many calls it lies within
    input_shape: Shape | None
    output_shape: Shape | None = None
    has_children: bool = False
    parameters: int = 0  # those that no inner or earlier row has counted

    @property
    def kind(self) -> str:
        """The module's class name."""
        return type(self.module).__name__

    @property
    def description(self) -> str:
        """The class name with its arguments."""
        return self.module.constructor_call()


@dataclass(repr=False)
class Summary:
    """A model's `rows`, in the order in which they run. It prints as a table."""

    rows: list[SummaryRow]
    total: int
    trainable: int

    def __repr__(self) -> str:
        outermost = min(row.depth for row in self.rows)
        cells = [("Name", "Layer", "Output", "Parameters")]
        for row in self.rows:
            name = "  " * (row.depth - outermost) + (row.path or "(model)")
            shape = "" if row.output_shape is None else str(row.output_shape)
            parameters = f"{row.parameters:,}" if row.parameters or not row.has_children else ""
            cells.append((name, row.description, shape, parameters))
        frozen = f"{self.trainable:,} trainable" if self.trainable != self.total else ""
        cells.append(("Total", frozen, "", f"{self.total:,}"))
        widths = [max(map(len, column)) for column in zip(*cells)]
        lines = [
            "  ".join([*map(str.ljust, line[:-1], widths), line[-1].rjust(widths[-1])])
            for line in cells
        ]
        rule = "-" * len(lines[0])
        return "\n".join(map(str.rstrip, [lines[0], rule, *lines[1:-1], rule, lines[-1]]))


def summary(model: Module, input_shape: int | Sequence[int]) -> Summary:
    """Tabulate `model`'s layers for samples of `input_shape`. Print the result, or read `.rows`.

    The model runs once on zeros, and is left exactly as it was, as is the random stream.
    """
    if not isinstance(model, Module):
        raise TypeError(f"summary needs a Module, not a {type(model).__name__}.")
    shape = [count("Each size in input_shape", n) for n in np.atleast_1d(input_shape).tolist()]
    parameters = model.parameters()
    rows: list[SummaryRow] = []
    running: list[SummaryRow] = []
    counted: set[Tensor] = set()

    def watched(path: str, module: Module, forward: Callable[..., Any]) -> Callable[..., Any]:
        def noting_shapes(*inputs: Any, **options: Any) -> Any:
            row = SummaryRow(module, path, len(running), _sample_shape(inputs))
            if running:
                running[-1].has_children = True
            rows.append(row)
            running.append(row)
            output = forward(*inputs, **options)
            running.pop()
            row.output_shape = _sample_shape(output)
            row.parameters = sum(p.size for p in set(module.parameters()) - counted)
            counted.update(module.parameters())
            return output

        return noting_shapes

    with restored(model), evaluation_mode(model), no_grad():
        for path, module in model.named_modules():
            vars(module)["forward"] = watched(path, module, module.forward)
        model(Tensor(np.zeros((BATCH, *shape), np.float32)))
    if rows[0].has_children and not rows[0].parameters:
        del rows[0]
    trainable = sum(p.size for p in parameters if p.requires_grad)
    return Summary(rows, sum(p.size for p in parameters), trainable)


def _sample_shape(x: Any) -> Shape | None:
    while isinstance(x, (tuple, list)) and x:
        x = x[0]
    shape: Shape | None = getattr(x, "shape", None)
    return shape[1:] if shape and shape[0] == BATCH else shape
