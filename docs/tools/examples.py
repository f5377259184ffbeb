"""Draw the pictures in examples/README.md."""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image

from .pictures import save_small

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
LARGEST = 1100, 900  # pixels

# The picture to keep from each example, and arguments that skip work which it does not show.
PICTURES = {
    "chain_rule": ["graph.png"],
    "activations": ["activations.png"],
    "one_neuron": ["perceptron.png"],
    "by_hand": ["network.png"],
    "xor": ["boundaries.png", "--starts=1"],
    "boundaries": ["boundaries.png"],
    "approximation": ["approximation.png"],
    "mnist": ["graph.png"],
    "mnist_conv": ["distorted.png", "--epochs=1", "--images=640", "--validate"],
    "mnist_rows": ["rows.png"],
    "mnist_generate": ["between.png"],
    "differential_equation": ["spring.png"],
    "exercise": ["worksheet.png"],
    "own_operation": ["graph.png"],
    "per_sample": ["per_sample.png"],
}


def draw(folder: Path) -> None:
    """Run every example, and write one picture from each to `folder`/examples, as a PNG."""
    folder = folder / "examples"
    folder.mkdir(parents=True, exist_ok=True)
    for name, (picture, *arguments) in PICTURES.items():
        with TemporaryDirectory() as out:
            command = [sys.executable, EXAMPLES / f"{name}.py", "--out", out, *arguments]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            with Image.open(Path(out) / picture) as image:
                image.thumbnail(LARGEST, Image.Resampling.LANCZOS)
                save_small(image, folder / f"{name}.png")
