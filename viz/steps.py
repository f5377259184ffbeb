"""Step through a forward and a backward pass in a browser, or in a notebook."""

from __future__ import annotations

import html
import json
import os
import re
from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path
from string import Template

from tinygrad_ann import Tensor
from tinygrad_ann.analysis.explanations.narration import Moment, narrate
from viz import theme
from viz.chain_rule import Drawing
from viz.markup import printable
from viz.picture import write


@dataclass(frozen=True)
class Walkthrough:
    """A web page that needs no network and no other file. `html` is its text."""

    html: str = field(repr=False)
    height: int = 600  # in a notebook, in pixels

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write an .html file, and return its path."""
        path = Path(path)
        if path.suffix.lower() not in (".html", ".htm"):
            raise ValueError(
                f"A walkthrough is a web page, so {path.name!r} must end in .html. "
                "For a still picture, use viz.graph."
            )
        return write(path, self.html.encode())

    def _repr_html_(self) -> str:
        # A frame of its own keeps the page's ids, styles and keys apart from the notebook's.
        return (
            f'<iframe title="Backpropagation, step by step" srcdoc="{html.escape(self.html)}" '
            f'style="width: 100%; height: {self.height}px; border: 0"></iframe>'
        )


def walkthrough(
    tensor: Tensor, *, fold: bool = True, depth: int | None = None, max_boxes: int | None = None
) -> Walkthrough:
    """A page that steps through the pass that made `tensor` and back, one sentence at a time.

    Step with its buttons or the arrow keys, or let it play. The options are those of `graph`.
    """
    drawing = Drawing(tensor, None, fold, depth, max_boxes)
    steps = [_as_data(step, drawing) for step in narrate(drawing.diagram)]
    # Graphviz's titles would show as tooltips, and they hold only internal ids.
    svg = re.sub(r'<title>.*?</title>| xlink:title=".*?"', "", drawing.picture.svg())
    template = resources.files("viz").joinpath("steps.html").read_text(encoding="utf-8")
    page = Template(template).substitute(
        vars(theme), svg=svg, steps=json.dumps(steps).replace("<", r"\u003c")
    )
    points = int(re.findall(r'height="(\d+)pt"', svg)[0])
    return Walkthrough(page, min(points * 4 // 3 + 170, 900))


def _as_data(step: Moment, drawing: Drawing) -> dict[str, object]:
    keys, edge = drawing.keys, step.edge
    inputs = [each for box in step.boxes for each in box.inputs if step.phase == "forward"]
    return {
        "phase": step.phase,
        "sentence": printable(step.sentence),
        "boxes": [keys[box] for box in step.boxes],
        "edges": [keys[each] for each in ([edge] if edge else inputs)],
        "part": edge.source.senders.index(edge) if edge else 0,
        "parts": len(edge.source.senders) if edge else 1,
    }
