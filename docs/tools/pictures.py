"""Draw the manual's pictures, by running the very snippets that stand beside them."""

from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image

from . import snippets

DOCS = Path(__file__).resolve().parents[1]
PAGES = ["pictures.md", "plots.md", "teaching.md"]


def draw(folder: Path) -> None:
    """Write to `folder` each PNG and GIF that the pages save."""
    for page in PAGES:
        with TemporaryDirectory() as scratch:
            snippets.run(DOCS / page, Path(scratch))
            for path in Path(scratch).glob("*.gif"):
                (folder / path.name).write_bytes(path.read_bytes())
            for path in Path(scratch).glob("*.png"):
                with Image.open(path) as image:
                    save_small(image, folder / path.name)


def save_small(image: Image.Image, path: Path) -> None:
    """A palette makes the file a third of the size."""
    image.convert("RGB").quantize(256, dither=Image.Dither.NONE).save(path, optimize=True)
