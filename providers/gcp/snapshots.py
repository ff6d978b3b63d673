"""Snapshots of staged data: the one thing that is kept on purpose. They carry no expiry."""

from datetime import datetime

from google.cloud.compute_v1 import InstancesClient, Snapshot, SnapshotsClient

from accelbench import errors
from accelbench.providers.base import KeptDisk
from accelbench.providers.gcp import failures, ownership
from accelbench.providers.gcp.connection import as_json, call, pages, read
from accelbench.providers.gcp.request_context import region_of

_DATASET = "accelbench-dataset"


def find(project: str, endpoint: str | None) -> list[KeptDisk]:
    listing = pages(SnapshotsClient, "list", endpoint, project=project)
    return [
        KeptDisk(
            name=item["name"],
            dataset=item["labels"][_DATASET],
            size=int(item.get("storageBytes", 0)),
            regions=item.get("storageLocations", []),
            created=datetime.fromisoformat(item["creationTimestamp"]).date().isoformat(),
            status=item["status"],
        )
        for page in listing
        for item in page.get("items", ())
        if _DATASET in item.get("labels", {})
    ]


def advance(
    project: str,
    endpoint: str | None,
    name: str,
    dataset: str,
    zone: str,
    instance: str,
    owner: str,
) -> bool:
    """Takes the next step towards a snapshot of the instance's first data disk."""
    try:
        status = read(SnapshotsClient, endpoint, project=project, snapshot=name)["status"]
    except failures.NotFound:
        disks = read(InstancesClient, endpoint, project=project, zone=zone, instance=instance)[
            "disks"
        ]
        [source] = (disk["source"] for disk in disks if disk.get("deviceName") == "data-0-0")
        snapshot = Snapshot(
            name=name,
            source_disk=source,
            storage_locations=[region_of(zone)],
            labels={_DATASET: dataset, "owner": ownership.legal(owner)},
        )
        # The id follows from the name, so asking again before it shows makes no second one.
        request = {"snapshot_resource": snapshot, "request_id": ownership.request_id(name)}
        operation = call(SnapshotsClient, "insert_unary", endpoint, project=project, **request)
        if (outcome := as_json(operation)).get("error"):
            raise failures.of_operation(outcome) from None
        return False
    if status in ("FAILED", "DELETING"):
        raise errors.Resource.CreationError(f"The snapshot {name} is {status}.")
    return bool(status == "READY")


def delete(project: str, endpoint: str | None, name: str) -> bool:
    """Takes the next step. True once it is gone."""
    where = {"project": project, "snapshot": name}
    try:
        found = read(SnapshotsClient, endpoint, **where)
        if _DATASET not in found.get("labels", {}):
            raise errors.Config.InvalidValue(f"The snapshot {name} is not accelbench's.")
        if found["status"] != "DELETING":
            call(SnapshotsClient, "delete_unary", endpoint, **where)
    except failures.NotFound:
        return True
    return False
