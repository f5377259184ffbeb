import runpy
import sys
from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
import pytest
from PIL import Image


@pytest.fixture
def examples(pytestconfig):
    return pytestconfig.rootpath / "examples"


@pytest.fixture
def run(examples, tmp_path, monkeypatch, capsys):
    """Run an example as a script. Return its variables, and what it has `printed` and `saved`."""

    def run(name, *arguments):
        script, out = examples / f"{name}.py", tmp_path / "new" / "folder"
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [str(script), "--out", str(out), *map(str, arguments)])
        before = set(tmp_path.iterdir())
        with np.printoptions():
            variables = runpy.run_path(str(script), run_name="__main__")
        plt.close("all")

        assert set(tmp_path.iterdir()) - before <= {out.parent}, "it wrote outside --out"
        for picture in out.glob("*.png"):
            with Image.open(picture) as image:
                assert np.std(image.convert("L")) > 10, f"{picture.name} is blank"
        saved = {path.name for path in out.iterdir()}
        return SimpleNamespace(**variables, printed=capsys.readouterr().out, saved=saved)

    plt.switch_backend("agg")
    return run
