import pytest


@pytest.fixture(params=["numpy", "numba"])
def backend(request):
    return request.param
