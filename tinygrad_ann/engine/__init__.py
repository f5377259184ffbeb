"""Record a computation and differentiate it.

Read `tensor`, `primitive` and `backward`, in that order, with `mode` at hand: they are the whole
idea. Each of the other modules looks after one thing, and none is needed to follow those.
"""

# Operations make Tensors, and a Tensor's methods are operations. This import ties that knot.
from tinygrad_ann.engine import methods as methods
