import ast

import numpy as np
import pytest

import tinygrad_ann as tg
from support import leaf
from tinygrad_ann import nn, optim


def test_the_source_is_the_backward_pass_that_one_would_derive():
    model = nn.MLP([4, 3, 2])
    loss = lambda x, y: nn.cross_entropy(model(x), y)
    step = tg.compile(loss, optim.SGD(model.parameters()), "numpy")
    with pytest.raises(RuntimeError, match="call it once"):
        step.source
    step(np.ones((5, 4), np.float32), np.zeros(5, int))
    for line in ["z1 = x1 @ w1 + b1", "d_w2 = h1.T @ d_z2", "# backward: layers.0 (Layer)"]:
        assert line in step.source
    assert "w1.T" not in step.source  # nobody wants the gradient of the batch


def test_repeated_and_unused_work_is_removed_and_memory_reused():
    w = leaf([1.0, 2.0])

    def loss():
        tg.cos(w)
        return (tg.exp(w) + tg.exp(w) + 1).sum()

    step = tg.compile(loss, optim.SGD([w]), "numpy")
    step()
    assert step.source.count("exp(") == 1
    assert "cos" not in step.source
    assert "out=" in step.source


@pytest.mark.parametrize(
    "name", ["x\nraise SystemExit", 'say "hi"', "w\\", "a\rb\x0cc", "import os"]
)
def test_users_names_never_become_code(backend, name):
    model = nn.Module()
    model.parts = {name: nn.Linear(2, 1)}
    double = tg.primitive(name, lambda x, **_: 2 * x, lambda g, y, x, **_: 2 * g, pure=True)
    model.forward = lambda x: double(model.parts[name](x).named(name), **{name: name})
    step = tg.compile(lambda x: model(x).sum(), optim.SGD(model.parameters(), lr=0.5), backend)
    first, second, third = (step(np.ones(2)) for _ in range(3))
    assert [second, third] == pytest.approx([first - 6, first - 12], rel=1e-5)
    assert name not in ast.unparse(ast.parse(step.source))
