"""Write and read the file behind `save` and checkpoints: safetensors, versioned and checksummed.

An archive is a dict of sections, each a dict of arrays and JSON values. Arrays become tensors
named "section/key", and the rest goes into the header. Reading one never runs any code.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from tinygrad_ann.engine.values import Array

FORMAT, VERSION = "tinygrad_ann", 1

Archive: TypeAlias = dict[str, dict[str, Any]]
FilePath: TypeAlias = str | os.PathLike[str]


def located(path: FilePath) -> Path:
    """The file that `path` means, with `~` and links followed. It need not exist yet."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"Expected the path of a file, not a {type(path).__name__}.")
    file = Path(path).expanduser().resolve()
    if (file.exists() and not file.is_file()) or os.fspath(path).endswith(("/", os.sep)):
        raise ValueError(f"{file} is a folder or a device. Name a file, as in model.safetensors.")
    return file


def write(path: FilePath, archive: Archive) -> None:
    """Save `archive`. Whenever this stops, `path` holds the whole old file or the whole new one."""
    import json

    from safetensors.numpy import save

    arrays: dict[str, Array] = {}
    plain: Archive = {section: {} for section in archive}
    for section, entries in archive.items():
        for key, value in entries.items():
            if isinstance(value, np.ndarray):
                # safetensors writes memory as it lies, which would scramble a transposed array.
                little_endian = value.dtype.newbyteorder("<")
                arrays[f"{section}/{key}"] = np.asarray(value, little_endian, order="C")
            else:
                plain[section][key] = value
    values = json.dumps(plain, default=np.generic.item)
    header = {"format": FORMAT, "version": str(VERSION), "values": values}
    content = save(arrays, {**header, "sha256": _checksum(values, arrays)})

    file = located(path)
    with scratch_beside(file) as scratch:
        with scratch.open("xb") as stream:
            if file.exists():
                scratch.chmod(file.stat().st_mode)
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        scratch.replace(file)


@contextmanager
def scratch_beside(file: Path) -> Iterator[Path]:
    """An unused name in the folder of `file`, which is made if need be. Nothing is left there."""
    file.parent.mkdir(parents=True, exist_ok=True)
    scratch = file.with_name(f".{file.name[:32]}.{os.urandom(6).hex()}.tmp")
    try:
        yield scratch
    finally:
        scratch.unlink(missing_ok=True)


def read(path: FilePath) -> Archive:
    """The archive in a file, checked from end to end."""
    import json

    from safetensors import SafetensorError, safe_open

    file = located(path)
    file.open("rb").close()  # safetensors reports every refusal as a missing file
    try:
        with safe_open(file, "numpy") as opened:
            header = opened.metadata() or {}
            _check_format(file, header)
            arrays = {name: opened.get_tensor(name) for name in opened.keys()}  # noqa: SIM118
    except (SafetensorError, TypeError) as error:
        raise ValueError(
            f"{file} is damaged, cut short, or not a file that tg.save wrote ({error})."
        ) from None
    if header.get("sha256") != _checksum(header.get("values", ""), arrays):
        raise ValueError(f"{file} is damaged: it does not match its checksum. Use another copy.")

    archive: Archive = json.loads(header["values"])
    for name, array in arrays.items():
        section, _, key = name.partition("/")
        archive[section][key] = array
    return archive


def _check_format(file: Path, header: Mapping[str, str]) -> None:
    if header.get("format") != FORMAT:
        raise ValueError(
            f"{file} is a safetensors file, but not one that tg.save wrote. If it holds a "
            "PyTorch model's weights, use model.load_torch_state(path)."
        )
    if header.get("version") != str(VERSION):
        raise ValueError(
            f"{file} has format version {header.get('version')}, and this release reads version "
            f"{VERSION}. Upgrade tinygrad_ann."
        )


def _checksum(values: str, arrays: Mapping[str, Array]) -> str:
    import hashlib

    digest = hashlib.sha256(values.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"\n{name} {array.dtype.name} {list(array.shape)}\n".encode())
        digest.update(array.reshape(-1).data)
    return digest.hexdigest()
