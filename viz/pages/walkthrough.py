"""Step through a forward and a backward pass: in a browser, in a notebook, or as slides."""

from __future__ import annotations

import io
import os
import re
import textwrap
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tinygrad_ann import Tensor
from tinygrad_ann.analysis.explanations.narration import narrate
from tinygrad_ann.analysis.formulas.numerals import precision, printable
from viz import theme as colours
from viz.graphs.cards import Line
from viz.graphs.chain_rule import Drawing, best_drawing
from viz.markup import line, table, text
from viz.pages.page import framed, page
from viz.picture import write
from viz.programs import run_graphviz
from viz.theme import Theme

_TITLE = "Backpropagation, step by step"
_MOST_SLIDES = 500
_SLIDE_TYPE = 17  # points


@dataclass(frozen=True, repr=False, eq=False)
class Walkthrough:
    """A web page that needs no network and no other file. `html` is its text."""

    html: str
    height: int  # in a notebook, in pixels
    _drawing: Drawing
    _steps: list[dict[str, Any]]
    _theme: Theme

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write an .html file, or a .pdf with a page for each step, and return its path."""
        suffix = Path(path).suffix.lower()
        if suffix not in (".html", ".htm", ".pdf"):
            raise ValueError(
                f"The name of a walkthrough must end in .html or .pdf, unlike {Path(path).name!r}. "
                "For a still picture, use viz.graph."
            )
        return write(path, self._pdf() if suffix == ".pdf" else self.html.encode())

    def _pdf(self) -> bytes:
        from pypdf import PdfWriter  # slow to load

        if len(self._steps) > _MOST_SLIDES:
            raise ValueError(
                f"{len(self._steps):,} steps are too many for a PDF, which takes {_MOST_SLIDES}. "
                "Lower max_boxes, or save it as .html."
            )
        slides = [colours.recoloured(x, self._theme) for x in _slides(self._drawing, self._steps)]
        document, file = PdfWriter(), io.BytesIO()
        for slide in run_graphviz(slides, "nop2", "pdf"):
            document.append(io.BytesIO(slide))
        document.write(file)
        return file.getvalue()

    def _repr_html_(self) -> str:
        return framed(self.html, _TITLE, self.height)


def walkthrough(
    tensor: Tensor,
    *,
    digits: int = 4,
    theme: Theme = "light",
    fold: bool = True,
    depth: int | None = None,
    max_boxes: int | None = None,
) -> Walkthrough:
    """A page that steps through the pass that made `tensor` and back, one sentence at a time.

    Step with its buttons or the arrow keys, or let it play. The options are those of `graph`.
    """
    with precision(digits):
        drawing = best_drawing(tensor, None, "reverse", fold, depth, max_boxes)
        steps, svg = list(_steps(drawing)), drawing.picture("all", theme).svg()
    # Graphviz's titles would show as tooltips, and they hold only internal ids.
    svg = re.sub(r'<title>.*?</title>| xlink:title=".*?"', "", svg)
    height = min(int(re.findall(r'height="(\d+)pt"', svg)[0]) * 4 // 3 + 170, 900)
    source = page("walkthrough", _TITLE, theme, {"steps": steps}, svg)
    return Walkthrough(source, height, drawing, steps, theme)


def _steps(drawing: Drawing) -> Iterator[dict[str, Any]]:
    """For each step: what it lights up, the lines that it `reveals`, and what a box has `heard`."""
    keys, arrived = drawing.keys, Counter[str]()
    for moment in narrate(drawing.flow.diagram):
        boxes, edge, heard = [keys[box] for box in moment.boxes], moment.edge, {}
        spoken_of = [keys[box] for box in moment.spoken_of]
        if moment.phase == "forward":
            edges, roles = [each for box in moment.boxes for each in box.inputs], ["given", "value"]
        elif edge is None:
            edges, roles = [], ["total"]
        else:
            senders, box = edge.source.senders, boxes[0]
            arrived[box] += len(edge.routes)
            uses = sum(len(each.routes) for each in senders)
            heard[box] = f"{arrived[box]:,} of {uses:,} in" if arrived[box] < uses else ""
            edges, roles = [edge], [f"part{senders.index(edge)}", *["total"] * (not heard[box])]
            spoken_of.insert(1, keys[edge])
        yield {
            "phase": moment.phase,
            "sentence": printable(moment.sentence),
            "boxes": boxes,
            "edges": [keys[each] for each in edges],
            "reveals": [f"{box}-{role}" for box in boxes for role in roles],
            "heard": heard,
            "spokenOf": spoken_of,
        }


def _slides(drawing: Drawing, steps: list[dict[str, Any]]) -> Iterator[str]:
    """The DOT of each step, with its sentence underneath."""
    width = max(drawing.width, 640)
    sentences = [textwrap.wrap(step["sentence"], int(width / 0.62 / _SLIDE_TYPE)) for step in steps]
    room = width, 24 * (1 + max(map(len, sentences))) + 8
    known: set[str] = set()
    waiting: dict[str, str] = {}
    faint = {"color": colours.PANEL_OUTLINE, "dir": "none"}
    changes = {drawing.keys[edge]: faint for edge in drawing.flow.diagram.edges}

    def content(key: str, each: Line) -> str:
        owner = key.partition("_")[0]  # a label is part of its edge
        if owner in known or f"{key}-{each.role}" in known or each.role == "given":
            return each.content
        if waiting.get(key) and each is drawing.lines[key][-1]:
            return text(waiting[key], colours.GRADIENT, bold=True)
        return each.content if owner == key and each.role in ("", "name") else ""

    for number, (step, words) in enumerate(zip(steps, sentences), 1):
        is_forward = step["phase"] == "forward"
        accent = colours.VALUE if is_forward else colours.GRADIENT_LINE
        known.update(step["reveals"], [] if is_forward else step["edges"])
        waiting |= step["heard"]
        for key in step["edges"]:
            changes[key] = {"color": colours.OUTLINE, "dir": "none"} if is_forward else {}
        current = {key: {"color": accent, "penwidth": 3.5} for key in step["boxes"]}
        current |= {key: {"color": accent, "dir": "forward"} for key in step["edges"] if is_forward}
        heading = text(f"{step['phase'].title()} pass, {number} / {len(steps)}", accent, bold=True)
        lines = [heading, *(text(each, size=_SLIDE_TYPE) for each in words)]
        caption = table(line(each, height=24) for each in lines)
        yield drawing.source(content, {**changes, **current}, caption, room=room)
