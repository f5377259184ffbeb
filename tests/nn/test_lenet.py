import numpy as np
import pytest

import tinygrad_ann as tg
from tinygrad_ann import data, nn, optim


def shifted(images, labels, random):
    """The batch, moved by up to a pixel each way. The borders are blank, so rolling will do."""
    return np.roll(images, random.integers(-1, 2, 2), (2, 3)), labels


def trained_lenet(x, y, seed=0, epochs=10, lr=3e-3):
    """The settings were chosen by training on 50,000 images and validating on the other 10,000."""
    tg.manual_seed(seed)
    model = nn.Sequential(
        *(nn.Conv2d(1, 6, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()),
        nn.MLP([400, 120, 84, 10]),
    )
    optimizer = optim.Adam(model.parameters(), lr=lr)
    schedule = optim.CosineAnnealingLR(optimizer, epochs)
    options = {"epochs": epochs, "batch_size": 64, "transform": shifted, "progress": False}
    tg.fit(model, x, y, loss=nn.cross_entropy, optimizer=optimizer, schedule=schedule, **options)
    return model


@pytest.mark.slow
def test_lenet_reaches_99_percent_on_mnist():
    (x, y), (x_test, y_test) = data.mnist()
    model = trained_lenet(x.reshape(-1, 1, 28, 28), y)
    assert sum(p.size for p in model.parameters()) == 61_706
    assert tg.accuracy(model, x_test.reshape(-1, 1, 28, 28), y_test) >= 0.99
