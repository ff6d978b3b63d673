"""What a Python needs to compile extensions as it runs, as `torch.compile` does."""

from collections.abc import Sequence

from accelbench.packages import os_packages
from accelbench.remote.vm import Vm

_ASK = "import sysconfig as s; print(s.get_python_version(), s.get_path('include'))"


def ensure(vm: Vm, python: Sequence[str]) -> None:
    version, folder = vm.RemoteCommand([*python, "-I", "-c", _ASK])[0].strip().split(" ", 1)
    has_headers = vm.TryRemoteCommand(["test", "-e", f"{folder}/Python.h"])
    has_compiler = vm.TryRemoteCommand("command -v gcc && command -v g++")
    if has_headers and has_compiler:
        return
    is_apt = os_packages.manager(vm) == "apt-get"
    names = [] if has_compiler else ["gcc", "g++" if is_apt else "gcc-c++"]
    if not has_headers:
        names.append(f"python{version}-{'dev' if is_apt else 'devel'}")
    vm.InstallPackages(" ".join(names))
