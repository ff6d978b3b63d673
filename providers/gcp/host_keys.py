"""The host keys that a machine has published in its guest attributes.

On Ubuntu, cloud-init publishes keys that Google's agent then replaces. So they are read only when
sshd offers one that we do not know.
"""

import logging
import math
import time
from collections.abc import Callable, Mapping

from accelbench import errors

_log = logging.getLogger(__name__)
_SECONDS_BETWEEN_READS = 7
"""Google allows ten reads and writes a minute, and beyond that may drop what the agent wrote."""


class PublishedKeys:
    """After `timeout` seconds of a running sshd with none published, it gives up on them."""

    def __init__(
        self, name: str, read: Callable[[], Mapping[str, str]], timeout: float = math.inf
    ) -> None:
        self._name = name
        self._read = read
        self._timeout = timeout
        self._keys: Mapping[str, str] = {}
        self._first_read = self._last_read = -math.inf

    def __call__(self) -> Mapping[str, str] | None:
        """In base64, by type. None leaves the key to be pinned on first use."""
        now = time.monotonic()
        if now < self._last_read + _SECONDS_BETWEEN_READS:
            return self._keys
        self._last_read = now
        try:
            self._keys = self._read()
        except errors.Resource.Busy as error:
            _log.debug("Could not read the host keys of %s: %s", self._name, error)
            return self._keys
        if self._first_read == -math.inf:
            self._first_read = now
        if not self._keys and now >= self._first_read + self._timeout:
            _log.warning("%s publishes no host keys, so they are pinned on first use.", self._name)
            return None
        return self._keys
