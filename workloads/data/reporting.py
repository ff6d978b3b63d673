"""What a job tells the controller."""

import json
import re
import time

RESUMES = "Make room and try again: what is finished is kept."

_SECONDS_BETWEEN_REPORTS = 0.5


class DataError(Exception):
    """Its message is for the user."""


class Corrupt(DataError):
    def __init__(self, message: str, names: list[str]) -> None:
        super().__init__(message)
        self.names = names


def not_utf8(name: object) -> DataError:
    return DataError(f"{name} is not UTF-8 text. Save it as UTF-8.")


def shown(address: str) -> str:
    """Without a password, or a query that may be a signature. An object's name may hold `?`."""
    return re.sub(r"(?<=://)[^/?]*@|\?.*", "", address) if address.startswith("http") else address


def say(**message: object) -> None:
    print(json.dumps(message), flush=True)


class Progress:
    def __init__(self, task: str, total_bytes: int) -> None:
        self._task = task
        self._total = total_bytes
        self._started = self._reported = time.monotonic()
        self.done = 0

    def add(self, size: int) -> None:
        self.done += size
        if (now := time.monotonic()) > self._reported + _SECONDS_BETWEEN_REPORTS:
            self._reported = now
            done = min(self.done, self._total)
            say(progress=[self._task, done, self._total, now - self._started])
