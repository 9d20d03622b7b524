"""The entry point `python -m edge.backend DATA_DIRECTORY`, which the daemon runs."""

import gc
import logging
import os
import signal
import sys
from contextlib import ExitStack, suppress
from pathlib import Path


def main() -> None:
    """Serve until standard input closes, at a lower CPU and memory priority than the daemon."""
    os.nice(10)
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("500")
    # The daemon receives these signals too, and then closes this process's standard input.
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, signal.SIG_IGN)
    sys.setswitchinterval(0.001)  # An export or an import then delays other requests less.
    logging.basicConfig(format="%(message)s")

    from edge import privileges

    privileges.switch_to_site_owner(data_directory := Path(sys.argv[1]))
    with ExitStack() as exit_stack:
        try:
            from edge.backend.server import run_server
        except ModuleNotFoundError as error:  # Exiting would make the daemon restart this process forever.
            logging.error("the console needs %s: install handgate's `console` extra", error.name)
        else:
            exit_stack.enter_context(run_server(data_directory))
        gc.freeze()  # Otherwise each full collection scans the start-up objects, and delays a request.
        sys.stdin.buffer.read()
    os._exit(0)


main()
