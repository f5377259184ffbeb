"""The gallery as a browser lays it out: nothing overlaps, and every edge can be followed."""

from itertools import combinations
from types import SimpleNamespace

import numpy as np
import pytest

import viz

from .gallery import GALLERY

pytestmark = pytest.mark.slow

MEASURE = """() => {
  const corners = (x, b = x.getBBox()) => [b.x, b.y, b.x + b.width, b.y + b.height];
  const nodes = [...document.querySelectorAll("g.node:not(.frame)")].map((node) => ({
    key: node.querySelector("title").textContent,
    outline: node.matches(".box, .echo") ? corners(node.querySelector(":scope > path")) : null,
    texts: [...node.querySelectorAll("text")].map((text) => corners(text)),
  }));
  const edges = [...document.querySelectorAll("g.edge")].map((edge) => {
    const [path, ...others] = edge.querySelectorAll("path");
    const steps = Math.ceil(path.getTotalLength() / 2);
    const at = (_, i) => path.getPointAtLength(path.getTotalLength() * i / steps);
    return {
      ends: edge.querySelector("title").textContent.split("->"),
      pieces: 1 + others.length,
      points: Array.from({ length: steps + 1 }, at).map((point) => [point.x, point.y]),
    };
  });
  const { width, height } = document.querySelector("svg").viewBox.baseVal;
  return { nodes, edges, size: [width, height] };
}"""


def measured(page, picture):
    page.set_content(picture.svg())
    return SimpleNamespace(**page.evaluate(MEASURE))


def outside(points, corners):
    """How far each point lies outside a rectangle. It is negative inside."""
    return np.max([corners[:2] - points, points - corners[2:]], axis=(0, 2))


def assert_tidy(found):
    boxes = {node["key"]: np.array(node["outline"]) for node in found.nodes if node["outline"]}
    labels = [(x["key"], np.array(text)) for x in found.nodes for text in x["texts"]]
    for key, text in labels:
        assert key not in boxes or outside(text.reshape(2, 2), boxes[key]).max() < 0, key
    things = [*boxes.items(), *((key, text) for key, text in labels if key not in boxes)]
    for (a, first), (b, second) in combinations(things, 2):
        overlap = np.minimum(first[2:], second[2:]) - np.maximum(first[:2], second[:2])
        assert a == b or overlap.min() <= 0, f"{a} overlaps {b}"
    for edge in found.edges:
        points, (tail, head) = np.array(edge["points"]), edge["ends"]
        assert edge["pieces"] == 1
        assert outside(points[:1], boxes[tail]) < 10 > outside(points[-1:], boxes[head])
        for key, corners in things:
            clearance = -1 if key in (tail, head) else 4 if key in boxes else 0
            assert outside(points, corners).min() > clearance, f"{tail}->{head} touches {key}"


@pytest.mark.parametrize("name", GALLERY)
def test_a_classic_is_tidy_and_legible_on_a_slide(page, name):
    found = measured(page, viz.graph(**GALLERY[name]()))
    assert len(found.edges) > 2
    assert_tidy(found)
    assert 13 * min(np.divide([1920, 1080], found.size)) >= 11  # pixels, for the smaller type


@pytest.mark.parametrize("name", ["shared_input", "two_two_two_from_matrices", "residual_block"])
def test_the_worksheet_and_the_values_lie_exactly_over_the_key(page, name):
    arguments = GALLERY[name]()
    key, *others = (
        measured(page, viz.graph(**arguments, show=x)) for x in ("all", "values", "blank")
    )
    for other in others:
        assert_tidy(other)
        assert other.size == key.size
        for ours, theirs in zip(other.nodes, key.nodes, strict=True):
            assert ours["outline"] == pytest.approx(theirs["outline"], abs=0.05)
