"""The end of a process that has succeeded."""

import os
import sys

# The S3 plug-in aborts in its destructors. DFTracer's are run before MPICH's exit handler, whose
# calls it still intercepts, and so frees itself twice.
_CRASH_AT_EXIT = {"tensorflow_io", "pydftracer"}


def skip_exit_handlers_that_crash() -> None:
    if _CRASH_AT_EXIT & sys.modules.keys():
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(0)
