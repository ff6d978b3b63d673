"""What a provider's machines allow. Other code asks this, and never for the provider's name."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class Abilities:
    """The defaults describe a host of the user's own that is reached over SSH."""

    may_use_root: bool = True
    """Otherwise we use no sudo there, and change no system setting."""
    is_controller: bool = False
    """It is the machine that `pkb` runs on. Several such machines are one host."""
    is_shared: bool = False
    """Other runs may be at work on the same host, so a fixed port may be taken."""
    assigns_gpus: bool = False
    """A scheduler gives the run the GPUs of --gpu_count and --gpu_type. The rest are others'."""
    selects_nodes: bool = False
    """Its scheduler also takes a --machine_type and a --zone, and an --image to start there."""
    shares_folders: bool = False
    """The machines of a run may see the same home and data folders."""
    container_engine: Literal["docker", "enroot", "pod"] | None = "docker"
    """Without root it cannot be installed, and has to be there already. See also `is_pod`."""
    launcher: Literal["mpiexec", "srun"] = "mpiexec"
    """What starts MPI ranks. With `srun`, each machine has an `allocation`."""
    has_sshd: bool = True
    """Otherwise the machines cannot log in to each other, and `mpiexec` uses a shell of ours."""
    has_nccl_tests: bool = False
    """Its default image for machines with GPUs comes with them."""
    bucket_scheme: str | None = None
    """Of the buckets in its own cloud, such as `s3`."""

    # These follow from the class that the provider derives from.
    keeps_leftovers: bool = True
    """It outlasts runs, so it is searched for what a killed one has left."""
    is_allocated: bool = False
    """The run is given the machine and has to give it back, so it is journalled."""
    is_rented: bool = False
    """It is made for the run from a machine type and an image, billed, and then deleted."""

    @property
    def is_pod(self) -> bool:
        """The machine is itself a container, made for the run from its `vm_spec.image`."""
        return self.container_engine == "pod"
