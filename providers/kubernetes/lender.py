"""Runs in a pod's init container, and copies Python and bash to where the pod's image finds them.

They come with all their libraries and their own loader, so they start whatever that image is.
"""

import glob
import importlib.util
import os
import re
import shutil
import subprocess
import sys
import sysconfig

_PROGRAMS = ("bash", "find", "flock")
_FOR_WHEELS = ("dl", "gcc_s", "m", "pthread", "resolv", "rt", "stdc++", "util", "z")
_CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"
_START = """#!/bin/sh
exec {loader} --library-path "{folder}/lib${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}" \\
    --argv0 "$0" {folder}/libexec/{name} "$@"
"""


def lend(folder: str) -> None:
    for part in ("bin", "lib", "libexec"):
        os.makedirs(f"{folder}/{part}", exist_ok=True)
    unneeded = shutil.ignore_patterns("test", "idlelib", "*tkinter*", "config-*", "site-packages")
    for part, name in (("lib", "stdlib"), ("include", "include")):
        if os.path.isdir(source := sysconfig.get_path(name)):
            copy = f"{folder}/{part}/{os.path.basename(source)}"
            shutil.copytree(source, copy, ignore=unneeded, dirs_exist_ok=True)
    if (pip := importlib.util.find_spec("pip")) and pip.origin:  # It fetches uv, if need be.
        packages = sysconfig.get_path("purelib", "posix_prefix", {"base": folder})
        shutil.copytree(os.path.dirname(pip.origin), f"{packages}/pip", dirs_exist_ok=True)
    if os.path.exists(_CERTIFICATES):
        shutil.copy(_CERTIFICATES, f"{folder}/certificates")

    programs = {name: shutil.which(name) or name for name in _PROGRAMS}
    programs["python3"] = sys.executable
    modules = glob.glob(f"{sysconfig.get_path('stdlib')}/lib-dynload/*.so")
    ldd = ["ldd", *programs.values(), *modules]
    needs = subprocess.run(ldd, capture_output=True, text=True, timeout=600)
    libraries = set(re.findall(r"(/\S+) \(0x", needs.stdout))
    libc, loader = (next(p for p in libraries if name in p) for name in ("/libc.so", "/ld-linux"))
    for name in _FOR_WHEELS:
        libraries.update(glob.glob(f"{os.path.dirname(libc)}/lib{name}.so.?"))
    for path in libraries:
        shutil.copy(path, f"{folder}/lib")
    loader = f"{folder}/lib/{os.path.basename(loader)}"
    for name, path in programs.items():
        shutil.copy(path, f"{folder}/libexec/{name}")
        with open(f"{folder}/bin/{name}", "w") as file:
            file.write(_START.format(loader=loader, folder=folder, name=name))
        os.chmod(file.name, 0o755)


if __name__ == "__main__":
    lend(sys.argv[1])
