"""Lay out DOT source, then save it or show it in a notebook."""

from __future__ import annotations

import hashlib
import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from viz import theme
from viz.programs import run_graphviz

FORMATS = ("svg", "png", "pdf", "dot")
_LARGEST_PNG = 16_000  # pixels along one side


@dataclass(frozen=True)
class Picture:
    """A drawing. `source` is its DOT, and `engine` the Graphviz program that lays it out."""

    source: str = field(repr=False)
    engine: str = "dot"
    dpi: int = theme.DPI

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write an .svg, .png, .pdf or .dot file, and return its path."""
        return write(path, self.render(Path(path).suffix.lower().removeprefix(".")))

    def render(self, format: str) -> bytes:
        """The contents of a file in `format`: "svg", "png", "pdf" or "dot"."""
        if format not in FORMATS:
            raise ValueError(
                f"A picture cannot be saved as {format!r}: "
                "end the file's name in .svg, .png, .pdf or .dot."
            )
        if format == "dot":
            return self.source.encode()
        if format == "png":
            inches = _LARGEST_PNG // self.dpi
            sharp = self.source.replace("{", f'{{ graph [dpi={self.dpi} size="{inches}"]', 1)
            return run_graphviz([sharp], self.engine, format)[0]
        [drawing] = run_graphviz([self.source], self.engine, format)
        if format == "pdf":  # blanked, not cut out, because a PDF lists the offsets of its parts
            return re.sub(rb"/CreationDate \(.*?\)", lambda date: b" " * len(date[0]), drawing)
        # Inside one page, every SVG would otherwise take its fills from the first one's ids.
        prefix = b"g" + hashlib.sha256(self.source.encode()).hexdigest()[:10].encode()
        return re.sub(rb'( id="|="url\(#)', rb"\g<1>" + prefix + b"-", drawing)

    def svg(self) -> str:
        """The picture as an `<svg>` element, which can share a page with others."""
        document = self.render("svg").decode()
        return document[document.index("<svg") :]

    def _repr_svg_(self) -> str:
        return self.svg()


def write(path: str | os.PathLike[str], content: bytes) -> Path:
    """Put `content` in a file, in a folder that is made if need be, and return its path."""
    file = Path(path).expanduser()
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(content)
    return file
