"""Set a table of formulas as text, Markdown or LaTeX."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass

from tinygrad_ann.analysis.formulas.latex import latex
from tinygrad_ann.analysis.formulas.notation import text
from tinygrad_ann.analysis.formulas.numerals import precision, printable
from tinygrad_ann.analysis.formulas.terms import Term


@dataclass(frozen=True, eq=False, repr=False)
class Table:
    """An evaluation trace. It prints as text, and shows as a table in a notebook."""

    _rows: list[list[Term]]
    _digits: int

    def _cells(self, write: Callable[[Term], str]) -> list[list[str]]:
        with precision(self._digits):
            return [list(map(write, row)) for row in self._rows]

    def __repr__(self) -> str:
        heading, *rows = self._cells(lambda term: printable(text(term)))
        widths = [max(map(len, column)) for column in zip(heading, *rows)]
        lines = [heading, ["-" * width for width in widths], *rows]
        return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)

    def markdown(self) -> str:
        """The table in Markdown, with no need for a formula renderer."""
        # An entity is plain text to every renderer, as a backslash before $ or < is not.
        plain = lambda term: re.sub(r"[\\`*_<&|$~]|\](?=[(\[])", _entity, printable(text(term)))
        heading, *rows = self._cells(plain)
        return "\n".join(
            f"| {' | '.join(row)} |" for row in [heading, ["---"] * len(heading), *rows]
        )

    def latex(self) -> str:
        """The table as an `array` environment, for mathematics mode with the package amsmath."""
        # The braces keep a row that starts with [ or * from being read as an option of \\.
        heading, *rows = ("{}" + " & ".join(row) + r" \\" for row in self._cells(latex))
        begin = rf"\begin{{array}}{{{'l' * len(self._rows[0])}}}"
        return "\n".join([begin, heading, r"\hline", *rows, r"\end{array}"])

    def _repr_markdown_(self) -> str:
        return self.markdown()


def _entity(match: re.Match[str]) -> str:
    return f"&#{ord(match[0])};"
