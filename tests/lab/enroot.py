"""The stand-in for Enroot as a cluster's administrator would install it, and an image for it."""

import subprocess

from tests.lab import apt
from tests.lab.image import IMAGE

_SETTINGS = "ENROOT_RUNTIME_PATH /tmp/runtime\nENROOT_DATA_PATH /tmp/containers\n"


def install(host):
    apt.put(host, "/usr/bin/enroot", apt.stand_in("enroot"))
    apt.put(host, "/etc/enroot/enroot.conf.d/site.conf", _SETTINGS)


def write_image(path, environment=None):
    """The hosts' own Debian, with the packages of a Python `environment`."""
    extra = path.with_name(f"{path.name}.files")
    for folder in ("etc", "workspace"):
        (extra / folder).mkdir(parents=True)
    (extra / "in-the-image").touch()
    (extra / "etc/environment").write_text("PATH=/usr/bin\nPYTHONPATH=/site-packages\n")
    (extra / "etc/rc").write_text('cd "/workspace" && unset OLDPWD || exit 1\nexec entry "$@"\n')
    leave_out = [f"--exclude=./{each}" for each in ("var/cache", "usr/share", "dev")]
    with path.open("wb", buffering=0) as file:
        file.write(b"hsqs")
        tar = ["tar", "-c", "--hard-dereference", *leave_out, "-C", IMAGE, ".", "-C", extra, "."]
        if environment:
            tar += ["-C", environment / "lib/python3.11", "site-packages"]
        subprocess.run(tar, stdout=file, check=True)
