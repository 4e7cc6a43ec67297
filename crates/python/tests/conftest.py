import os
from pathlib import Path

import numpy as np
import pytest
import unsnag


@pytest.fixture
def random():
    return np.random.default_rng(1)


@pytest.fixture
def outside_data():
    """Public data that this repository does not hold: docs/python.md says what it is."""
    directory = os.environ.get("UNSNAG_TEST_DATA")
    if not directory:
        pytest.skip("set UNSNAG_TEST_DATA to the directory of outside data")
    return Path(directory)


@pytest.fixture(autouse=True)
def restore_threads():
    threads = unsnag.get_num_threads()
    yield
    if unsnag.get_num_threads() != threads:
        unsnag.set_num_threads(threads)
