"""A package: a program that counts words."""


def path(vm):
    return f"{vm.transport.folder}/count"


def Install(vm):
    script = 'printf "#!/bin/sh\\nwc -w\\n" > "$1" && chmod +x "$1"'
    vm.RemoteCommand(["sh", "-c", script, "install", path(vm)])
    vm.labels["counter_version"] = "1.0"
