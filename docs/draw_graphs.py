"""Draw the pictures in pictures.md, by running its snippets: `python docs/draw_graphs.py`."""

import contextlib
import io
import re
import tempfile
from pathlib import Path

from PIL import Image

DOCS = Path(__file__).resolve().parent


def draw(folder):
    """Write every picture to `folder`, as a PNG."""
    folder = Path(folder).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    page = (DOCS / "pictures.md").read_text(encoding="utf-8")
    snippets = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    with tempfile.TemporaryDirectory() as scratch:
        with contextlib.chdir(scratch), contextlib.redirect_stdout(io.StringIO()):
            exec("\n".join(snippets), {})
        for path in Path(scratch).glob("*.png"):
            with Image.open(path) as image:
                small = image.convert("RGB").quantize(256, dither=Image.Dither.NONE)
            small.save(folder / path.name, optimize=True)


if __name__ == "__main__":
    draw(DOCS / "images")
