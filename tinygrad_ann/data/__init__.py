"""Data to learn from: the bundled MNIST, IDX files, toy sets, and mini-batches of any arrays."""

from tinygrad_ann.data.batching import batches
from tinygrad_ann.data.digits import mnist
from tinygrad_ann.data.idx import read_idx
from tinygrad_ann.data.toy import circles, moons, spiral, xor

__all__ = ["batches", "circles", "mnist", "moons", "read_idx", "spiral", "xor"]
