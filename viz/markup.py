"""Build Graphviz labels out of text, cells and tables. Users' text always stays text."""

from __future__ import annotations

import html
from collections.abc import Iterable
from typing import Any

import graphviz

from tinygrad_ann.analysis.formulas.numerals import printable
from viz import theme

_NARROW = "₀₁₂₃₄₅₆₇₈₉⁰¹²³⁴⁵⁶⁷⁸⁹⁽⁾ᵀᵒ.,·:/() iltr"
_WIDE = "=+−×<>@mwMW"


def escape(raw: str) -> str:
    """`raw` in a form that a Graphviz HTML label shows exactly as typed."""
    # Graphviz expands \N and its kin even here, and some versions choke on a bare bracket.
    return html.escape(printable(raw)).replace("\\", "\\\\").replace("]", "&#93;")


def text(raw: str, colour: str = theme.INK, size: int = theme.SMALL, bold: bool = False) -> str:
    """One run of plain text, escaped. Runs can be joined with +."""
    if not raw:
        return ""  # an empty element is a syntax error
    face = f' face="{theme.BOLD_FONT}"' if bold else ""  # <b> would shift the baseline
    return f'<font color="{colour}" point-size="{size}"{face}>{escape(raw)}</font>'


def text_width(texts: list[str], bold: bool = False) -> float:
    """Room for the longest of some plain `texts` at the normal size, with a little to spare."""
    return max(map(_ems, texts), default=0) * theme.NORMAL * (1.16 if bold else 1.07)


def _ems(characters: str) -> float:
    return sum(0.4 if c in _NARROW else 0.84 if c in _WIDE else 0.65 for c in characters)


def cell(content: str = "", **attributes: object) -> str:
    """A table cell that holds runs of `text`, or one `table`."""
    return f"<td{_attributes(attributes)}>{content}</td>"


def row(*cells: str) -> str:
    """A table row of `cell`s."""
    return f"<tr>{''.join(cells)}</tr>"


def line(content: str = "", **attributes: object) -> str:
    """A table row with a single cell."""
    return row(cell(content, **attributes))


def table(rows: Iterable[str], **attributes: object) -> str:
    """A table of `row`s, with no border or spacing unless `attributes` ask for it."""
    plain = {"border": 0, "cellspacing": 0, "cellpadding": 0}
    return f"<table{_attributes(plain | attributes)}>{''.join(rows)}</table>"


def label(content: str) -> str:
    """Runs of `text`, or a `table`, as the value of a `label` attribute."""
    return f"<{content}>"


def two_tone(top: str, bottom: str, share: float) -> str:
    """A `fillcolor` whose upper `share` is `top`."""
    return f"{top};{share:.3f}:{bottom}"


def digraph(name: str, **attributes: object) -> Any:
    """An empty `graphviz.Digraph` in the house style, with these graph `attributes`."""
    return graphviz.Digraph(
        name,
        graph_attr=strings(bgcolor=theme.PAPER, pad=0.22, fontname=theme.FONT)
        | strings(**attributes),
        node_attr=strings(
            shape="box",
            style="rounded,filled",
            gradientangle=270,
            color=theme.OUTLINE,
            margin="0.11,0.055",
            width=0,
            height=0,
            fontname=theme.FONT,
        ),
        edge_attr=strings(color=theme.GRADIENT_LINE, arrowsize=0.6, fontname=theme.FONT),
    )


def strings(**attributes: object) -> dict[str, str]:
    """Attributes as the `graphviz` package wants them: all strings."""
    return {key: str(value) for key, value in attributes.items()}


def _attributes(attributes: dict[str, object]) -> str:
    return "".join(f' {key}="{value}"' for key, value in attributes.items())
