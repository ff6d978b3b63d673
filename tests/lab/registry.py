"""Debian's build of the Distribution registry, on a throw-away host and behind a password."""

import shutil

import bcrypt

from tests.lab import apt
from tests.lab.image import REGISTRY
from tests.lab.waiting import wait_until

ADDRESS = "localhost:5000"
_CONFIG = """\
version: 0.1
storage: {filesystem: {rootdirectory: /srv/registry}}
http: {addr: "127.0.0.1:5000"}
auth: {htpasswd: {realm: lab, path: /etc/registry/users}}
"""


def start(host, user, password):
    hashed = bcrypt.hashpw(password.encode(), bcrypt.gensalt(4)).decode()
    apt.put(host, "/etc/registry/users", f"{user}:{hashed}\n")
    apt.put(host, "/etc/registry/config.yml", _CONFIG)
    shutil.copy(REGISTRY / "usr/bin/docker-registry", host.path("/usr/bin"))
    host.run("setsid docker-registry serve /etc/registry/config.yml &>/var/log/registry.log &")
    wait_until(lambda: "listening on" in host.run("cat /var/log/registry.log"), 60)
