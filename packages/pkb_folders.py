"""The two folders that modules written for PKB expect on every machine."""

from accelbench.packages import os_packages
from accelbench.remote.vm import Vm

TEMP_DIR = "/tmp/pkb"
INSTALL_DIR = "/opt/pkb"


def Install(vm: Vm) -> None:
    """Goes as far as it may. Most modules use neither, and must not fail for want of sudo."""
    script = f"mkdir -p {TEMP_DIR}"
    if vm.install_packages and os_packages.may_change(vm):
        make = " ".join(vm.as_root(["install", "-d", "-o", '"$(id -u)"', INSTALL_DIR]))
        script += f"; test -d {INSTALL_DIR} || {make}"
    vm.RemoteCommand(script, ignore_failure=True)
