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
    """Public data that this repository does not hold: docs/einsum.md says what it is."""
    beside_checkout = Path(__file__).resolve().parents[4] / "shared" / "data"
    directory = Path(os.environ.get("UNSNAG_TEST_DATA", beside_checkout))
    if not directory.is_dir():
        pytest.skip("set UNSNAG_TEST_DATA to the directory of outside data")
    return directory


@pytest.fixture(autouse=True)
def restore_threads():
    threads = unsnag.get_num_threads()
    yield
    if unsnag.get_num_threads() != threads:
        unsnag.set_num_threads(threads)
