import numpy as np
import pytest

import tinygrad_ann as tg
from tinygrad_ann import data

RANDOM_SETS = [data.moons, data.circles, data.spiral]


def test_xor_is_the_truth_table():
    x, y = data.xor()
    assert len(np.unique(x, axis=0)) == 4
    np.testing.assert_array_equal(y, x[:, 0] != x[:, 1])


@pytest.mark.parametrize("make", RANDOM_SETS)
def test_sets_are_balanced_shuffled_and_typed(make):
    x, y = make(101, seed=0)
    assert (x.shape, x.dtype, y.shape, y.dtype) == ((101, 2), np.float32, (101,), np.int64)
    assert np.ptp(np.bincount(y)) <= 1
    assert set(y[:20]) == set(y)


@pytest.mark.parametrize("make", RANDOM_SETS)
def test_sets_follow_the_library_seed_or_their_own(make):
    tg.manual_seed(1)
    first, second = make()[0], make()[0]
    tg.manual_seed(1)
    np.testing.assert_array_equal(make(seed=5)[0], make(seed=5)[0])
    np.testing.assert_array_equal(make()[0], first)
    assert not np.array_equal(first, second)


def test_moons_lie_on_opposite_half_circles():
    x, y = data.moons(noise=0)
    offset = x - np.array([[0, 0], [1, 0.5]])[y]
    np.testing.assert_allclose(np.hypot(*offset.T), 1, rtol=1e-5)
    np.testing.assert_array_equal(offset[:, 1] < 0, y)


def test_circles_scatter_round_their_radii_by_the_noise():
    x, y = data.circles(4000, noise=0.05, seed=0)
    error = np.hypot(*x.T) - np.array([1, 0.5])[y]
    assert error.std() == pytest.approx(0.05, rel=0.05)
    assert abs(error.mean()) < 0.01


def test_spiral_arms_are_rotations_of_each_other():
    x, y = data.spiral(40, noise=0, classes=4)
    points = x[:, 0] + 1j * x[:, 1]
    arms = [sorted(points[y == label], key=abs) for label in range(4)]
    np.testing.assert_allclose(arms[1:], np.array(arms[:-1]) * 1j, atol=1e-6)


@pytest.mark.parametrize("arguments", [{"n": 0}, {"n": 2.5}, {"noise": -1}, {"classes": 0}])
def test_bad_arguments_are_named(arguments):
    with pytest.raises(ValueError, match=f"^{next(iter(arguments))} "):
        data.spiral(**arguments)
