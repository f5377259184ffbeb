"""Load the bundled MNIST digits, or any other set of images in the same layout."""

from __future__ import annotations

import math
import os
import re
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from tinygrad_ann.data.idx import read_idx

if TYPE_CHECKING:
    from pathlib import Path

Split = tuple[NDArray[np.float32], NDArray[np.int64]]


def mnist(folder: str | os.PathLike[str] | None = None) -> tuple[Split, Split]:
    """Return `(x, y), (x_test, y_test)`: float32 rows of pixels in [0, 1], and integer labels.

    MNIST ships inside the package, so nothing is downloaded: 60,000 training and 10,000 test
    images of 784 pixels, by Yann LeCun, Corinna Cortes and Christopher J. C. Burges
    (Creative Commons Attribution-Share Alike 3.0).

    `folder` names another set with the same four IDX files, such as Fashion-MNIST. They may be
    gzipped or not, or each be unpacked into a folder of its name. They may lie up to two folders
    down, as in `MNIST/raw/`.
    """
    from pathlib import Path

    root = Path(__file__).with_name("bundled") if folder is None else Path(folder).expanduser()
    location = _locate_set(root)
    train, test = _read_split(location, "train"), _read_split(location, "t10k")
    if train[0].shape[1] != test[0].shape[1]:
        raise ValueError(
            f"the training images in {root} have {train[0].shape[1]} pixels but the test images "
            f"have {test[0].shape[1]}: the files are not from one set"
        )
    return train, test


def _locate_set(root: Path) -> tuple[Path, str]:
    """Find the one set nearest to `root`: its folder, and what its file names start with."""
    if not root.is_dir():
        raise FileNotFoundError(f"{root} is not a folder: pass the one that holds the IDX files")
    for depth in ("", "*/", "*/*/"):
        found = {
            (path.parent, match[1].lower())
            for path in root.glob(f"{depth}*")
            if (
                match := re.fullmatch(
                    f"([^.]*){_name_pattern('train', 'images')}", path.name, re.IGNORECASE
                )
            )
            and _file_at(path)
        }
        if len(found) > 1:
            places = ", ".join(sorted(str(parent / prefix) for parent, prefix in found))
            raise ValueError(f"{root} holds several sets ({places}): pass a folder with just one")
        if found:
            return found.pop()
    raise FileNotFoundError(f"no train-images-idx3-ubyte file, gzipped or not, in {root}")


def _file_at(path: Path) -> Path | None:
    """`path`, or the one file in it if it is a folder, as unpacking often leaves it."""
    files = [each for each in path.glob("[!.]*") if each.is_file()] if path.is_dir() else [path]
    return files[0] if len(files) == 1 and files[0].is_file() else None


def _name_pattern(split: str, kind: str) -> str:
    spellings = "(?:t10k|test)" if split == "t10k" else split
    return rf"{spellings}-{kind}[-.]idx\d-ubyte(?:\.gz)?"


def _locate_file(location: tuple[Path, str], split: str, kind: str) -> Path:
    folder, prefix = location
    for path in sorted(folder.iterdir()):
        is_named = re.fullmatch(
            re.escape(prefix) + _name_pattern(split, kind), path.name, re.IGNORECASE
        )
        if is_named and (file := _file_at(path)):
            return file
    raise FileNotFoundError(f"no {prefix}{split}-{kind} IDX file in {folder}: a set has four files")


def _read_split(location: tuple[Path, str], split: str) -> Split:
    images_path = _locate_file(location, split, "images")
    labels_path = _locate_file(location, split, "labels")
    labels = read_idx(labels_path)
    if labels.ndim != 1 or labels.dtype.kind not in "iu":
        raise ValueError(
            f"{labels_path} holds {labels.dtype} of shape {labels.shape}, "
            "not one integer label per image"
        )
    images = read_idx(images_path, scale=True)
    if images.ndim < 2:
        raise ValueError(f"{images_path} holds shape {images.shape}, not a stack of images")
    if len(images) != len(labels):
        raise ValueError(
            f"{images_path} has {len(images)} images but {labels_path} has {len(labels)} labels: "
            "the files are not from one set"
        )
    return images.reshape(len(images), math.prod(images.shape[1:])), labels.astype(np.int64)
