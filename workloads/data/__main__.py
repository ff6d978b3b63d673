"""`python -m workloads.data JOB.json`. Progress and the outcome are lines of JSON on stdout."""

import errno
import importlib
import json
import os
import sys
import threading
import time

from . import reporting


def main() -> None:
    with open(sys.argv[1], encoding="utf-8") as file:
        job = json.load(file)
    os.unlink(sys.argv[1])  # Addresses in it may be signed.
    if parent := job.get("controller_pid"):
        threading.Thread(target=_end_with, args=[parent], daemon=True).start()
    module, _, function = job["action"].partition(".")
    try:
        action = getattr(importlib.import_module(f"{__package__}.{module}"), function)
        reporting.say(result=action(**job["arguments"]))
    except reporting.Corrupt as error:
        reporting.say(error=str(error), corrupt=error.names)
    except reporting.DataError as error:
        reporting.say(error=str(error))
    except ModuleNotFoundError as error:
        reporting.say(error=f"{sys.executable} lacks {error.name}, which this data needs.")
    except OSError as error:
        cause = f"{error.filename or job['arguments'].get('dest', '')}: {error.strerror or error}."
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            cause = f"The disk is full: {cause} {reporting.RESUMES}"
        reporting.say(error=cause)


def _end_with(process: int) -> None:
    """For a job that nobody could pick up again."""
    while os.path.exists(f"/proc/{process}/exe"):
        time.sleep(0.2)
    os._exit(1)


if __name__ == "__main__":
    main()
