"""The requests for a TPU node or queued resource, and for its disks."""

from accelbench.providers.base import Request, Slot
from accelbench.providers.gcp import ownership, timer
from accelbench.providers.gcp.body_parts import (
    Json,
    Parts,
    name_of,
    present,
    wait_seconds,
)
from accelbench.providers.gcp.shape import Shape


def request(parts: Parts, slot: Slot) -> Request:
    shape, name, options = parts.shapes[slot.name], name_of(parts.order, slot), parts.options
    parent = f"projects/{parts.project}/locations/{parts.zone}"
    is_queued = shape.api == "queued"
    node = _node(parts, slot, shape)
    protection = None
    if timer.is_allowed_by(options):
        target = f"queuedResources/{name}?force=true" if is_queued else f"nodes/{name}"
        root = f"{(options.api_endpoint or 'https://tpu.googleapis.com').rstrip('/')}/v2/{parent}"
        urls = f"{root}/{target}", f"{root}/nodes/{ownership.run_tag(parts.order)}-absent"
        node["metadata"]["startup-script"] = timer.script(*urls, parts.order.seconds, parts.expires)
        protection = "A timer on the node"
    resource = parts.resource(
        "queuedResource" if is_queued else "node", name, parts.zone, parts.expires
    )
    if not is_queued:
        if shape.model == "SPOT" or options.reservation:
            node["schedulingConfig"] = {"spot" if shape.model == "SPOT" else "reserved": True}
        return Request(resource, "tpu", "nodes.create", node, slot.name, 0, protection)
    wait = wait_seconds(parts.order, shape)
    body: Json = {
        "tpu": {"nodeSpec": [{"parent": parent, "nodeId": name, "node": node}]},
        "queueingPolicy": {"validUntilDuration": f"{wait}s"},
    }
    if shape.model == "SPOT":
        body["spot"] = {}
    elif options.reservation:
        body["guaranteed"] = {}
        body["reservationName"] = parts.path(
            f"locations/{parts.zone}/reservations", options.reservation
        )
    return Request(resource, "tpu", "queuedResources.create", body, slot.name, wait, protection)


def disk_requests(parts: Parts, slot: Slot) -> list[Request]:
    """A node attaches only disks that exist, and does not delete them."""
    requests = []
    for each in parts.shapes[slot.name].datasets:
        body = {
            "name": _disk_name(slot, each.name),
            "type": f"zones/{parts.zone}/diskTypes/{each.spec.disk_type}",
            "sourceSnapshot": parts.path("global/snapshots", each.snapshot),
            "labels": parts.labels,
            "accessMode": "READ_ONLY_MANY" if each.spec.disk_type == "hyperdisk-ml" else None,
        }
        resource = parts.support("disk", str(body["name"]), parts.zone, parts.expires)
        requests.append(Request(resource, "compute", "disks.insert", present(body)))
    return requests


def _node(parts: Parts, slot: Slot, shape: Shape) -> Json:
    assert shape.tpu is not None
    assert slot.spec.tpu is not None
    spec, generation, account = (
        slot.spec.tpu,
        shape.tpu.generation,
        parts.options.service_account,
    )
    config = {"type": generation.config_type, "topology": shape.tpu.topology}
    network = {
        "enableExternalIps": slot.spec.vm_spec.assign_external_ip,
        "network": parts.network(slot),
        "subnetwork": parts.subnet(slot),
    }
    disks = [
        {
            "sourceDisk": parts.path(f"zones/{parts.zone}/disks", _disk_name(slot, each.name)),
            "mode": "READ_WRITE" if shape.tpu.is_single_host else "READ_ONLY",
        }
        for each in shape.datasets
    ]
    scopes = parts.scopes((timer.SCOPE,))
    return present(
        {
            "acceleratorType": None if shape.tpu.topology else shape.tpu.accelerator_type,
            "acceleratorConfig": config if shape.tpu.topology else None,
            "runtimeVersion": spec.tpu_tf_version or generation.runtime,
            "description": spec.tpu_description,
            "dataDisks": disks or None,
            "cidrBlock": spec.tpu_cidr_range,
            "labels": parts.labels,
            "tags": parts.tags(slot),
            "metadata": parts.metadata(slot),
            "networkConfig": present(network),
            "serviceAccount": present({"email": account, "scope": scopes}),
        }
    )


def _disk_name(slot: Slot, dataset: str) -> str:
    return f"{slot.name.lower()}-{dataset}"
