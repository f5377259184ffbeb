import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import viz
from support import leaf
from viz import programs
from viz.picture import Picture

DRAW = """
import sys, numpy as np, tinygrad_ann as tg, viz
tg.manual_seed(0)
model = tg.nn.MLP([3, 4, 2])
loss = model(np.ones((2, 3))).sum() + model(np.zeros((2, 3))).sum()
for suffix in "dot", "svg", "png", "pdf":
    viz.graph(loss).save(f"{sys.argv[1]}/graph.{suffix}")
steps = viz.walkthrough(loss)
steps.save(f"{sys.argv[1]}/steps.html"), steps.save(f"{sys.argv[1]}/steps.pdf")
"""


@pytest.fixture(scope="module")
def picture():
    return viz.graph(leaf(2.0, "w") * 3)


@pytest.fixture
def without_pygraphviz(tmp_path, monkeypatch):
    """A folder that is the whole PATH, on a machine where pygraphviz does not load."""
    (tmp_path / "pygraphviz.py").write_text("raise ImportError('libglib is missing')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    return tmp_path


@pytest.mark.parametrize(
    ("name", "start"),
    [("a.svg", b"<?xml"), ("a.PNG", b"\x89PNG"), ("é b.pdf", b"%PDF"), ("a.dot", b"digraph")],
)
def test_each_format_is_saved_with_no_dot_on_the_path(picture, name, start, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert picture.save(str(tmp_path / name)).read_bytes().startswith(start)


@pytest.mark.slow
def test_every_run_writes_the_same_bytes(tmp_path):
    runs = []
    for seed in "12":
        (tmp_path / seed).mkdir()
        environment = os.environ | {"PYTHONHASHSEED": seed}
        root = Path(viz.__file__).parents[1]
        command = [sys.executable, "-c", DRAW, tmp_path / seed]
        subprocess.run(command, env=environment, cwd=root, check=True)
        runs.append({file.name: file.read_bytes() for file in (tmp_path / seed).iterdir()})
    assert len(runs[0]) == 6
    assert runs[0] == runs[1]


def test_two_pictures_in_a_notebook_share_no_id(picture):
    first, second = picture._repr_svg_(), viz.graph(leaf(1.0).tanh())._repr_svg_()
    ids = [set(re.findall(r' id="(.*?)"', svg)) for svg in (first, second)]
    assert ids[0].isdisjoint(ids[1])
    fills = set(re.findall(r"url\(#(.*?)\)", first))
    assert fills
    assert fills <= ids[0]


def test_a_label_that_graphviz_drops_is_an_error_and_spares_the_old_file(tmp_path):
    path = tmp_path / "graph.svg"
    path.write_text("old")
    with pytest.raises(RuntimeError, match="Graphviz could not draw"):
        Picture("digraph { a [label=<<b>unclosed>] }").save(path)
    assert path.read_text() == "old"


def test_an_unknown_suffix_names_those_that_work(picture, tmp_path):
    with pytest.raises(ValueError, match=r"\.svg, \.png, \.pdf or \.dot"):
        picture.save(tmp_path / "graph.jpg")


def test_a_layout_that_takes_too_long_is_stopped(picture, monkeypatch):
    monkeypatch.setattr(programs, "TIME_LIMIT", 0.001)
    with pytest.raises(TimeoutError, match="smaller part"):
        picture.svg()


def test_with_no_graphviz_at_all_the_error_says_what_to_install(picture, without_pygraphviz):
    with pytest.raises(RuntimeError, match="libglib is missing.*install graphviz"):
        picture.svg()


@pytest.mark.skipif(sys.platform == "win32", reason="the stand-in for dot is a shell script")
def test_a_system_dot_takes_over_when_pygraphviz_does_not_load(picture, without_pygraphviz):
    dot = without_pygraphviz / "dot"
    dot.write_text('#!/bin/sh\necho "<svg>$1 $2</svg>" > "$4.svg"')
    dot.chmod(0o755)
    assert picture.svg() == "<svg>-Knop2 -Tsvg</svg>\n"


def test_saving_makes_the_folder_as_saving_a_model_does(tmp_path):
    loss = leaf(2.0) * 3
    assert viz.graph(loss).save(tmp_path / "new" / "a.dot").read_text().startswith("digraph")
    assert "<svg" in viz.walkthrough(loss).save(tmp_path / "other" / "a.html").read_text("utf-8")


def test_what_a_debugger_prints_does_not_spoil_the_picture(picture, tmp_path, monkeypatch):
    expected = picture.svg()
    noise = "import atexit, os\nsay = lambda: [os.write(i, b'Warning: debugger') for i in (1, 2)]\n"
    (tmp_path / "sitecustomize.py").write_text(noise + "say()\natexit.register(say)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("PYTHONVERBOSE", "1")
    assert picture.svg() == expected
    with pytest.raises(RuntimeError, match="Graphviz could not draw"):
        Picture("digraph { a [label=<<b>unclosed>] }").svg()


def test_more_than_a_thousand_nodes_are_drawn():
    source = "digraph {" + " ".join(f"n{i}" for i in range(1001)) + "}"
    assert Picture(source).svg().count('class="node"') == 1001


def test_pygraphviz_is_found_wherever_this_process_finds_it(picture, tmp_path, monkeypatch):
    stand_in = "class AGraph:\n def __init__(*_, **k): ...\n draw = lambda *_, **k: b'<svg>mine'"
    (tmp_path / "pygraphviz.py").write_text(stand_in)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", ["", *sys.path])
    assert picture.svg() == "<svg>mine"
