"""`python -m workloads.serving REQUEST_AS_JSON FOLDER` takes one step.

Notes, and then the result or an error, are lines of JSON on stdout.
"""

import importlib
import json
import sys
from pathlib import Path

from ..data.reporting import DataError, say
from .request import Request


def main(request: str, folder: str) -> None:
    asked = Request(**json.loads(request))
    module = asked.step if asked.step in ("check", "point") else "scenarios"
    try:
        step = importlib.import_module(f"{__package__}.{module}")
        say(result=step.run(asked, Path(folder)))
    except (DataError, OSError) as error:
        say(error=str(error))


if __name__ == "__main__":
    main(*sys.argv[1:])
