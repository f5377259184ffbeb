"""scikit-learn's MLPClassifier, in float32."""

from typing import Any

from sklearn.neural_network import MLPClassifier

from benchmarks import problems
from benchmarks.spec import Trial


def estimator(**case: Any) -> Trial:
    return problems.estimator_trial(MLPClassifier(), **case)
