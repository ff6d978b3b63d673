"""What `torch.compile` needs, on a throw-away host whose apt offers made-up packages."""

import pytest

from accelbench.packages import python_compiler
from tests.lab import apt
from tests.machines import open_vm

pytestmark = pytest.mark.slow


def test_what_is_lacking_is_installed_once(tmp_path, host):
    with open_vm(tmp_path, host.static_vm()) as vm:
        ask = ["python3", "-c", "import sysconfig; print(sysconfig.get_python_version())"]
        version = vm.RemoteCommand(ask)[0].strip()
        header = f"/usr/include/python{version}/Python.h"
        apt.offer(host, f"python{version}-dev", {header: ""}, "99")
        for name in ("gcc", "g++"):
            apt.offer(host, name, {f"/usr/bin/{name}": "#!/bin/sh\n"}, "99:1")
        found = f"test -e {header} && command -v gcc && command -v g++"
        assert not vm.TryRemoteCommand(found)
        python_compiler.ensure(vm, ["python3"])
        assert vm.TryRemoteCommand(found)
        host.path("/usr/bin/apt-get").unlink()
        python_compiler.ensure(vm, ["python3"])
