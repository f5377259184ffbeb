"""scikit-learn's MLPClassifier, in float32."""

from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.neural_network import MLPClassifier

from benchmarks import problems
from benchmarks.spec import Trial


def train(model: list[int], data: str, batch_size: int) -> Trial:
    (x, y), test = problems.dataset(data)
    classifier = MLPClassifier(model[1:-1], alpha=0, batch_size=batch_size, random_state=0)

    def run() -> None:
        with config_context(assume_finite=True):
            classifier.partial_fit(x, y, classes=np.arange(model[-1]))

    return Trial(run, lambda: classifier.score(*test))


def estimator(**options: Any) -> Trial:
    return problems.estimator_trial(MLPClassifier, **options)
