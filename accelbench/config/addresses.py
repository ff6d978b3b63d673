"""Buckets, tables and web addresses, as flags spell them."""

import re


def check_webhook(address: str) -> None:
    if address and not re.fullmatch(r"https?://[^\s/]\S*", address.strip()):
        raise ValueError("must be an address that starts with https:// or http://.")


def parse_bucket(location: str) -> tuple[str, str]:
    """The bucket's name, and a prefix that is empty or ends in a slash."""
    found = re.fullmatch(r"(?:gs://)?([a-z0-9][-a-z0-9_.]{1,220}[a-z0-9])(/.*)?", location)
    if not found:
        raise ValueError(f"expected gs://BUCKET or gs://BUCKET/PREFIX, got '{location}'.")
    return found[1], f"{(found[2] or '').strip('/')}/".lstrip("/")


def parse_table(name: str) -> tuple[str | None, str, str]:
    """The project, if it is named, the data set and the table."""
    found = re.fullmatch(r"(?:([a-z][-a-z0-9.:]*)[:.])?(\w+)\.([-\w]+)", name)
    if not found:
        raise ValueError(f"expected DATASET.TABLE or PROJECT:DATASET.TABLE, got '{name}'.")
    return found[1], found[2], found[3]


def without_secrets(address: str) -> str:
    """A web address without its password and its query, which may be a signature."""
    return re.sub(r"(?<=://)[^/?]*@|\?.*", "", address)
