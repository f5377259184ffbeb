import signal

import pytest


@pytest.fixture
def ctrl_c():
    """Python's usual answer to Ctrl-C, which a job that runs in the background lacks."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)
