"""What `pkb doctor` reports. Providers and benchmarks both make these."""

from typing import NamedTuple

from accelbench import errors


class Finding(NamedTuple):
    subject: str
    is_fine: bool | None
    """None if it could not be told."""
    detail: str
    remedy: str = ""

    @classmethod
    def of_error(cls, subject: str, error: errors.Error) -> "Finding":
        return cls(subject, False, error.cause, error.remedy)
