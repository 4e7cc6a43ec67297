"""The einsum tests that come with NumPy, with our functions in the place of its own."""

import subprocess
import sys

LEFT_OUT = {
    "test_path_type_input": "it wants the exact pairs of NumPy's search for `optimize=True`",
    "test_long_paths": "it wants the exact pairs of NumPy's search",
    "test_edge_paths": "it wants the exact pairs of NumPy's search",
}
SCRIPT = """
import sys, numpy, pytest, unsnag

class LeaveOut:
    def pytest_collection_modifyitems(self, items):
        items[:] = [item for item in items if item.name not in sys.argv[1:]]

numpy.einsum, numpy.einsum_path = unsnag.einsum, unsnag.einsum_path
arguments = ["-q", "-p", "no:cacheprovider", "--pyargs", "numpy._core.tests.test_einsum"]
sys.exit(pytest.main(arguments, [LeaveOut()]))
"""


def test_numpys_own_tests_pass(tmp_path):
    command = [sys.executable, "-c", SCRIPT, *LEFT_OUT]
    run = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, check=False)
    print(run.stdout, run.stderr)
    assert run.returncode == 0
