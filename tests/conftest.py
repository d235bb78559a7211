import subprocess
import sys
from functools import partial

import pytest
from hypothesis import HealthCheck, settings

from recoeval.compiled import use_kernel_mode

# Derandomized, so that every run draws the same examples.
settings.register_profile(
    "quick", derandomize=True, database=None, deadline=None, max_examples=25, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")

pytest.register_assert_rewrite("support")


def pytest_configure(config):
    config.addinivalue_line("markers", 'kernel_mode(mode): run the kernels "compiled" or "interpreted" in this test')


@pytest.fixture(autouse=True)
def _use_temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _isolate_kernel_mode(request):
    """Apply the test's `kernel_mode` marker. Without one, start as a new process does: interpreted for small inputs."""
    marker = request.node.get_closest_marker("kernel_mode")
    with use_kernel_mode(marker.args[0] if marker else "auto"):
        yield


@pytest.fixture(params=["interpreted", "compiled"])
def both_kernel_modes(request, _isolate_kernel_mode):
    """Run the test once with interpreted kernels and once with compiled kernels."""
    with use_kernel_mode(request.param):
        yield request.param


@pytest.fixture
def cli():
    """Return a function that runs the command line, asserts exit code `code`, and returns the completed process."""

    def run_cli(*arguments, code=0, **subprocess_options):
        command = [sys.executable, "-m", "recoeval", *map(str, arguments)]
        process = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=300, **subprocess_options)
        assert "Traceback" not in process.stderr, process.stderr
        assert process.returncode == code, process.stdout + process.stderr
        return process

    return run_cli


@pytest.fixture
def cli_in_process(capsys, monkeypatch):
    """Return a function like that of `cli` that runs the command in this process, which spares its start-up."""
    from recoeval.cli.app import app
    from recoeval.cli.output import convert_errors_to_exit_codes

    def run_cli(*arguments, code=0):
        command = list(map(str, arguments))
        # Error messages are redacted by the arguments in `sys.argv`.
        monkeypatch.setattr(sys, "argv", ["recoeval", *command])
        with pytest.raises(SystemExit) as exit_info, convert_errors_to_exit_codes():
            sys.exit(app(command, prog_name="recoeval", standalone_mode=False))
        output = capsys.readouterr()
        assert (exit_info.value.code or 0) == code, output.out + output.err
        return subprocess.CompletedProcess(command, code, output.out, output.err)

    return run_cli


@pytest.fixture(params=["first", "last"])
def write_table(request):
    """Return `write_irregular_table`, with the irregular rows inside the sample or after it."""
    from inputs_support import write_irregular_table

    return partial(write_irregular_table, irregular_first=request.param == "first")
