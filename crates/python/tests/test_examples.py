import doctest

import numpy as np
import pytest
import unsnag


@pytest.mark.parametrize("name", ["_expression", "_products", "_threads"])
def test_the_examples_in_the_docstrings_hold(name):
    failed, attempted = doctest.testmod(getattr(unsnag, name), globs={"np": np, "unsnag": unsnag})
    assert attempted > 0
    assert failed == 0
