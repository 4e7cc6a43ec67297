import doctest

import numpy as np
import unsnag


def test_the_examples_in_the_docstrings_hold():
    failed, attempted = doctest.testmod(unsnag, globs={"np": np, "unsnag": unsnag})
    assert attempted > 0
    assert failed == 0
