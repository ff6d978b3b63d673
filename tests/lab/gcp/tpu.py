"""The Cloud TPU API. Each public method is named for the API method that it serves."""

import copy
import itertools
import math

from tests.lab.gcp import guests
from tests.lab.gcp.replies import ApiError, not_found
from tests.lab.hosts import CONTROLLER_ADDRESS

_DELETABLE_WITHOUT_FORCE = ("ACCEPTED", "WAITING_FOR_RESOURCES", "FAILED", "SUSPENDED")
# With a field that the API has and its Python client lacks.
_MADE = {
    "response": {"@type": "type.googleapis.com/google.cloud.tpu.v2.Node", "bootDiskConfig": {}}
}


def _workers(node):
    if config := node.get("acceleratorConfig"):
        chips, by_chips = (
            math.prod(map(int, config["topology"].split("x"))),
            config["type"] in ("V5LITE_POD", "V6E"),
        )
        return 1 if by_chips and chips <= 8 else max(chips // 4, 1)
    generation, _, size = node["acceleratorType"].partition("-")
    if generation in ("v5litepod", "v6e"):
        return 1 if int(size) <= 8 else int(size) // 4
    return int(size) // 8


class Tpu:
    def __init__(self, server):
        self._server = server
        self._operations = {}
        self._by_request_id = {}
        self._numbers = itertools.count(1)
        self.nodes, self.queued = {}, {}
        self.is_stuck_provisioning = False
        self.hides_unfinished_nodes = False
        self.metadata_type = "type.googleapis.com/google.cloud.common.OperationMetadata"

    def _begin(self, zone, target, work):
        parent = f"projects/lab/locations/{zone}"
        metadata = {"@type": self.metadata_type, "target": f"{parent}/{target}", "apiVersion": "v2"}
        operation = {"name": f"{parent}/operations/{next(self._numbers)}", "metadata": metadata}
        self._operations[operation["name"]] = operation
        self._server.later(lambda: operation.update(work() or {}, done=True))
        return operation

    def operations_get(self, request, zone, number):
        return self._operations[f"projects/lab/locations/{zone}/operations/{number}"]

    def operations_list(self, request, zone):
        here = [each for name, each in self._operations.items() if f"/{zone}/" in name]
        return request.page(here, "operations")

    def list(self, request):
        return request.page([{"locationId": zone} for zone in self._server.ZONES], "locations")

    def acceleratorTypes_get(self, request, zone, name):
        self._server.require_offer(zone, name)
        return {"type": name}

    # Nodes

    def nodes_create(self, request, zone):
        name = request.query["nodeId"]
        self._require_quota(zone, request.body)
        node = self._add(self.nodes, "nodes", zone, name, request.body)
        node["state"] = "CREATING"

        def work():
            if failure := self._server.failure_for(zone, name):
                del self.nodes[zone, name]
                return {"error": failure}
            self._boot(zone, name, node)
            return _MADE

        return self._begin(zone, f"nodes/{name}", work)

    def _require_quota(self, zone, node):
        generation, _, chips = node.get("acceleratorType", "").partition("-")
        name = "TPUV5sLitepodServingPerProjectPerZoneForTPUAPI"
        limit = self._server.compute.quotas.get(name, math.inf)
        if generation == "v5litepod" and limit < int(chips) <= 8:
            message = f"Quota limit '{name}' has been exceeded. Limit: {limit} in zone {zone}."
            raise ApiError(429, message)

    def finish_creation_of(self, zone, name):
        """Leaves only the operation, as of a node that has been deleted since."""
        self._begin(zone, f"nodes/{name}", lambda: _MADE)

    def _boot(self, zone, name, node):
        has_external = node["networkConfig"].get("enableExternalIps", False)
        hosts = self._server.start_hosts(
            (zone, name), _workers(node), node, node["metadata"], has_external
        )
        for number, disk in enumerate(self._data_disks(zone, node), start=1):
            disk["users"] = [name]
            for host in hosts:
                content = self._server.compute.content_of(disk)
                guests.attach(host, f"persistent-disk-{number}", content)
        for host in hosts:
            if not self._server.compute.admits(node["tags"], CONTROLLER_ADDRESS):
                host.cut_link()
        node["networkEndpoints"] = [
            {
                "ipAddress": host.address,
                "accessConfig": {"externalIp": host.external_address} if has_external else {},
            }
            for host in hosts
        ]
        node["state"] = "READY"

    def _data_disks(self, zone, node):
        if any(d["mode"] != "READ_ONLY" for d in node.get("dataDisks", ())) and _workers(node) > 1:
            raise ValueError("the workers of a slice can share a disk only to read it")
        names = (each["sourceDisk"].rpartition("/")[2] for each in node.get("dataDisks", ()))
        return [self._server.compute.disks[zone, name] for name in names]

    def nodes_get(self, request, zone, name):
        node = self._find(self.nodes, zone, name)
        if self.hides_unfinished_nodes and node["state"] == "CREATING":
            raise not_found(name)
        return node

    def nodes_getGuestAttributes(self, request, zone, name):
        hosts = self._server.hosts.get((zone, name))
        if not hosts:
            raise not_found(name)
        workers = map(int, request.body.get("workerIds", range(len(hosts))))
        keys = (self._server.read_host_keys(hosts[n]) for n in workers)
        return {"guestAttributes": [{"queryValue": each} for each in keys]}

    def nodes_delete(self, request, zone, name):
        node = self._find(self.nodes, zone, name)
        if node["state"] == "CREATING" or "queuedResource" in node:
            raise ApiError(400, f"The node cannot be deleted now: it is {node['state']}.")
        node["state"] = "DELETING"
        return self._begin(zone, f"nodes/{name}", lambda: self._remove(zone, name))

    def _remove(self, zone, name):
        self._server.stop_hosts((zone, name))
        for disk in self._data_disks(zone, self.nodes.pop((zone, name), {"dataDisks": []})):
            disk.pop("users", None)

    def nodes_list(self, request, zone):
        return self._list(request, self.nodes, zone, "nodes")

    def preempt(self, zone, name, state="PREEMPTED"):
        """A node stays, and keeps its quota. A queued resource stays without its node."""
        if (zone, name) in self.queued:
            self.queued[zone, name]["state"] = {"state": "SUSPENDED", "stateInitiator": "SERVICE"}
            self.nodes.pop((zone, name))
        else:
            self.nodes[zone, name]["state"] = state
        self._server.stop_hosts((zone, name))

    # Queued resources

    def queuedResources_create(self, request, zone):
        if repeated := self._by_request_id.get(request.query.get("requestId")):
            return repeated
        name = request.query["queuedResourceId"]
        queued = self._add(self.queued, "queuedResources", zone, name, request.body)
        queued["state"] = {"state": "WAITING_FOR_RESOURCES"}
        self._server.later(lambda: self._grant(zone, queued))
        operation = self._by_request_id[request.query["requestId"]] = self._begin(
            zone, f"queuedResources/{name}", dict
        )
        return operation

    def _grant(self, zone, queued):
        [spec], server = queued["tpu"]["nodeSpec"], self._server
        server.wait_until(
            lambda: not server.is_queue_held or queued["state"]["state"] == "DELETING"
        )
        with server.lock:
            if queued["state"]["state"] == "DELETING":
                return
            queued["state"] = {"state": "PROVISIONING"}
        server.wait_until(lambda: not self.is_stuck_provisioning)
        if failure := server.failure_for(zone, spec["nodeId"]):
            queued["state"] = {"state": "FAILED", "failedData": {"error": failure}}
            return
        name = f"projects/lab/locations/{zone}/nodes/{spec['nodeId']}"
        node = copy.deepcopy(spec["node"]) | {"name": name, "queuedResource": queued["name"]}
        self._boot(zone, spec["nodeId"], node)
        self.nodes[zone, spec["nodeId"]] = node
        queued["state"] = {"state": "ACTIVE"}

    def queuedResources_get(self, request, zone, name):
        return self._find(self.queued, zone, name)

    def queuedResources_delete(self, request, zone, name):
        queued = self._find(self.queued, zone, name)
        state, is_forced = queued["state"]["state"], request.query.get("force") == "true"
        if state == "PROVISIONING" or not (is_forced or state in _DELETABLE_WITHOUT_FORCE):
            raise ApiError(400, f"DeleteQueuedResource is not supported when state is {state}")
        queued["state"] = {"state": "DELETING"}

        def work():
            self._remove(zone, queued["tpu"]["nodeSpec"][0]["nodeId"])
            self.queued.pop((zone, name), None)

        return self._begin(zone, f"queuedResources/{name}", work)

    def queuedResources_list(self, request, zone):
        return self._list(request, self.queued, zone, "queuedResources")

    # Shared

    def _add(self, store, collection, zone, name, body):
        if (zone, name) in store:
            raise ApiError(409, f"Resource '{name}' already exists")
        self._server.note_creation(collection, zone, name, body)
        store[zone, name] = body | {"name": f"projects/lab/locations/{zone}/{collection}/{name}"}
        return store[zone, name]

    def _list(self, request, store, zone, collection):
        if zone in self._server.compute.unreachable_zones:
            return {"unreachable": [zone]}
        return request.page([item for (at, _), item in store.items() if at == zone], collection)

    @staticmethod
    def _find(store, zone, name):
        if (zone, name) not in store:
            raise not_found(name)
        return store[zone, name]
