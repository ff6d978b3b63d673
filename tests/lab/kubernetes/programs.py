"""etcd and the programs of Kubernetes. `make lab` fetches them, once."""

import shutil

from tests.lab import conda, require
from tests.lab.image import IMAGE

_FOLDER = IMAGE.with_name("kubernetes-1")


def is_built():
    return (_FOLDER / "ready").exists()


def program(name):
    require(is_built(), "needs etcd and Kubernetes: run `make lab`")
    # It would change kernel settings and cgroups for the whole machine.
    assert name != "kubelet"
    return _FOLDER / "bin" / name


def build():
    if is_built():
        return
    shutil.rmtree(_FOLDER, ignore_errors=True)
    conda.create(_FOLDER, "kubernetes-server=1.34", "kubernetes-client=1.34", "etcd")
    (_FOLDER / "ready").touch()
