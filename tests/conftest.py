import os
from pathlib import Path

# Keep the tests' compiled kernels out of the user's own cache.
os.environ.setdefault(
    "TINYGRAD_ANN_CACHE", str(Path(__file__).parents[1] / ".pytest_cache/kernels")
)
