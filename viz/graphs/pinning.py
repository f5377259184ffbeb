"""Write a scene as DOT in which everything is pinned, so that Graphviz only has to draw it."""

from __future__ import annotations

from viz import theme
from viz.graphs.bands import Sketch
from viz.graphs.rows import ARROW, Point, Scene
from viz.markup import digraph, strings

PLAIN: dict[str, object] = {"shape": "none", "style": "", "margin": 0}


class Canvas:
    """Takes the nodes and the edges of a scene, on top of its frames."""

    def __init__(self, scene: Scene, sketch: Sketch) -> None:
        self._scene, self._sketch = scene, sketch
        self._dot = digraph("chain_rule", layout="nop2", margin=0)
        for i, (depth, (low, high)) in enumerate(sorted(scene.frames, key=lambda each: each[0])):
            fill = theme.PANEL if depth % 2 else theme.PAPER
            look = strings(label="", fillcolor=fill, color=theme.PANEL_OUTLINE)
            size = self._on_page(high - low)
            self._pin(f"frame{i}", self._on_page((low + high) / 2), size, look | {"class": "frame"})

    def _on_page(self, point: Point) -> Point:
        """`point` as rightwards + downwards × 1j."""
        return point if self._sketch.across else complex(point.imag, point.real)

    def _pin(self, key: str, centre: Point, size: Point, attributes: dict[str, str]) -> None:
        inches = {"width": f"{size.real / 72:.4f}", "height": f"{size.imag / 72:.4f}"}
        self._dot.node(key, **attributes | inches, pos=_written(centre))

    def node(self, key: str, attributes: dict[str, str]) -> None:
        """Add a box, a label or a title."""
        centre = self._on_page(self._scene.centres[key])
        self._pin(key, centre, complex(*self._sketch.sizes[key]), attributes)

    def edge(self, key: str, tail: str, head: str, attributes: dict[str, str]) -> None:
        """Add an edge. Its first or its last stretch gives way to the arrow that `dir` asks for."""
        path, tip = list(map(self._on_page, self._scene.paths[key])), ""
        if attributes["dir"] != "none":
            step = 1 if attributes["dir"] == "back" else -1
            start, _, _, end, *rest = path[::step]
            base = start + (end - start) * (ARROW - 1) / abs(end - start)
            path = [base, base, end, end, *rest][::step]
            tip = f"{'s' if step == 1 else 'e'},{_written(start)} "
        self._dot.edge(tail, head, **attributes, pos=tip + " ".join(map(_written, path)))

    def finished(self, caption: dict[str, str], room: tuple[float, float]) -> str:
        """The DOT, with `caption` in `room` under the scene."""
        size = self._on_page(self._scene.size)
        self._pin(
            "caption", size.real / 2 + (size.imag + 10 + room[1] / 2) * 1j, complex(*room), caption
        )
        return str(self._dot.source)


def _written(point: Point) -> str:
    return f"{point.real:.1f},{-point.imag:.1f}"
