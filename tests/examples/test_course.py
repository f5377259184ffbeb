"""The examples as a whole: their index, what they import, and the notebook."""

import ast
import re

import pytest

PUBLIC_MODULES = {"tinygrad_ann", "viz", "numpy", "matplotlib.pyplot"}
STANDARD_MODULES = {"argparse", "math", "pathlib", "time"}


def test_the_index_lists_every_example_with_a_picture(examples):
    index = (examples / "README.md").read_text(encoding="utf-8")
    sections = re.split(r"^## \d+\. ", index, flags=re.MULTILINE)[1:]
    scripts = [re.search(r"\((\w+\.py)\)", section)[1] for section in sections]
    assert sorted(scripts) == sorted(script.name for script in examples.glob("*.py"))
    for section in sections:
        assert (examples / re.search(r"[\w./]+\.png(?=[)\"])", section)[0]).is_file()


def test_examples_use_only_public_names_and_the_plot_extra(examples):
    for script in examples.glob("*.py"):
        for node in ast.walk(ast.parse(script.read_text(encoding="utf-8"))):
            match node:
                case ast.Import(names=[ast.alias(name=module)]) | ast.ImportFrom(module=module):
                    assert module in PUBLIC_MODULES | STANDARD_MODULES, script.name
                case ast.Attribute(attr=name):
                    assert not name.startswith("_"), script.name


@pytest.mark.slow
def test_the_notebook_runs_and_shows_its_pictures(examples, tmp_path, monkeypatch):
    import nbclient
    import nbformat

    monkeypatch.setenv("PYTHONPATH", str(examples.parent))
    notebook = nbformat.read(examples / "tour.ipynb", as_version=4)
    nbclient.execute(notebook, cwd=tmp_path)

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    printed = "".join(output.text for output in outputs if output.get("name") == "stdout")
    assert "L = 0.160, ∂L/∂w = -1.024" in printed
    assert "f″(0) = 2.0" in printed
    assert float(re.search(r"Test accuracy: (.*)%", printed)[1]) > 96
    assert "[unscaled_inputs]" in printed
    for cell in notebook.cells:
        if cell.source.splitlines()[-1].startswith(("viz.", "tg.explain")):
            assert set(cell.outputs[-1].data) > {"text/plain"}, cell.source
