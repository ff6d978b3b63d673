"""`python -m workloads.training REQUEST_AS_JSON`. A missed target is in the log, not the status."""

import json
import sys

from .request import Request
from .session import train
from .watcher import Diverged

if __name__ == "__main__":
    try:
        train(Request(**json.loads(sys.argv[1])))
    except Diverged as reason:
        print(reason, file=sys.stderr)
        sys.exit(Diverged.STATUS)
