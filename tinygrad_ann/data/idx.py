"""Read IDX, the file format of MNIST: a type code, a shape, then big-endian values."""

import math
import os
import zlib
from io import BufferedIOBase
from typing import Any

import numpy as np
from numpy.typing import NDArray

_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_GZIP_MAGIC = b"\x1f\x8b"
_GZIP_BEST_RATIO = 1032  # no gzip file unpacks to more than this many times its size
_CHUNK = 1 << 18  # values converted at a time: few enough to stay in the processor's cache


def read_idx(path: str | os.PathLike[str], *, scale: bool = False) -> NDArray[Any]:
    """Read an IDX file, gzipped or not whatever its name says, as an array.

    With `scale=True` the file must hold bytes, which come back as float32 in [0, 1].
    A damaged file raises `ValueError` with its path and the cause.
    """
    import gzip
    from pathlib import Path

    path = Path(path).expanduser()
    with path.open("rb") as file:
        size = path.stat().st_size
        try:
            if file.peek(2).startswith(_GZIP_MAGIC):
                with gzip.GzipFile(fileobj=file) as unpacked:
                    return _parse(unpacked, size * _GZIP_BEST_RATIO, scale)
            return _parse(file, size, scale)
        except EOFError:
            cause = "it is cut short; download or copy it again"
        except (gzip.BadGzipFile, zlib.error) as error:
            cause = f"its gzip data is damaged ({error}); download or copy it again"
        except ValueError as error:
            cause = str(error)
    raise ValueError(f"cannot read {path}: {cause}")


def _parse(stream: BufferedIOBase, capacity: int, scale: bool) -> NDArray[Any]:
    """Read one array from a stream that can hold `capacity` bytes at most."""
    stored, shape = _read_header(stream)
    claimed = math.prod(shape) * stored.itemsize
    if claimed > capacity:
        raise ValueError(
            f"its header claims shape {shape}, or {claimed:,} bytes, more than the file holds: "
            "it is cut short or damaged; download or copy it again"
        )
    if scale and stored != np.uint8:
        raise ValueError(f"it holds {stored.name} values, where pixels must be bytes")

    try:
        values = np.empty(math.prod(shape), np.float32 if scale else stored.newbyteorder("="))
    except MemoryError:
        raise ValueError(f"its header claims shape {shape}, which does not fit in memory") from None
    for start in range(0, values.size, _CHUNK):
        part = values[start : start + _CHUNK]
        part[:] = np.frombuffer(_read_exactly(stream, part.size * stored.itemsize), stored)
        if scale:
            part /= 255
    if stream.read(1):
        raise ValueError(f"it is too long: more data follows the shape {shape} in its header")
    return values.reshape(shape)


def _read_header(stream: BufferedIOBase) -> tuple[np.dtype[Any], tuple[int, ...]]:
    magic = stream.read(4)
    if not magic:
        raise ValueError("it is empty; download or copy it again")
    if len(magic) < 4 and not any(magic[:2]):
        raise EOFError
    if any(magic[:2]) or magic[2] not in _DTYPES:
        opening = magic + stream.read(28)
        if opening.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<"):
            raise ValueError("it is an HTML page, not an IDX file: the download probably failed")
        raise ValueError(f"it is not an IDX file: it starts with {opening!r}")
    sizes = np.frombuffer(_read_exactly(stream, 4 * magic[3]), ">u4")
    return np.dtype(_DTYPES[magic[2]]), tuple(int(size) for size in sizes)


def _read_exactly(stream: BufferedIOBase, count: int) -> bytes:
    content = stream.read(count)
    if len(content) < count:
        raise EOFError
    return content
