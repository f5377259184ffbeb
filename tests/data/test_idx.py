import gzip
import hashlib
import struct

import numpy as np
import pytest

from tinygrad_ann import data

CODES = {"u1": 0x08, "i1": 0x09, "i2": 0x0B, "i4": 0x0C, "f4": 0x0D, "f8": 0x0E}
IMAGES = np.arange(3 * 2 * 5, dtype=np.uint8).reshape(3, 2, 5) * 8
LABELS = np.array([7, 0, 3], np.uint8)


def header(shape, code=0x08):
    return struct.pack(f">HBB{len(shape)}I", 0, code, len(shape), *shape)


def encode(array):
    kind = array.dtype.str[1:]
    return header(array.shape, CODES[kind]) + array.astype(">" + kind).tobytes()


def write_set(folder, name="{split}-{kind}-idx{rank}-ubyte", pack=bytes, **replaced):
    folder.mkdir(parents=True, exist_ok=True)
    for split, rows in (("train", slice(None)), ("t10k", slice(1, None))):
        for kind, array, rank in (("images", IMAGES, 3), ("labels", LABELS, 1)):
            content = encode(replaced.get(f"{split}_{kind}", array[rows]))
            (folder / name.format(split=split, kind=kind, rank=rank)).write_bytes(pack(content))


def test_bundled_mnist_matches_the_published_checksums():
    (x, y), (x_test, y_test) = data.mnist()
    assert (x.shape, x_test.shape) == ((60000, 784), (10000, 784))
    assert (x.dtype, y.dtype, x.min(), x.max()) == (np.float32, np.int64, 0, 1)
    for values, shape, checksum in [
        (x * 255, (60000, 28, 28), "6bbc9ace898e44ae57da46a324031adb"),
        (y, (60000,), "a25bea736e30d166cdddb491f175f624"),
        (x_test * 255, (10000, 28, 28), "2646ac647ad5339dbf082846283269ea"),
        (y_test, (10000,), "27ae3e4e09519cfbb04c329615203637"),
    ]:
        content = header(shape) + values.round().astype(np.uint8).tobytes()
        assert hashlib.md5(content).hexdigest() == checksum


@pytest.mark.parametrize("kind", CODES)
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3, 4), (300_001,)])
def test_every_idx_type_reads_back_writable_in_native_order(tmp_path, kind, shape):
    array = np.random.default_rng(0).integers(-100, 100, shape).astype(kind)
    (tmp_path / "file").write_bytes(encode(array))
    result = data.read_idx(str(tmp_path / "file"))
    np.testing.assert_array_equal(result, array, strict=True)
    assert result.flags.writeable


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("subfolder", ["", "raw", "MNIST/raw"])
@pytest.mark.parametrize(
    "name",
    [
        "{split}-{kind}-idx{rank}-ubyte",
        "{split}-{kind}-idx{rank}-ubyte.gz",
        "{split}-{kind}.idx{rank}-ubyte",
        "emnist-digits-{split}-{kind}-idx{rank}-ubyte.gz",
    ],
)
def test_every_usual_layout_gives_the_same_arrays(tmp_path, name, subfolder, pack):
    root = tmp_path / "data [1]"
    write_set(root / subfolder, name, pack)
    (x, y), (x_test, y_test) = data.mnist(root)
    np.testing.assert_allclose(x, IMAGES.reshape(3, 10) / 255, rtol=1e-6)
    np.testing.assert_array_equal(x_test, x[1:])
    assert (y.tolist(), y_test.tolist()) == ([7, 0, 3], [0, 3])


def test_unpacked_copies_and_hidden_files_do_not_count_as_other_sets(tmp_path):
    write_set(tmp_path)
    write_set(tmp_path, "{split}-{kind}-idx{rank}-ubyte.gz", gzip.compress)
    (tmp_path / "._train-images-idx3-ubyte").write_bytes(b"resource fork")
    assert data.mnist(tmp_path)[0][1].tolist() == [7, 0, 3]


def test_two_sets_under_one_folder_are_refused(tmp_path):
    write_set(tmp_path / "MNIST/raw")
    write_set(tmp_path / "FashionMNIST/raw")
    with pytest.raises(ValueError, match="several sets.*FashionMNIST"):
        data.mnist(tmp_path)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (encode(IMAGES)[:-1], "cut short"),
        (encode(IMAGES)[:9], "cut short"),
        (encode(IMAGES)[:2], "cut short"),
        (encode(IMAGES) + b"\0", "too long"),
        (b"", "empty"),
        (b"\n<!DOCTYPE html><html>Not found</html>", "HTML page"),
        (b"PK\3\4", "not an IDX file"),
        (b"x", "not an IDX file"),
        (header((2,), code=0x42) + b"ab", "not an IDX file"),
        (header((4_000_000_000, 28, 28)), "3,136,000,000,000 bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_file_names_its_path_and_the_cause(tmp_path, content, cause, pack):
    path = tmp_path / "file"
    path.write_bytes(pack(content))
    with pytest.raises(ValueError) as error:
        data.read_idx(path)
    assert cause in str(error.value).partition(f"{path}: ")[2]


def test_a_gzip_file_cut_or_corrupted_anywhere_is_refused(tmp_path):
    packed = gzip.compress(encode(IMAGES))
    cuts = [packed[:end] for end in range(len(packed))]
    flips = [packed[:i] + bytes([packed[i] ^ 1]) + packed[i + 1 :] for i in range(10, len(packed))]
    for content in cuts + flips:
        (tmp_path / "file").write_bytes(content)
        with pytest.raises(ValueError, match="cannot read .*file"):
            data.read_idx(tmp_path / "file")


@pytest.mark.parametrize(
    ("replaced", "cause"),
    [
        ({"train_labels": LABELS[:2]}, "train-images.* 3 images .*train-labels.* 2 labels"),
        ({"train_labels": IMAGES}, "train-labels.* not one integer label"),
        ({"train_images": LABELS}, "train-images.* not a stack of images"),
        ({"train_images": IMAGES.astype("f4")}, "train-images.* must be bytes"),
        ({"t10k_images": IMAGES[1:, :1]}, "10 pixels .* 5"),
    ],
)
def test_files_that_do_not_belong_together_are_refused(tmp_path, replaced, cause):
    write_set(tmp_path, **replaced)
    with pytest.raises(ValueError, match=cause):
        data.mnist(tmp_path)


def test_a_missing_folder_or_file_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="nowhere is not a folder"):
        data.mnist(tmp_path / "nowhere")
    with pytest.raises(FileNotFoundError, match="no train-images"):
        data.mnist(tmp_path)
    write_set(tmp_path)
    (tmp_path / "t10k-labels-idx1-ubyte").unlink()
    with pytest.raises(FileNotFoundError, match="no t10k-labels"):
        data.mnist(tmp_path)


@pytest.mark.parametrize("place", [lambda n: f"{n}/{n}", str.upper, lambda n: f"raw/{n}/data"])
def test_files_in_a_folder_each_or_in_upper_case_are_found(tmp_path, place):
    for split in "train", "t10k":
        for kind, shape in {"images-idx3": (2, 1, 3), "labels-idx1": (2,)}.items():
            path = tmp_path / place(f"{split}-{kind}-ubyte")
            path.parent.mkdir(parents=True, exist_ok=True)
            header = bytes([0, 0, 8, len(shape)]) + np.array(shape, ">u4").tobytes()
            path.write_bytes(header + np.ones(shape, "u1").tobytes())
    assert [x.shape for x, _ in data.mnist(tmp_path)] == [(2, 3)] * 2
