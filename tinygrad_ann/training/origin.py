"""Tell a run that starts from other weights from one whose random weights merely came out anew."""

from __future__ import annotations

from pathlib import Path
from typing import Any
from weakref import ref

from tinygrad_ann.engine.primitive import value_of
from tinygrad_ann.engine.random import seeding
from tinygrad_ann.nn import Module
from tinygrad_ann.nn.saved_state import loaded
from tinygrad_ann.training.archive import Archive
from tinygrad_ann.training.samples import checksum

# For each checkpoint that this process has used: with which model, and after how many seedings.
_used: dict[Path, tuple[ref[Module], int]] = {}


class Origin:
    """Where a run starts: `facts` holds its seed, and a checksum of each starting weight."""

    def __init__(self, file: Path, model: Module) -> None:
        self.file, self.model, self.seedings = file, model, seeding["count"]
        last_model, seedings = _used.get(file, (lambda: None, 0))
        self.goes_on = last_model() is model  # so that its weights have moved since the start
        tensors = model.state_tensors()
        self.facts: dict[str, Any] = {
            "seed": seeding["seed"],
            # A notebook's cell that is run again, with no new seeding, draws new weights.
            "seeded": seeding["seed"] is not None and self.seedings > seedings,
            "loaded": [path for path, tensor in tensors.items() if id(value_of(tensor)) in loaded],
            "checksums": {key: checksum([array]) for key, array in model.state_dict().items()},
        }

    def require_that_of(self, saved: Archive) -> None:
        """Raise if the run in `saved` surely had another origin, and otherwise adopt that."""
        now, then = self.facts, saved["run"].get("origin")
        if not then:  # release 0.1.0 kept none
            self.facts = {}
            return
        keys = now["loaded"]
        if not self.goes_on:
            if now["seed"] != then["seed"]:
                raise ValueError(f"Its manual_seed was {then['seed']}, and is now {now['seed']}.")
            both_seeded = now["seeded"] and then["seeded"]
            keys = list(now["checksums"]) if both_seeded else keys + then["loaded"]
        for key in keys:
            trained = [saved[part].get(key) for part in ("model", "latest") if part in saved]
            known = [then["checksums"].get(key), *(checksum([x]) for x in trained if x is not None)]
            if now["checksums"].get(key) not in known:
                raise ValueError(
                    f"It started from other values of {key}. (If those come from a generator of "
                    "your own, seed that too.)"
                )
        self.facts = then

    def note_use(self) -> None:
        """Remember that the file and the model now belong together."""
        _used[self.file] = ref(self.model), self.seedings


def forget_loading(model: Module) -> None:
    """Weights that `fit` itself has put back are not the same on every run, as loaded ones are."""
    for tensor in model.state_tensors().values():
        loaded.pop(id(value_of(tensor)), None)
