"""Comparisons and mask logic. They have no derivative, so their results are constants."""

import numpy as np

from tinygrad_ann.engine.primitive import Operation, primitive

equal: Operation = primitive("equal", np.equal, None, None)
not_equal: Operation = primitive("not_equal", np.not_equal, None, None)
less: Operation = primitive("less", np.less, None, None)
less_equal: Operation = primitive("less_equal", np.less_equal, None, None)
greater: Operation = primitive("greater", np.greater, None, None)
greater_equal: Operation = primitive("greater_equal", np.greater_equal, None, None)
logical_and: Operation = primitive("logical_and", np.logical_and, None, None)
logical_or: Operation = primitive("logical_or", np.logical_or, None, None)
logical_not: Operation = primitive("logical_not", np.logical_not, None)
