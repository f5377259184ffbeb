"""Run the Python on a page of the manual."""

import contextlib
import re
from pathlib import Path

SNIPPET = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


def run(page: Path, folder: Path) -> None:
    """Run the `python` blocks of `page` in order, in one namespace, with `folder` as the cwd."""
    text = page.read_text(encoding="utf-8")
    namespace = {"__name__": "__main__"}
    with contextlib.chdir(folder):
        for snippet in SNIPPET.finditer(text):
            above = "\n" * text.count("\n", 0, snippet.start(1))  # tracebacks give the page's lines
            exec(compile(above + snippet[1], page, "exec"), namespace)
