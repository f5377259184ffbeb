"""Mark a saved state with the class that wrote it, and read what earlier releases wrote."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from tinygrad_ann.engine.purity import pure
from tinygrad_ann.engine.values import Array
from tinygrad_ann.nn.saved_state import require_fit

StateDict: TypeAlias = dict[str, Any]


@pure
class Versioned:
    """An optimiser or a schedule, as far as saving it goes.

    A class that changes what its state means raises `state_version`, and writes `upgraded`.
    """

    state_version = 1
    _growing = ""  # the entry, if any, whose length changes in training

    def state_dict(self) -> StateDict:
        """The class's name and the version of its state."""
        return {f"version.{type(self).__name__}": self.state_version}

    def upgraded(self, state: Mapping[str, Array], version: int) -> Mapping[str, Array]:
        """A state of an earlier `version`, as it would be saved now."""
        return state

    def _read(self, state: Mapping[str, Any]) -> Mapping[str, Array]:
        """`state` as arrays of the current version, if this class wrote it and it fits."""
        name = type(self).__name__
        if not isinstance(state, Mapping):
            raise TypeError(f"{name} loads what .state_dict() returns, not {type(state).__name__}.")
        arrays: Mapping[str, Array] = {str(key): np.asarray(x) for key, x in state.items()}
        writers = [key.removeprefix("version.") for key in arrays if key.startswith("version.")]
        if name not in writers:
            writer = writers[0] if writers else "no optimiser or schedule of this library"
            raise ValueError(f"This state does not fit {name}: it was saved by {writer}.")
        version = arrays[f"version.{name}"].tolist()
        if version not in range(1, self.state_version + 1):
            raise ValueError(
                f"This state of {name} comes from a later release: upgrade to load it."
            )
        if version < self.state_version:
            arrays = self.upgraded(arrays, version)
        require_fit(self, arrays, self.state_dict(), self._growing)
        return arrays
