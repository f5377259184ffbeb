"""Set an exercise on backpropagation, with its key and slides, and mark three students' answers."""

import argparse
from pathlib import Path

import numpy as np

import tinygrad_ann as tg
import viz
from tinygrad_ann import Tensor

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--out", type=Path, default="out/exercise", help="folder for the results")
args = parser.parse_args()

# Whole numbers, so that it can be done with a pencil. Each name gets a box to fill in.
x = Tensor([1.0, 2.0], name="x")
W = Tensor([[2.0, 1.0], [-3.0, 1.0]], requires_grad=True, name="W")
V = Tensor([[1.0, 2.0], [-1.0, 0.0]], requires_grad=True, name="V")
z = (W @ x).named("z")
h = tg.relu(z).named("h")
y = (V @ h + z).named("y")
loss = ((y**2).sum() / 2).named("L")

# All three pictures have one layout, so the key can be laid over the worksheet.
viz.graph(loss, show="blank").save(args.out / "worksheet.png")
viz.graph(loss, show="values").save(args.out / "hint.png")
viz.graph(loss).save(args.out / "key.png")
viz.walkthrough(loss).save(args.out / "slides.pdf")
print(tg.explain(loss, [W, V]).table())

answers = {
    "All right": {y: [8, -5], h: [13, 16], z: [21, -5], W: [[21, 42], [-5, -10]]},
    # z is used twice. What follows is done correctly, so it costs no further marks.
    "A forgotten path": {y: [8, -5], h: [13, 16], z: [13, 0], W: [[13, 26], [0, 0]]},
    # In any order, and not every gradient has to be handed in.
    "Two transposes": {W: np.outer([1, 2], [6, -5]), h: [-2, -8], y: [8, -5]},
}
reports = {title: tg.check_backward(loss, claims) for title, claims in answers.items()}
for title, report in reports.items():
    print(f"\n{title}:\n{report}")
print(f"\nThe worksheet, a hint, the key and the slides are in {args.out}.")
