"""Set bands one after another, wrap them to suit a 16:9 slide, and lead each edge through them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise
from typing import NamedTuple, TypeAlias

from viz.graphs.bands import BOXES, CLEARANCE, PADDING, TITLE, Band, Bands, Link

Point: TypeAlias = complex  # along the picture + sideways × 1j

SLIDE = 1280, 720
LEGIBLE = 0.85  # the scale on that slide below which a picture is worth wrapping or turning
ARROW = 9  # points of straight edge at a box
_LANE = 9  # between edges that go round to the next row together
_CORNER = 16  # edges keep this far from the corners of a box
_MOST_ROWS, _MOST_CUTS = 6, 30


class Rectangle(NamedTuple):
    """Two opposite corners."""

    low: Point
    high: Point


@dataclass
class Scene:
    """Where everything goes. A path is a point, and then three more for each Bézier curve."""

    centres: dict[str, Point] = field(default_factory=dict)
    frames: list[tuple[int, Rectangle]] = field(default_factory=list)  # each with its depth
    paths: dict[str, list[Point]] = field(default_factory=lambda: defaultdict(list))
    size: Point = 0
    merit: float = 0  # its scale on a slide, less something for each turn that the eye must take


def best_scene(bands: Bands, caption: tuple[float, float]) -> Scene:
    """The scene in as few rows as are legible on a slide, above a caption of this size."""
    setter = _Setter(bands)

    def merit(rows: list[list[Band]]) -> float:
        *_, last = setter.placed(rows)
        size = last.size.real, last.size.imag
        width, height = size if bands.sketch.across else size[::-1]
        scale = min(SLIDE[0] / max(width, caption[0]), SLIDE[1] / (height + caption[1]))
        turns = sum(len(setter.leaving[row[-1]]) for row in rows[:-1])
        return float((min(scale, LEGIBLE) + scale / 1000) * 0.94**turns)

    whole = [list(bands.slots)]
    rows = max([whole, *setter.wrappings()], key=merit) if merit(whole) < LEGIBLE else whole
    return replace(setter.scene(rows), merit=merit(rows))


class _Row(NamedTuple):
    stretches: dict[Band, tuple[float, ...]]
    frames: dict[tuple[str, ...], Rectangle]
    shift: Point  # from where Graphviz put its slots
    size: Point  # of the scene, up to and with this row


class _Setter:
    def __init__(self, bands: Bands) -> None:
        self.bands, self.sketch = bands, bands.sketch
        self.lengths = {band: max(x.length for x in slots) for band, slots in bands.slots.items()}
        # For each band, every link that goes on from it: where it leaves, and enters the next.
        self.leaving: dict[Band, dict[str, tuple[float, float]]] = defaultdict(dict)
        outward, inward = self._ports(0, 1), self._ports(-1, -2)
        for key, way in bands.ways.items():
            places = [outward[key], *(slot.at for slot in way[1:-1]), inward[key]]
            for slot, pair in zip(way, pairwise(places)):
                self.leaving[slot.band][key] = pair
        self._uncut = self._room_for_titles() if self.sketch.across else set()

    def _ports(self, end: int, neighbour: int) -> dict[str, float]:
        """Where each link meets the box at one `end`: as straight as can be, and well apart."""
        meeting = defaultdict(list)
        for key, way in self.bands.ways.items():
            meeting[way[end]].append((way[neighbour].at, key))
        ports = {}
        for box, links in meeting.items():
            half = self.sketch.extent(box.key)[1] / 2
            reach = max(half - _CORNER, min(half - 8, 4 * (len(links) - 1)))
            gap = min(14, 2 * reach / max(len(links) - 1, 1))
            last = box.at - reach - gap
            for still_to_come, (wish, key) in zip(range(len(links))[::-1], sorted(links)):
                ports[key] = last = min(max(wish, last + gap), box.at + reach - gap * still_to_come)
        return ports

    def _room_for_titles(self) -> set[Band]:
        """Lengthen the start of each frame to hold its title, and return the bands beneath that."""
        order, uncut = list(self.lengths), set()
        for frame, (first, last) in self.bands.spans.items():
            under = order[order.index(first) : order.index(last) + 1][:3]
            spare = sum(self.lengths[band] for band in under) - self.sketch.sizes[frame][0]
            self.lengths[under[-1]] -= min(spare, 0)
            uncut.update(under[:-1])
        return uncut

    def wrappings(self) -> list[list[list[Band]]]:
        """Ways to break the bands into rows, each of which ends with boxes."""
        order = list(self.lengths)
        ends = list(accumulate(length + 30 for length in self.lengths.values()))
        cuts = [i for i, band in enumerate(order) if band[1] == BOXES and band not in self._uncut]
        cuts = [i for i in cuts if i > 1]  # the inputs alone make no row
        narrow = [i for i in cuts if len(self.leaving[order[i]]) <= 1]
        found: dict[tuple[int, ...], list[list[Band]]] = {
            (-1, i): [order[: i + 1], order[i + 1 :]] for i in cuts[:-1][:_MOST_CUTS]
        }
        for allowed in (cuts, narrow):
            for tenths in range(11, 10 * _MOST_ROWS):
                chosen, start = [-1], 0.0
                for cut, following in pairwise(allowed):
                    if ends[following] - start > ends[-1] * 10 / tenths:
                        chosen.append(cut)
                        start = ends[cut]
                rows = [order[a + 1 : b + 1] for a, b in pairwise([*chosen, len(order)])]
                found[tuple(chosen)] = rows
        return [rows for rows in found.values() if 1 < len(rows) <= _MOST_ROWS]

    def placed(self, rows: list[list[Band]]) -> Iterator[_Row]:
        """The room that each row takes, beside the one before it. That is enough to rate them."""
        length = top = 0.0
        margin = max((_LANE * (len(self.leaving[row[-1]]) + 1) for row in rows[:-1]), default=0)
        for row in rows:
            stretches = self._stretches(row, margin)
            frames = self._frames(row, stretches)
            slots = [slot for band in row for slot in self.bands.slots[band]]
            low = min(x.at - x.before for x in slots)
            low = min([low, *(each.low.imag for each in frames.values())])
            high = max([*(x.at + x.after for x in slots), *(r.high.imag for r in frames.values())])
            shift, top, exits = (top - low) * 1j, top + high - low, len(self.leaving[row[-1]])
            length = max(length, stretches[row[-1]][-1] + _LANE * exits)
            yield _Row(stretches, frames, shift, length + top * 1j)
            top += _LANE * (exits + 1) + 12

    def scene(self, rows: list[list[Band]]) -> Scene:
        """Everything in its place."""
        scene = Scene()
        turning: dict[str, list[Point]] = {}  # the corners so far, of links that change rows
        for before, row, place in zip([None, *rows], rows, self.placed(rows)):
            stretches, frames, shift, scene.size = place
            margin, end, top = stretches[row[0]][0], stretches[row[-1]][-1], scene.size.imag
            self._fill(scene, row, stretches, frames, shift)

            entries = {key: b for key, (_, b) in self.leaving[before[-1]].items()} if before else {}
            for lane, key in enumerate(sorted(entries, key=entries.__getitem__), 1):
                start, entry = margin - _LANE * lane, entries[key] * 1j + shift
                corners = [*turning[key], start + turning[key][-1].imag * 1j, start + entry]
                scene.paths[key] += _rounded([*corners, margin + entry])
            self._lead(scene, row, stretches, shift)

            exits = self.leaving[row[-1]]
            for lane, key in enumerate(sorted(exits, key=exits.__getitem__, reverse=True), 1):
                here, turn = scene.paths[key][-1], end + _LANE * lane
                turning[key] = [here, turn + here.imag * 1j, turn + (top + 6 + _LANE * lane) * 1j]
        return scene

    def _stretches(self, row: list[Band], start: float) -> dict[Band, tuple[float, ...]]:
        """For each band: where edges run straight from, its middle, and where they may bend."""
        stretches: dict[Band, tuple[float, ...]] = {}
        for band in row:
            nests, spans = {slot.frames for slot in self.bands.slots[band]}, self.bands.spans
            opening = max(sum(max(spans[f][0], row[0]) == band for f in nest) for nest in nests)
            closing = max(sum(min(spans[f][1], row[-1]) == band for f in nest) for nest in nests)
            lead, trail = (max(PADDING * n, ARROW * (band[1] == BOXES)) for n in (opening, closing))
            end = start + lead + self.lengths[band] + trail
            stretches[band] = start, start + lead + self.lengths[band] / 2, end
            bends = [bend for a, b in self.leaving[band].values() if (bend := abs(a - b)) >= 1]
            start = end + (min(8 + max(bends) / 5, 56) + min(4 * len(bends), 64) if bends else 2)
        return stretches

    def _frames(
        self, row: list[Band], stretches: dict[Band, tuple[float, ...]]
    ) -> dict[tuple[str, ...], Rectangle]:
        corners = defaultdict[tuple[str, ...], list[Point]](list)
        for band in row:
            middle, half = stretches[band][1], self.lengths[band] / 2
            for slot in (slot for slot in self.bands.slots[band] if slot.frames):
                low = middle - half + (slot.at - slot.before) * 1j
                high = middle + half + (slot.at + slot.after) * 1j
                for depth in range(len(slot.frames), 0, -1):
                    low -= PADDING + (PADDING + TITLE * self.sketch.across) * 1j
                    high += PADDING * (1 + 1j)
                    corners[slot.frames[:depth]] += [low, high]
        return {frames: _around(points) for frames, points in corners.items()}

    def _fill(
        self,
        scene: Scene,
        row: list[Band],
        stretches: dict[Band, tuple[float, ...]],
        frames: dict[tuple[str, ...], Rectangle],
        shift: Point,
    ) -> None:
        """Place the boxes, frames and titles of one row."""
        for band in row:
            for slot in self.bands.slots[band]:
                centre = stretches[band][1] + slot.at * 1j + shift
                if band[1] == BOXES and slot.key:
                    scene.centres[slot.key] = centre
                    self._set_beside(scene, slot.key, centre)
                elif slot.key in self.bands.spans:  # a title, which moves to the corner if it can
                    edge = frames[slot.frames].low.imag
                    is_free = not any(edge < x.at < slot.at for x in self.bands.slots[band])
                    slide = edge + PADDING - slot.at if is_free else 0
                    scene.centres[slot.key] = centre - 3 + (slot.after / 2 + slide) * 1j
        for path, (low, high) in frames.items():
            scene.frames.append((len(path), Rectangle(low + shift, high + shift)))
            corner = PADDING + self.sketch.sizes[path[-1]][0] / 2 + (TITLE / 2 + 5) * 1j
            scene.centres.setdefault(path[-1], low + shift + corner)

    def _set_beside(self, scene: Scene, box: str, centre: Point) -> None:
        sizes = self.sketch.sizes
        for link, side in zip(self.sketch.beside.get(box, ()), (-1j, 1j)):
            near = centre + side * sizes[box][0] / 2
            far = near + side * self.sketch.wire(link)
            scene.centres[link.tail] = far + side * sizes[link.tail][0] / 2
            scene.paths[link.key] = [far, *_line(far, near)]
            for key, sign in zip(link.labels, (-1, 1)):
                scene.centres[key] = (near + far) / 2 + sign * (sizes[key][1] / 2 + CLEARANCE)

    def _lead(
        self, scene: Scene, row: list[Band], stretches: dict[Band, tuple[float, ...]], shift: Point
    ) -> None:
        """Take each link through one row: straight within a band, and curved between two."""
        for link in self.sketch.links:
            way, path = self.bands.ways[link.key], scene.paths[link.key]
            for previous, slot in zip([way[0], *way], way):
                if slot.band not in stretches:
                    continue
                start, middle, end = stretches[slot.band]
                if slot is way[0]:
                    port = self.leaving[slot.band][link.key][0] * 1j + shift
                    path.append(middle + self.sketch.extent(slot.key)[0] / 2 + port)
                elif slot.band != row[0]:
                    entry = start + self.leaving[previous.band][link.key][1] * 1j + shift
                    half = (start - path[-1].real) / 2
                    path += [path[-1] + half, entry - half, entry]
                if slot is way[-1]:
                    end = middle - self.sketch.extent(slot.key)[0] / 2
                path += _line(path[-1], end + path[-1].imag * 1j)
                if slot.key == link.key:
                    self._set_labels(scene, link, middle + slot.at * 1j + shift)

    def _set_labels(self, scene: Scene, link: Link, centre: Point) -> None:
        sizes = self.sketch.sizes
        along = -sum(sizes[key][1] for key in link.labels) / 2
        for key, sign in zip(link.labels, (-1j, 1j)):
            width, height = sizes[key]
            if self.sketch.across:
                scene.centres[key] = centre + sign * (height / 2 + CLEARANCE)
            else:
                scene.centres[key] = centre + along + height / 2 + (width / 2 + 2 * CLEARANCE) * 1j
                along += height


def _around(points: list[Point]) -> Rectangle:
    along, sideways = [point.real for point in points], [point.imag for point in points]
    return Rectangle(complex(min(along), min(sideways)), complex(max(along), max(sideways)))


def _line(start: Point, end: Point) -> list[Point]:
    return [(2 * start + end) / 3, (start + 2 * end) / 3, end]


def _rounded(corners: list[Point]) -> list[Point]:
    """The curves that go on from the first of these points through the others."""
    path = corners[:1]
    for before, corner, after in zip(corners, corners[1:], corners[2:]):
        back, on = ((x - corner) * min(_LANE / abs(x - corner), 0.5) for x in (before, after))
        path += [*_line(path[-1], corner + back), corner + back / 2, corner + on / 2, corner + on]
    return [*path[1:], *_line(path[-1], corners[-1])]
