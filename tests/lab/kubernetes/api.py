"""A small client of the API server. It shares no code with the product's."""

import json

import requests

_GROUPS = {
    "batch/v1": ("jobs", "cronjobs"),
    "rbac.authorization.k8s.io/v1": (
        *("roles", "rolebindings", "clusterroles", "clusterrolebindings"),
    ),
    "node.k8s.io/v1": ("runtimeclasses",),
    "scheduling.k8s.io/v1": ("priorityclasses",),
    "storage.k8s.io/v1": ("storageclasses",),
    "discovery.k8s.io/v1": ("endpointslices",),
    "admissionregistration.k8s.io/v1": (
        *("validatingadmissionpolicies", "validatingadmissionpolicybindings"),
        *("validatingwebhookconfigurations", "mutatingwebhookconfigurations"),
    ),
}
_GROUP_OF = {kind: f"/apis/{group}" for group, kinds in _GROUPS.items() for kind in kinds}
CLUSTER_WIDE = {
    *("namespaces", "nodes", "persistentvolumes", "clusterroles", "clusterrolebindings"),
    *("runtimeclasses", "priorityclasses", "storageclasses"),
    *_GROUPS["admissionregistration.k8s.io/v1"],
}


class ApiError(Exception):
    def __init__(self, status, text):
        super().__init__(f"{status}: {text}")
        self.status, self.text = status, text


def plural(kind):
    kind = kind.lower()
    return f"{kind[:-1]}ies" if kind.endswith("y") else f"{kind}{'es' if kind[-1] == 's' else 's'}"


class Api:
    """Objects are dicts. A kind is its plural, as in `pods`, and a name may end in `/status`."""

    def __init__(self, server, authority, token, namespace=None):
        self.server, self.authority, self.token = server, authority, token
        self.namespace = namespace
        self._session = requests.Session()
        self._session.trust_env = False
        self._session.verify = str(authority)
        self._session.headers["Authorization"] = f"Bearer {token}"

    def within(self, namespace):
        return Api(self.server, self.authority, self.token, namespace)

    def close(self):
        self._session.close()

    def request(self, method, path, **options):
        reply = self._session.request(method, self.server + path, **{"timeout": 60} | options)
        if not reply.ok:
            raise ApiError(reply.status_code, reply.text)
        return reply

    def path(self, kind, name=""):
        is_scoped = self.namespace and kind not in CLUSTER_WIDE
        scope = f"/namespaces/{self.namespace}" if is_scoped else ""
        return f"{_GROUP_OF.get(kind, '/api/v1')}{scope}/{kind}/{name}".rstrip("/")

    def create(self, body):
        return self.post(plural(body["kind"]), "", body)

    def post(self, kind, name, body):
        return self.request("POST", self.path(kind, name), json=body).json()

    def get(self, kind, name):
        """None if there is no such object."""
        return self._unless_missing("GET", self.path(kind, name))

    def list(self, kind, **query):
        return self.request("GET", self.path(kind), params=query).json()["items"]

    def patch(self, kind, name, changes, style="merge"):
        headers = {"Content-Type": f"application/{style}-patch+json"}
        return self.request("PATCH", self.path(kind, name), json=changes, headers=headers).json()

    def delete(self, kind, name="", **options):
        """Without a name, all of the kind."""
        options = {"propagationPolicy": "Background"} | options
        return self._unless_missing("DELETE", self.path(kind, name), json=options)

    def watch(self, kind, **query):
        """Yields a type and an object, first for each that exists, until the server hangs up."""
        options = {"params": {"watch": "1"} | query, "stream": True, "timeout": None}
        with self.request("GET", self.path(kind), **options) as reply:
            for event in map(json.loads, reply.iter_lines(chunk_size=None)):
                yield event["type"], event["object"]

    def _unless_missing(self, method, path, **options):
        try:
            return self.request(method, path, **options).json()
        except ApiError as error:
            if error.status != 404:
                raise
            return None
