import pytest

from tinygrad_ann.compiler.native import target as targets

# With more cores than this machine may have: the calling thread then does their parts too.
TARGETS = {
    "avx2": targets.AVX2._replace(cores=2),
    "avx512": targets.AVX512._replace(cores=4),
    "neon": targets.NEON._replace(cores=3),
    "sse": targets.SSE._replace(cores=1),
}


@pytest.fixture(params=["numpy", "native"])
def backend(request):
    return request.param


@pytest.fixture(params=TARGETS)
def target(request, monkeypatch):
    """Compile for each kind of processor in turn."""
    monkeypatch.setattr(targets, "host", lambda: TARGETS[request.param])
    return TARGETS[request.param]
