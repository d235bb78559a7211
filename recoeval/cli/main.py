"""The entry point of the process. Imports are deferred until Ctrl-C is handled."""

import os
import sys


def main() -> None:
    """Run the command in `sys.argv`, and exit with its exit code."""
    try:
        from recoeval.cli.signals import StopSignalHandler

        stop_handler = StopSignalHandler()
        stop_handler.install()
    except KeyboardInterrupt:
        sys.exit(130)

    import gc

    from recoeval.allocator import retain_free_memory

    retain_free_memory()
    # The idle threads of NumPy and SciPy would otherwise spin on the cores that Polars needs.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")
    # Imports create many objects and no garbage, so collections would only slow them down.
    gc.set_threshold(500_000)
    # While libraries load in the background, each return from Polars or a kernel would wait 5 ms for the GIL.
    sys.setswitchinterval(0.0005)

    from recoeval.cli.app import app
    from recoeval.cli.output import configure_standard_output, convert_errors_to_exit_codes

    configure_standard_output()
    try:
        with convert_errors_to_exit_codes(), stop_handler.unwind_on_signal():
            sys.exit(app(prog_name="recoeval", standalone_mode=False))
    finally:
        # Skip the collection at interpreter shutdown.
        gc.freeze()
