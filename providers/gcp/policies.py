"""The organisation policies that close a run's way in, and the way round each."""

import re
from typing import NamedTuple


class Policy(NamedTuple):
    subject: str
    constraint: str
    effect: str
    remedy: str

    @property
    def names(self) -> tuple[str, str]:
        """Its older and its managed form. An organisation may set either."""
        return f"compute.{self.constraint}", f"compute.managed.{self.constraint}"


OS_LOGIN = Policy(
    "OS Login",
    "requireOsLogin",
    "the run's own SSH key would be ignored",
    "Have the project exempted from that policy.",
)
GUEST_ATTRIBUTES = Policy(
    "host keys",
    "disableGuestAttributesAccess",
    "the machines cannot publish their host keys",
    "Give --nogcp_guest_attributes, which pins host keys on first use.",
)
EXTERNAL_ADDRESSES = Policy(
    "addresses",
    "vmExternalIpAccess",
    "the machines may have no external address",
    "Give --noassign_external_ip, with --gcp_use_iap unless this machine is in their network.",
)


def remedy_for(message: str) -> str | None:
    """If Google's message blames one of these."""
    blamed = set(re.findall(r"constraints/(compute(?:\.\w+)+)", message))
    known = (OS_LOGIN, GUEST_ATTRIBUTES, EXTERNAL_ADDRESSES)
    return " ".join(each.remedy for each in known if blamed & {*each.names}) or None
