"""Calls of the Cloud TPU API, for nodes and queued resources."""

import contextlib
import json
from collections.abc import Iterator
from functools import partial

# Operations carry metadata of a type from `common`, which must be known to parse them.
from google.cloud import common, tpu_v2  # noqa: F401

from accelbench import errors
from accelbench.providers import refusals
from accelbench.providers.base import Listing, Progress, Request, Resource
from accelbench.providers.gcp import connection, failures, ownership
from accelbench.providers.gcp.connection import Json, as_json

_Stockout = errors.Benchmarks.InsufficientCapacityCloudFailure

_COLLECTIONS = {"node": "nodes", "queuedResource": "queuedResources"}
_DEAD = (
    *("FAILED", "SUSPENDING", "SUSPENDED", "DELETING", "PREEMPTED", "TERMINATED"),
    *("STOPPING", "STOPPED", "HIDING", "HIDDEN", "UNKNOWN"),
)

call = partial(connection.call, tpu_v2.TpuClient)
_pages = partial(connection.pages, tpu_v2.TpuClient)


def _read(path: str, endpoint: str | None, **query: str) -> Json:
    """For operations and locations. The client refuses those if they hold a field that is newer
    than itself, as the node in a finished operation does."""
    with failures.translated():
        root = connection.client(tpu_v2.TpuClient, endpoint).transport.host
    return connection.send("GET", f"{root}/v2/{path}", endpoint, params=query)


def _read_all(parent: str, collection: str, endpoint: str | None) -> Iterator[Json]:
    query: dict[str, str] = {}
    while True:
        page = _read(f"{parent}/{collection}", endpoint, **query)
        yield from page.get(collection, ())
        if not (token := page.get("nextPageToken")):
            return
        query["pageToken"] = token


def _parent(resource: Resource) -> str:
    return f"projects/{resource.account}/locations/{resource.location}"


def _path(resource: Resource, kind: str) -> str:
    return f"{_parent(resource)}/{_COLLECTIONS[kind]}/{resource.name}"


def get(resource: Resource, kind: str | None = None) -> Json | None:
    """A queued resource and its node have the same name, so `kind` can ask for either."""
    kind = kind or resource.kind
    method = "get_node" if kind == "node" else "get_queued_resource"
    try:
        return as_json(call(method, resource.endpoint, name=_path(resource, kind)))
    except failures.NotFound:
        return None


def _labelled(found: Json) -> Json:
    """A queued resource has no labels of its own."""
    specs = found.get("tpu", {}).get("nodeSpec")
    return dict(specs[0].get("node", {})) if specs else found


def _state(found: Json) -> str:
    state = found.get("state", "")
    return str(state.get("state", "") if isinstance(state, dict) else state)


def create(request: Request) -> str:
    resource, body = request.resource, json.dumps(request.body)
    if resource.kind == "node":
        method = "create_node"
        arguments = {"node_id": resource.name, "node": tpu_v2.Node.from_json(body)}
    else:
        method = "create_queued_resource"
        arguments = {"queued_resource_id": resource.name, "request_id": resource.request_id}
        arguments["queued_resource"] = tpu_v2.QueuedResource.from_json(body)
    try:
        with refusals.noted(resource):
            reply = call(method, resource.endpoint, parent=_parent(resource), **arguments)
        return str(reply.operation.name)
    except failures.NameTaken:
        # A node's creation has no request id, so this is how a repeat after a lost reply ends.
        if (found := get(resource)) is None:
            raise errors.Resource.Busy(f"The {resource} exists, but cannot be seen yet.") from None
        if ownership.belongs_to(_labelled(found), resource.run_id):
            return ""
        raise
    except failures.NotFound as error:  # The zone does not offer that type.
        raise _Stockout(str(error)) from None


