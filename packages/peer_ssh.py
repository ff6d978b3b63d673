"""SSH from one machine of a run to the others.

Each machine makes a key of its own for the run, so the user's key never leaves the controller.
Every line added to ~/.ssh carries the run's mark, and `revoke` takes those out again.
"""

import shlex
from collections.abc import Sequence

from accelbench import errors
from accelbench.remote.vm import Vm

_GRANTED = "(peer ssh)"
_FILES = ("authorized_keys", "config")

# Under a lock, since the machines of a run do this at the same time, perhaps in one shared home.
_EDIT = """
set -e
umask 077
mkdir -p ~/.ssh
exec 9<~/.ssh
flock --wait 60 9 || { echo 'Something keeps ~/.ssh locked.' >&2; exit 1; }
file=~/.ssh/$1
test -e "$file" || test -n "$2" || exit 0
touch "$file"
{ test -z "$2" || printf '%s\\n' "$2"; grep -vF -- "$3" "$file" || true; } >"$file.accelbench"
cat "$file.accelbench" >"$file"
rm "$file.accelbench"
"""


def grant(vm: Vm, peers: Sequence[Vm]) -> None:
    if all(peer.abilities.is_controller for peer in peers):
        return
    if vm.abilities.launcher == "srun" or not all(peer.abilities.has_sshd for peer in peers):
        raise errors.Config.InvalidValue(
            f"AuthenticateVm does not work with --cloud={vm.cloud}. accelbench.remote.ranks does."
        )
    if any(peer.abilities.is_controller for peer in peers):
        raise errors.Config.InvalidValue(
            "AuthenticateVm cannot join this machine to others: --cloud=Local leaves ~/.ssh alone."
        )
    folder = vm.transport.folder
    key = shlex.quote(f"{folder}/peer_key")
    public_key, _ = vm.RemoteCommand(
        f"test -e {key} || ssh-keygen -q -t ed25519 -N '' -C '' -f {key}; cat {key}.pub"
    )
    settings = "".join(
        f"Host {peer.internal_ip} {peer.name}\n"
        f"  HostName {peer.internal_ip}\n  Port {peer.ssh_port or 22}\n  User {peer.user_name}\n"
        f'  IdentityFile "{folder}/peer_key"\n  UserKnownHostsFile "{folder}/peer_known_hosts"\n'
        "  StrictHostKeyChecking accept-new\n"
        for peer in peers
    )
    vm.write_private(f"{folder}/peer_config", settings)
    for peer in peers:
        peer.installed_packages.add(_GRANTED)
        undoing = (_editing(file, "", _mark(vm)) for file in _FILES)
        peer.set_undo(f"the SSH key of {vm.name}", *undoing)
        _edit(peer, "authorized_keys", f"{public_key.strip()} {_mark(vm)}", replacing=_mark(vm))
    _edit(vm, "config", f'Include "{folder}/peer_config"', replacing=_mark(vm))


def revoke(vm: Vm, run_id: str) -> None:
    if _GRANTED in vm.installed_packages:
        for file in _FILES:
            _edit(vm, file, "", replacing=run_id)
        vm.installed_packages.discard(_GRANTED)


def _mark(vm: Vm) -> str:
    """The machine's folder is named for the run and for the machine."""
    return vm.transport.folder.rpartition("/")[2] + "/"


def _edit(vm: Vm, file: str, line: str, *, replacing: str) -> None:
    vm.RemoteCommand(_editing(file, line, replacing))


def _editing(file: str, line: str, replacing: str) -> list[str]:
    return ["bash", "-c", _EDIT, "edit-ssh-file", file, line, replacing]
