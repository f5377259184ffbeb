"""Use a neural network wherever scikit-learn takes an estimator: in pipelines and searches."""

from tinygrad_ann.extras import require

require("sklearn", "sklearn")

from tinygrad_ann.estimators.classifier import MLPClassifier  # noqa: E402
from tinygrad_ann.estimators.regressor import MLPRegressor  # noqa: E402

__all__ = ["MLPClassifier", "MLPRegressor"]
