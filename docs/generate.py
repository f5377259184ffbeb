"""Regenerate the reference pages and every picture in the manual: `make docs`."""

import argparse
from pathlib import Path

from tools import api, examples, operations, pictures

DOCS = Path(__file__).resolve().parent

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-pictures", action="store_true", help="they take a few minutes")
    arguments = parser.parse_args()

    (DOCS / "api.md").write_text(api.page(), encoding="utf-8")
    (DOCS / "operations.md").write_text(operations.page(), encoding="utf-8")
    if not arguments.no_pictures:
        pictures.draw(DOCS / "images")
        examples.draw(DOCS / "images")
