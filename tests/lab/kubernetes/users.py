"""A user whose only rights are the Role that we ship."""

import base64
import subprocess

import yaml

from tests.driver import ROOT
from tests.lab.kubernetes.api import Api, ApiError
from tests.lab.kubernetes.control_plane import write_kubeconfig
from tests.lab.waiting import wait_until

_RBAC = "rbac.authorization.k8s.io"
_HOME = "default"
"""Users' accounts are kept out of the tests' namespaces, where they would look like leftovers."""
_PLUG_IN = """#!/bin/sh
echo >>{folder}/plug-in-calls
expiry=$(date --utc --date='{seconds} seconds' +%FT%TZ)
printf '{{"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential",
  "status": {{"token": "%s", "expirationTimestamp": "%s"}}}}' "$(cat {folder}/token)" "$expiry"
"""


def shipped_rules(name):
    return yaml.safe_load((ROOT / f"configs/kubernetes/{name}.yaml").read_text())["rules"]


class User:
    def __init__(self, cluster, folder):
        self._cluster, self._folder = cluster, folder
        self._name = cluster.namespace
        self._home = cluster.admin.within(_HOME)
        self._home.create({"kind": "ServiceAccount", "metadata": {"name": self._name}})
        self._subject = {"kind": "ServiceAccount", "name": self._name, "namespace": _HOME}
        self._generation = 0
        self._issue_token()
        self.kubeconfig = folder / "kubeconfig"
        self.credentials = {"token": self.token}
        self.connect_to(cluster.admin.server)

    def close(self):
        self._home.close()

    def connect_to(self, server):
        self._server = server
        authority, namespace = self._cluster.admin.authority, self._cluster.namespace
        write_kubeconfig(self.kubeconfig, server, authority, self.credentials, namespace)

    def grant(self, rules, kind="Role"):
        """A ClusterRole's rules hold in the whole cluster. Returns once they are in force."""
        metadata = {"generateName": f"{self._name}-"}
        role = self._cluster.create({"kind": kind, "metadata": metadata, "rules": rules})
        reference = {"apiGroup": _RBAC, "kind": kind, "name": role["metadata"]["name"]}
        binding = {"roleRef": reference, "subjects": [self._subject]}
        self._cluster.create({"kind": f"{kind}Binding", "metadata": metadata} | binding)
        wait_until(lambda: self._may(rules[0]))

    def revoke(self, resource, *verbs):
        """Takes verbs on a resource, such as `pods/exec`, out of the user's roles."""
        admin, lost = self._cluster.admin, []
        for role in admin.list("roles"):
            rules = [r | {"resources": [one]} for r in role["rules"] for one in r["resources"]]
            for rule in (rule for rule in rules if rule["resources"] == [resource]):
                lost.append(rule | {"verbs": verbs})
                rule["verbs"] = [verb for verb in rule["verbs"] if verb not in verbs]
            rules = [rule for rule in rules if rule["verbs"]]
            admin.patch("roles", role["metadata"]["name"], {"rules": rules})
        wait_until(lambda: not self._may(lost[0]))

    def use_plug_in(self, seconds=3600):
        """The kubeconfig gets its tokens from a program, which says they last for `seconds`."""
        plug_in = self._folder / "plug-in"
        plug_in.write_text(_PLUG_IN.format(folder=self._folder, seconds=seconds))
        plug_in.chmod(0o755)
        version = {"apiVersion": "client.authentication.k8s.io/v1", "interactiveMode": "Never"}
        self.credentials = {"exec": version | {"command": str(plug_in)}}
        self.connect_to(self._server)

    def use_certificate(self):
        """The kubeconfig holds a client certificate and its key, as kubeadm's does."""
        plane = self._cluster.control_plane
        request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-noenc", "-keyout", "key"]
        request += ["-subj", f"/CN=system:serviceaccount:{_HOME}:{self._name}"]
        request += ["-CA", plane.certificate, "-CAkey", plane.key, "-out", "certificate"]
        subprocess.run(request, cwd=self._folder, capture_output=True, check=True)
        self.credentials = {
            f"client-{name}-data": base64.b64encode((self._folder / name).read_bytes()).decode()
            for name in ("certificate", "key")
        }
        self.connect_to(self._server)

    @property
    def plug_in_calls(self):
        calls = self._folder / "plug-in-calls"
        return len(calls.read_text()) if calls.exists() else 0

    def expire_token(self):
        """Returns once the server refuses the old token. The plug-in has a new one.

        That can take ten seconds, for which the server remembers a good token.
        """
        admin = self._cluster.admin
        old, anchor = Api(admin.server, admin.authority, self.token), self._anchor
        self._issue_token()
        self._home.delete("secrets", anchor)

        def is_refused():
            try:
                return not old.request("GET", "/api")
            except ApiError as error:
                return error.status == 401

        wait_until(is_refused)
        old.close()

    def _issue_token(self):
        """No token may last under ten minutes, but one ends with the object it is bound to."""
        self._generation += 1
        self._anchor = f"{self._name}-{self._generation}"
        self._home.create({"kind": "Secret", "metadata": {"name": self._anchor}})
        bound = {"apiVersion": "v1", "kind": "Secret", "name": self._anchor}
        request = {"spec": {"boundObjectRef": bound, "expirationSeconds": 86400}}
        reply = self._home.post("serviceaccounts", f"{self._name}/token", request)
        self.token = reply["status"]["token"]
        (self._folder / "token.new").write_text(self.token)
        (self._folder / "token.new").rename(self._folder / "token")

    def _may(self, rule):
        resource, _, subresource = rule["resources"][0].partition("/")
        attributes = {"group": rule["apiGroups"][0], "verb": rule["verbs"][0]}
        attributes |= {"resource": resource, "subresource": subresource}
        attributes |= {"namespace": self._cluster.namespace}
        user = f"system:serviceaccount:{_HOME}:{self._name}"
        review = {"spec": {"user": user, "resourceAttributes": attributes}}
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        return self._home.request("POST", path, json=review).json()["status"]["allowed"]
