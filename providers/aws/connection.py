"""Calls to AWS, each in one region and with its errors translated."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

from accelbench import errors
from accelbench.config.spelling import suggest
from accelbench.providers.aws import failures
from accelbench.providers.base import Resource
from accelbench.storage import aws

Json = dict[str, Any]

_READ_ATTEMPTS = 3


@dataclass(frozen=True)
class Region:
    name: str
    endpoint: str | None

    @classmethod
    def home(cls, endpoint: str | None) -> "Region":
        """Any region answers for the whole account, but only within its partition."""
        return cls(aws.session().region_name or "us-east-1", endpoint)

    @classmethod
    def of(cls, resource: Resource) -> "Region":
        require_account(resource.account, resource.endpoint)
        return cls(resource.location, resource.endpoint)

    def read(self, service: str, method: str, **request: Any) -> Json:
        return self._call(service, method, _READ_ATTEMPTS, request)

    def write(self, method: str, **request: Any) -> Json:
        """Sent once, as boto3 would spend its retries on a zone that has no room."""
        return self._call("ec2", method, 1, request)

    def each(
        self, method: str, key: str, filters: dict[str, Any], **request: Any
    ) -> Iterator[Json]:
        """From all pages. Unlike a list of ids, a filter that matches nothing is no error."""
        if filters:
            request["Filters"] = [
                {"Name": name, "Values": [wanted] if isinstance(wanted, str) else list(wanted)}
                for name, wanted in filters.items()
            ]
        while True:
            page = self.read("ec2", method, **request)
            yield from page.get(key, ())
            if not (token := page.get("NextToken")):
                return
            request["NextToken"] = token

    def _call(self, service: str, method: str, attempts: int, request: Json) -> Json:
        aws.session()  # Says so if boto3 is missing.
        with failures.translated():
            client = _client(self, service, attempts, os.getpid())
            reply: Json = getattr(client, method)(**request)
        return reply


@cache
def _client(region: Region, service: str, attempts: int, process: int) -> Any:
    retries = {"mode": "standard", "total_max_attempts": attempts}
    return aws.client(
        service, region.name, region.endpoint, retries=retries, connect_timeout=10, read_timeout=60
    )


@cache
def caller(endpoint: str | None) -> Json:
    """With `Account` and `Arn`."""
    return Region.home(endpoint).read("sts", "get_caller_identity")


def require_account(account: str, endpoint: str | None) -> None:
    """No call names an account. In the wrong one, everything would seem to be gone."""
    if (current := caller(endpoint)["Account"]) != account:
        raise errors.Resource.AccessDenied(
            f"That is in the AWS account {account}, and your credentials are for {current}. "
            "Choose others with AWS_PROFILE."
        )


@cache
def regions(endpoint: str | None) -> list[str]:
    """Those that the account has enabled."""
    found = Region.home(endpoint).each("describe_regions", "Regions", {})
    return [region["RegionName"] for region in found]


def require_region(name: str, endpoint: str | None) -> None:
    """A call to one that does not exist would look like an outage, and be repeated."""
    if name not in regions(endpoint):
        raise errors.Config.InvalidValue(
            f"{name} is not a region that your account has enabled."
            f"{suggest(name, regions(endpoint))}"
        )
