"""Starts the check."""

import os
import signal
import sys
import time

from jaxpool.check.command import main

if __name__ == "__main__":
    # JAX would otherwise take most of a GPU's memory at once, and leave PyTorch none.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    # Being told to stop is no crash: like Ctrl-C, it ends with the report so far.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    status = main(sys.argv[1:], startup_seconds=time.process_time())
    # An ordinary exit would wait for a row that time ran out on, or crash under it.
    sys.stderr.flush()
    os._exit(status)
