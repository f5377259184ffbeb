"""Lay out DOT source, then save it or show it in a notebook."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

from viz import theme

FORMATS = ("svg", "png", "pdf", "dot")
TIME_LIMIT = 30  # seconds
_LARGEST_PNG = 16_000  # pixels along one side

# Layout runs in a process of its own, because Graphviz ignores Ctrl-C and reports a label that
# it has dropped only on stderr.
_CANNOT_LOAD = 3
_LAYOUT = f"""
import sys
try:
    from pygraphviz import AGraph
except ImportError as error:
    print(error, file=sys.stderr)
    sys.exit({_CANNOT_LOAD})
graph = AGraph(string=sys.stdin.buffer.read().decode())
sys.stdout.buffer.write(graph.draw(prog=sys.argv[1], format=sys.argv[2]))
"""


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
            return _lay_out(sharp, self.engine, format)
        drawing = _lay_out(self.source, self.engine, format)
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


def _lay_out(source: str, engine: str, format: str) -> bytes:
    result = _run([sys.executable, "-P", "-c", _LAYOUT, engine, format], source)
    if result.returncode == _CANNOT_LOAD:
        dot = shutil.which("dot")
        if dot is None:
            raise RuntimeError(
                f"Drawing needs Graphviz, and pygraphviz did not load ({_complaints(result)}). "
                "Install Graphviz so that `dot` is on the PATH: `apt install graphviz`, "
                "`brew install graphviz` or `winget install graphviz`. A .dot file needs neither."
            )
        result = _run([dot, f"-K{engine}", f"-T{format}"], source)
    complaints = _complaints(result)
    if result.returncode or complaints:
        cause = complaints or f"it stopped with status {result.returncode}"
        raise RuntimeError(f"Graphviz could not draw this picture: {cause}")
    return result.stdout


def _run(command: list[str], source: str) -> subprocess.CompletedProcess[bytes]:
    try:
        return subprocess.run(
            command,
            input=source.encode(),
            capture_output=True,
            timeout=TIME_LIMIT,
            env=os.environ | {"SOURCE_DATE_EPOCH": "0"},
        )
    except subprocess.TimeoutExpired:
        raise TimeoutError(
            f"Graphviz did not finish within {TIME_LIMIT} seconds. Draw a smaller part of the "
            "graph, or save it as .dot and lay that out yourself."
        ) from None


def _complaints(result: subprocess.CompletedProcess[bytes]) -> str:
    """What was written to stderr, apart from remarks on the machine's font configuration."""
    lines = result.stderr.decode(errors="replace").splitlines()
    return "\n".join(line for line in lines if line.strip() and not line.startswith("Fontconfig"))
