"""Answer a name from `torch.nn` that is spelt another way here with what to write."""

from typing import NoReturn

_LOSSES = {
    "CrossEntropyLoss": "cross_entropy",
    "NLLLoss": "nll_loss",
    "KLDivLoss": "kl_div",
    "MSELoss": "mse_loss",
    "L1Loss": "l1_loss",
    "HuberLoss": "huber_loss",
    "SmoothL1Loss": "huber_loss",
    "BCELoss": "binary_cross_entropy",
    "BCEWithLogitsLoss": "binary_cross_entropy_with_logits",
}
FIXES = {
    **{old: f"losses are functions: nn.{new}(prediction, target)" for old, new in _LOSSES.items()},
    **dict.fromkeys(("ModuleList", "ParameterList"), "a Module looks inside a plain list"),
    **dict.fromkeys(("ModuleDict", "ParameterDict"), "a Module looks inside a plain dict"),
    "functional": "activations are in tg, as tg.relu, and losses in nn, as nn.cross_entropy",
    "utils": "for clipping, use optim.clip_grad_norm_, or an optimiser's max_grad_norm=",
}


def explain(name: str) -> NoReturn:
    """Raise the error for a name that `nn` does not have."""
    fix = f": {FIXES[name]}." if name in FIXES else ""
    raise AttributeError(f"module 'tinygrad_ann.nn' has no attribute {name!r}{fix}")
