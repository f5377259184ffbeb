"""Choose how far to go along a downhill direction.

A length is good if it meets the strong Wolfe conditions: the loss has fallen by a fair share of
what the slope promised, and the slope has flattened. The search first lengthens its step until a
good length lies between two trials, and then narrows that bracket. The method is that of Nocedal
and Wright's Numerical Optimization, with the safeguards of minFunc and PyTorch.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from tinygrad_ann.engine.values import Array

FAIR_SHARE = 1e-4
FLATTENED = 0.9


class Trial(NamedTuple):
    """What was found at one distance along the direction."""

    length: float
    loss: float
    slope: float
    gradient: Array


def strong_wolfe(
    probe: Callable[[float], Trial], start: Trial, length: float, resolution: float, retries: int
) -> Trial:
    """Try `length`, and at most `retries` others. The result is never worse than `start`."""

    def too_high(trial: Trial) -> bool:
        fair = trial.loss <= start.loss + FAIR_SHARE * trial.length * start.slope
        return not (fair and math.isfinite(trial.loss + trial.slope))

    def flat(trial: Trial) -> bool:
        return abs(trial.slope) <= -FLATTENED * start.slope

    previous, trial, tried = start, probe(length), 0
    while not (too_high(trial) or (tried > 1 and trial.loss >= previous.loss)):
        if flat(trial) or tried >= retries:
            return trial
        if trial.slope >= 0:
            break
        nearest = trial.length + 0.01 * (trial.length - previous.length)
        previous, trial = trial, probe(_cubic_minimum(previous, trial, nearest, 10 * trial.length))
        tried += 1

    improved = trial.loss < previous.loss and not too_high(trial)
    best, other = (trial, previous) if improved else (previous, trial)
    crept = False  # whether the last trial lay close to an end of the bracket
    while tried < retries and abs(best.length - other.length) > resolution:
        near, far = sorted((best.length, other.length))
        length, margin = _cubic_minimum(best, other, near, far), (far - near) / 10
        if near + margin <= length <= far - margin:
            crept = False
        elif crept or length in (near, far):
            length, crept = min(max(length, near + margin), far - margin), False
        else:
            crept = True

        trial = probe(length)
        tried += 1
        if too_high(trial) or trial.loss >= best.loss:
            other = trial
        elif flat(trial):
            return trial
        elif trial.slope * (other.length - best.length) >= 0:
            best, other = trial, best
        else:
            best = trial
    return best


def _cubic_minimum(a: Trial, b: Trial, lowest: float, highest: float) -> float:
    """The minimum, within bounds, of the cubic through two trials. Failing that, the middle."""
    if a.length > b.length:
        a, b = b, a
    width = b.length - a.length
    bend = a.slope + b.slope - 3 * (b.loss - a.loss) / width
    discriminant = bend * bend - a.slope * b.slope
    if 0 <= discriminant < math.inf:
        root = math.sqrt(discriminant)
        if divisor := b.slope - a.slope + 2 * root:
            return min(max(b.length - width * (b.slope + root - bend) / divisor, lowest), highest)
    return (lowest + highest) / 2