def progress(request: Request, operation_name: str) -> Progress:
    resource, is_done = request.resource, True
    if operation_name:
        operation = _read(operation_name, resource.endpoint)
        if "error" in operation:
            raise failures.of_status(operation["error"])
        is_done = operation.get("done", False)
    found = get(resource)
    if found is None and not is_done:
        return Progress(is_billed=False)
    state = _state(found) if found else "gone"
    if found and state == "FAILED":
        cause = found["state"].get("failedData", {}).get("error", {})
        failure = failures.of_status(cause)
        is_about_us = isinstance(
            failure, errors.Benchmarks.QuotaFailure | errors.Resource.AccessDenied
        )
        raise failure if is_about_us else _Stockout(f"The queued request failed: {failure}")
    if state in (*_DEAD, "gone"):
        raise _Stockout(f"It was {state} before it was ready.")
    is_ready = state in ("READY", "ACTIVE")
    return Progress(is_billed=is_ready, is_ready=is_ready)


def delete(resource: Resource) -> bool:
    """Whatever its state: even a dead one holds quota, and its name."""
    if refusals.was_refused(resource):
        return True
    found = get(resource)
    if found is None:
        return not _is_being_made(resource)
    if not ownership.belongs_to(_labelled(found), resource.run_id):
        return True
    if _state(found) == "DELETING":
        return False
    name = _path(resource, resource.kind)
    try:
        if resource.kind == "node":
            call("delete_node", resource.endpoint, name=name)
        else:
            call("delete_queued_resource", resource.endpoint, name=name, force=True)
    except failures.NotFound:
        pass
    except errors.Resource.CreationError as error:  # Refused in some states, and those pass.
        raise errors.Resource.Busy(str(error)) from None
    return False


def _is_being_made(resource: Resource) -> bool:
    """It cannot always be seen from the moment that its creation was accepted."""
    target = f"/{_COLLECTIONS[resource.kind]}/{resource.name}"
    with contextlib.suppress(failures.NotFound):  # There is no such project.
        return any(
            each.get("metadata", {}).get("target", "").endswith(target) and not each.get("done")
            for each in _read_all(_parent(resource), "operations", resource.endpoint)
        )
    return False


def why_gone(resource: Resource) -> errors.Error | None:
    node = get(resource, "node")
    state = _state(node) if node else "gone"
    if state == "READY" and "UNHEALTHY_MAINTENANCE" not in str(node):
        return None
    # A preempted node does not always say so. We never stop one, so the cloud has done this.
    return errors.Resource.Preempted(f"GCP took away {resource}: it is {state}.")


def host_keys(resource: Resource, worker: int) -> dict[str, str]:
    """Empty until the guest agent has published them."""
    ask = {"name": _path(resource, "node"), "query_path": "hostkeys/", "worker_ids": [str(worker)]}
    try:
        reply = as_json(call("get_guest_attributes", resource.endpoint, **ask))
    except errors.Resource.CreationError:
        return {}
    found = (
        each.get("queryValue", {}).get("items", ()) for each in reply.get("guestAttributes", ())
    )
    return {item["key"]: item["value"] for items in found for item in items}


def zones(project: str, endpoint: str | None) -> list[str]:
    return [each["locationId"] for each in _read_all(f"projects/{project}", "locations", endpoint)]


def find_ours(zone: str, project: str, endpoint: str | None) -> Listing:
    listing, parent = Listing(), f"projects/{project}/locations/{zone}"
    for kind, method in (("queuedResource", "list_queued_resources"), ("node", "list_nodes")):
        collection, queued = _COLLECTIONS[kind], {each.name for each in listing.resources}
        for page in _pages(method, endpoint, parent=parent):
            listing.gaps += [f"{collection} in {place}" for place in page.get("unreachable", ())]
            for item in page.get(collection, ()):
                name = item["name"].rpartition("/")[2]
                # A queued resource takes its node along.
                if (claim := ownership.claim_of(_labelled(item))) and name not in queued:
                    found = Resource("GCP", kind, name, project, zone, *claim, endpoint=endpoint)
                    listing.resources.append(found)
    return listing
