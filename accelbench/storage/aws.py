"""Clients for S3 and EC2. They are boto3's, which is an extra and is imported on first use."""

import logging
import os
import threading
from functools import cache
from typing import Any

from accelbench import errors

# At DEBUG they log every request with its signature.
for _library in ("boto3", "botocore", "urllib3"):
    logging.getLogger(_library).setLevel(logging.ERROR)

_lock = threading.RLock()  # A session is not safe for threads, though its clients are.


def session() -> Any:
    """With the credentials, region and endpoints of the user's environment and profile."""
    with _lock:
        return _session(os.getpid())  # A forked worker must not share sockets.


@cache
def _session(process: int) -> Any:
    try:
        import boto3
        from botocore.exceptions import BotoCoreError
    except ImportError:
        raise errors.Setup.InvalidSetupError(
            "AWS needs boto3. Install accelbench with its extra: pip install 'accelbench[aws]'."
        ) from None
    try:
        return boto3.Session()
    except BotoCoreError as error:
        raise errors.Setup.InvalidSetupError(f"Cannot read your AWS settings: {error}") from None


def client(
    service: str, region: str | None = None, endpoint: str | None = None, **config: Any
) -> Any:
    """A new one, which takes tens of milliseconds. `config` is that of botocore's `Config`."""
    with _lock:
        current = session()
        from botocore.config import Config
        from botocore.exceptions import BotoCoreError

        try:
            return current.client(service, region, endpoint_url=endpoint, config=Config(**config))
        except (BotoCoreError, ValueError) as error:
            raise errors.Setup.InvalidSetupError(
                f"Cannot read your AWS settings: {error}"
            ) from None
