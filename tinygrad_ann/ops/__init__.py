"""The operations. Each is written once, with its derivative, and works on plain arrays too."""

# ruff: noqa: F403, F405
from tinygrad_ann.engine.purity import pure
from tinygrad_ann.ops.activations import *
from tinygrad_ann.ops.arithmetic import *
from tinygrad_ann.ops.cut_and_join import *
from tinygrad_ann.ops.einstein import *
from tinygrad_ann.ops.elementary import *
from tinygrad_ann.ops.least_squares import *
from tinygrad_ann.ops.linalg import *
from tinygrad_ann.ops.logic import *
from tinygrad_ann.ops.matrices import *
from tinygrad_ann.ops.norms import *
from tinygrad_ann.ops.piecewise import *
from tinygrad_ann.ops.ranking import *
from tinygrad_ann.ops.reductions import *
from tinygrad_ann.ops.sampled import *
from tinygrad_ann.ops.shapes import *
from tinygrad_ann.ops.sorting import *
from tinygrad_ann.ops.spectra import *
from tinygrad_ann.ops.statistics import *
from tinygrad_ann.ops.take_repeat_pad import *

# fmt: off
__all__ = [
    # arithmetic
    "add", "subtract", "multiply", "divide", "negative", "positive", "exp", "log", "sqrt", "cbrt",
    "square", "reciprocal", "power", "where", "maximum", "minimum", "clip", "abs", "sign", "floor",
    "ceil", "trunc", "round", "floor_divide", "remainder",
    # elementary
    "expm1", "log1p", "exp2", "log2", "log10", "sin", "cos", "tan", "arcsin", "arccos", "arctan",
    "sinh", "cosh", "arcsinh", "arccosh", "arctanh", "hypot", "arctan2", "deg2rad", "rad2deg",
    "polyval",
    # activations
    "tanh", "sigmoid", "relu", "leaky_relu", "elu", "gelu", "silu", "softplus", "rbf", "softmax",
    "log_softmax", "logsumexp", "logaddexp",
    # logic
    "equal", "not_equal", "less", "less_equal", "greater", "greater_equal", "isnan", "isinf",
    "isfinite", "logical_and", "logical_or", "logical_xor", "logical_not", "bitwise_and",
    "bitwise_or", "bitwise_xor", "invert",
    # reductions and norms
    "sum", "mean", "prod", "max", "min", "median", "var", "std", "norm", "cumsum", "cumprod",
    "argmax", "argmin", "any", "all", "average",
    # shapes
    "astype", "copy", "reshape", "ravel", "flatten", "squeeze", "expand_dims", "atleast_1d",
    "atleast_2d", "transpose", "swapaxes", "matrix_transpose", "moveaxis", "broadcast_to", "stack",
    "concatenate", "append", "hstack", "vstack", "column_stack", "split", "array_split",
    # take_repeat_pad and sorting
    "take", "take_along_axis", "diagonal", "diag", "tril", "triu", "flip", "roll", "diff", "tile",
    "fliplr", "flipud", "repeat", "pad", "sort", "argsort",
    # linalg, einstein and matrices
    "matmul", "linear", "dot", "inner", "vdot", "outer", "tensordot", "trace", "einsum", "solve",
    "inv", "det", "slogdet", "cholesky", "cross", "kron", "multi_dot", "matrix_power",
    # spectra and least_squares
    "eigh", "eigvalsh", "eig", "eigvals", "svd", "svdvals", "solve_triangular", "qr", "pinv",
    "lstsq",
    # piecewise, cut_and_join and ranking
    "select", "fmax", "fmin", "nan_to_num", "sinc", "full", "atleast_3d", "dstack", "block",
    "hsplit", "vsplit", "dsplit", "rot90", "rollaxis", "insert", "delete", "partition", "topk",
    # statistics
    "ptp", "quantile", "percentile", "cov", "corrcoef", "nansum", "nanprod", "nanmean", "nanmax",
    "nanmin", "nanvar", "nanstd", "nanmedian", "nanquantile", "nanpercentile", "nancumsum",
    "nancumprod",
    # sampled
    "linspace", "meshgrid", "interp", "trapezoid", "gradient", "convolve", "correlate",
]
# fmt: on

# Each of these is mathematics and nothing else.
for _name in __all__:
    pure(globals()[_name])
