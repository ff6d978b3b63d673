"""Joins the MPI ranks into a PyTorch process group."""

import contextlib
import fcntl
import os
import socket
import struct
from collections import Counter

import torch
from mpi4py import MPI
from torch import distributed

_SIOCGIFADDR = 0x8915


def join(address: str | None, kind: str) -> torch.device:
    """`address` is rank 0's, if there are several machines. Returns this rank's device."""
    world, here = MPI.COMM_WORLD, socket.gethostname()
    cores = os.sched_getaffinity(0)
    places = world.allgather((here, cores, torch.cuda.device_count() if kind == "cuda" else 0))
    rivals = sum(host == here and bool(theirs & cores) for host, theirs, _ in places)
    torch.set_num_threads(max(len(cores) // rivals, 1))

    device, backend = torch.device("cpu"), "gloo"
    if kind == "cuda":
        if not torch.cuda.is_available():
            raise SystemExit(f"PyTorch finds no GPU on {here}. See --pnetcdf_mnist_cpu_only.")
        hosts = [host for host, _, _ in places]
        device = torch.device("cuda", hosts[: world.rank].count(here) % torch.cuda.device_count())
        torch.cuda.set_device(device)
        # NCCL does not let two ranks share a GPU.
        if all(Counter(hosts)[host] <= gpus for host, _, gpus in places):
            backend = "nccl"

    # Gloo would go by the host's name, which on Debian means a loopback address.
    if interface := _interface_towards(address) if address else "lo":
        os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
    distributed.init_process_group(
        backend, store=_store(address), rank=world.rank, world_size=world.size
    )
    return device


def _store(address: str | None) -> distributed.Store:
    """On a port of the system's choosing, so that runs can share a machine."""
    world, host = MPI.COMM_WORLD, address or "127.0.0.1"
    if world.rank:
        return distributed.TCPStore(host, world.bcast(None))
    listener = socket.create_server(("" if address else host, 0))
    port = world.bcast(listener.getsockname()[1])
    return distributed.TCPStore(host, port, is_master=True, master_listen_fd=listener.detach())


def _interface_towards(address: str) -> str | None:
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.connect((address, 9))  # It sends nothing, and only chooses a route.
        own = socket.inet_aton(probe.getsockname()[0])
        for _, name in socket.if_nameindex():
            with contextlib.suppress(OSError):  # It has no address.
                request = struct.pack("256s", name.encode())
                if fcntl.ioctl(probe, _SIOCGIFADDR, request)[20:24] == own:
                    return name
    return None
