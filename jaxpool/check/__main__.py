"""Starts the check."""

import os
import signal
import sys
import time

from jaxpool.check.command import main

if __name__ == "__main__":
    # JAX would otherwise take most of a GPU's memory at once, and leave PyTorch none.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    # SIGTERM is handled like Ctrl-C, so that the check ends with the report so far.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    status = main(sys.argv[1:], startup_seconds=time.process_time())
    # The process leaves at once. If time ran out, a case may still be running in its thread, and an
    # ordinary exit would wait for it or crash.
    sys.stderr.flush()
    os._exit(status)
