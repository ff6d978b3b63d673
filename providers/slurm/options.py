"""The flags of the Slurm provider."""

from collections.abc import Sequence
from dataclasses import dataclass

from accelbench.config.options import option
from accelbench.config.ssh_address import SshAddress

SLURM = "Slurm"
_OURS = {
    "nodes": "use --num_vms",
    "time": "use --timeout_minutes",
    "partition": "use --slurm_partition",
    "account": "use --slurm_account",
    **dict.fromkeys(("job-name", "comment"), "it is how accelbench finds its jobs again"),
    **dict.fromkeys(("clusters", "cluster"), "name that cluster's login node in --slurm_login"),
    **dict.fromkeys(("array", "wrap", "wait", "test-only"), "the job must only hold its nodes"),
}


def _check_options(words: Sequence[str]) -> None:
    for word in words:
        if not word.startswith("--") or " " in word.partition("=")[0]:
            raise ValueError(f"expected one long option such as --qos=high, got '{word}'.")
        if reason := _OURS.get(name := word[2:].partition("=")[0]):
            raise ValueError(f"--{name} cannot be given here: {reason}.")


@dataclass(frozen=True)
class Options:
    """Flags of Slurm. GPUs are --gpu_count and --gpu_type. The time limit is --timeout_minutes."""

    PREFIX = "slurm_"

    login: str | None = option(
        None,
        "[user@]host[:port] of a login node. Default: this machine.",
        check=SshAddress.parse,
        needs_cloud=SLURM,
    )
    partition: str | None = option(
        None, "One, or several with commas. Default: the cluster's.", needs_cloud=SLURM
    )
    account: str | None = option(
        None, "What the job is charged to. Default: yours.", needs_cloud=SLURM
    )
    exclusive: bool = option(True, "Takes whole nodes, so that no other job disturbs the result.")
    wait_minutes: float = option(
        720, "How long the job may stay pending.", minimum=0.1, maximum=14 * 24 * 60
    )
    options: tuple[str, ...] = option(
        (),
        "One more option for sbatch, such as --qos=high or --constraint=ib.",
        commas=False,
        repeatable=True,
        check=_check_options,
    )
