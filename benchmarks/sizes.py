"""How much of each model is trained, and in what batches. The sizes are not round, on purpose."""

from typing import Any

MODELS = {
    "mnist": {"model": [784, 128, 64, 10], "batch_size": 64, "rows": "mnist"},
    "narrow": {"model": [117, 93, 41, 7], "batch_size": 52, "rows": 70_000},
    "deep": {"model": [301, 173, 139, 67, 13], "batch_size": 90, "rows": 31_000},
    "million": {"model": [610, 870, 540, 11], "batch_size": 210, "rows": 7_350},
    "table": {"model": [13, 27, 19, 3], "batch_size": 24, "rows": 2_400},
    "gpt": {"model": "gpt", "batch_size": 19, "rows": 19 * 20},
    "gru": {"model": "gru", "batch_size": 36, "rows": 36 * 40},
    "lstm": {"model": "lstm", "batch_size": 36, "rows": 36 * 60},
    "cnn": {"model": "cnn", "batch_size": 44, "rows": 44 * 16},
}


def epoch_of(*names: str) -> dict[str, dict[str, Any]]:
    return {name: MODELS[name] for name in names}


def calls_of(name: str, count: int) -> dict[str, Any]:
    return {key: MODELS[name][key] for key in ("model", "batch_size")} | {"count": count}


def fit_of(name: str, steps: int) -> dict[str, Any]:
    """A fit of so many steps, in epochs of at most 500."""
    epochs = -(-steps // 500)
    return MODELS[name] | {"rows": steps // epochs * MODELS[name]["batch_size"], "epochs": epochs}
