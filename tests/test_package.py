import os
import re
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest

from tinygrad_ann.extras import require

ROOT = Path(__file__).parents[1]


def run(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_only_numpy_loads_at_import():
    program = """
import sys
before = set(sys.modules)
import tinygrad_ann
from tinygrad_ann import data, nn, optim
loaded = [name for name in set(sys.modules) - before if hasattr(sys.modules[name], "__file__")]
print(*{name.partition(".")[0] for name in loaded} - sys.stdlib_module_names)
"""
    assert set(run(sys.executable, "-c", program, cwd=ROOT).split()) == {"numpy", "tinygrad_ann"}


def test_require_returns_the_submodule():
    assert require("xml.dom", "plot").__name__ == "xml.dom"


def test_a_missing_extra_gives_one_line_with_the_install_command():
    with pytest.raises(ImportError, match=r'^no_such_package .* pip install "\.\[plot\]".*\Z'):
        require("no_such_package.pyplot", "plot")


def install_and_use(requirement, folder):
    """Install into an empty environment, then work from outside the checkout."""
    venv.create(folder / "venv", with_pip=True)
    python = folder / "venv" / ("Scripts" if os.name == "nt" else "bin") / "python"
    run(python, "-m", "pip", "install", requirement, cwd=folder)
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    run(python, "-c", re.search(r"```python\n(.*?)```", readme, re.DOTALL)[1], cwd=folder)
    program = "from tinygrad_ann import data; print(len(data.mnist()[0][0]), data.__file__)"
    count, location = run(python, "-c", program, cwd=folder).strip().split(maxsplit=1)
    assert count == "60000"
    assert Path(location).resolve().is_relative_to(folder.resolve())


@pytest.mark.slow
def test_a_wheel_ships_every_file_and_runs_the_readme(tmp_path):
    run(sys.executable, "-m", "build", "--outdir", tmp_path, cwd=ROOT)
    (wheel,) = tmp_path.glob("*.whl")
    tracked = run("git", "ls-files", "tinygrad_ann", "viz", cwd=ROOT).splitlines()
    with zipfile.ZipFile(wheel) as archive:
        assert set(tracked) <= set(archive.namelist())
    install_and_use(wheel, tmp_path)


@pytest.mark.slow
def test_an_install_from_git_runs_the_readme(tmp_path):
    install_and_use(f"git+{ROOT.as_uri()}", tmp_path)
