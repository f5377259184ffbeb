"""Find out which call of which module made each node, and what the model calls its parts."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from tinygrad_ann import nn
from tinygrad_ann.analysis.formulas.numerals import counted
from tinygrad_ann.engine.mode import Scope
from tinygrad_ann.engine.tensor import Tensor

_KNOWN_AS = {"LayerNeuron": "Neuron"}  # what `layer.neuron(j)` returns


@dataclass(eq=False, frozen=True)
class ModuleCall:
    """One call of a module, made from within `parent`. `path` is where the model keeps it."""

    path: str
    kind: str
    parameters: int
    is_built_in: bool
    parent: ModuleCall | None

    @property
    def title(self) -> str:
        """The shortest way to refer to the module."""
        return self.path or self.kind

    @property
    def details(self) -> str:
        """What the title leaves out, as in "Linear, 650 parameters"."""
        size = self.parameters and counted(self.parameters, "parameter")
        return ", ".join(part for part in (self.path and self.kind, size) if part)


def lineage(call: ModuleCall | None) -> list[ModuleCall]:
    """`call` and the calls around it, outermost first."""
    calls = []
    while call is not None:
        calls.append(call)
        call = call.parent
    return calls[::-1]


def common_call(calls: Iterable[ModuleCall | None]) -> ModuleCall | None:
    """The innermost call that holds all of `calls`."""
    levels = zip(*map(lineage, set(calls)))
    shared = [level[0] for level in levels if len(set(level)) == 1]
    return shared[-1] if shared else None


class Scopes:
    """The module calls behind some tensors. A module that no longer exists goes by its class."""

    def __init__(self, tensors: Iterable[Tensor], split: set[Tensor]) -> None:
        self._split = split  # arrays of which only some elements are in the graph
        self._paths: dict[int, str] = {}
        self._sizes: dict[int, int] = {}
        self._calls: dict[int, ModuleCall] = {}
        for tensor in tensors:
            self._call(tensor.record.scope)

    def call(self, tensor: Tensor) -> ModuleCall | None:
        """The innermost call that was running when `tensor` was made."""
        return self._call(tensor.record.scope)

    def path(self, tensor: Tensor) -> str:
        """The attribute that holds `tensor`, or "" if none of the modules does."""
        return self._paths.get(id(tensor), "")

    def _call(self, scope: Scope) -> ModuleCall | None:
        if scope is None:
            return None
        if id(scope) not in self._calls:
            reference, kind, outer = scope
            parent, module = self._call(outer), reference()
            if module is not None and id(module) not in self._sizes:
                weights = module.parameters()
                is_whole = self._split.isdisjoint(weights)
                self._sizes[id(module)] = sum(w.size for w in weights) if is_whole else 0
                for path, member in module.named_members():  # the outermost module's names win
                    self._paths.setdefault(id(member), path)
            path, size = self._paths.get(id(module), ""), self._sizes.get(id(module), 0)
            is_built_in = kind in vars(nn) and (module is None or type(module) is vars(nn)[kind])
            self._calls[id(scope)] = ModuleCall(
                path, _KNOWN_AS.get(kind, kind), size, is_built_in, parent
            )
        return self._calls[id(scope)]
