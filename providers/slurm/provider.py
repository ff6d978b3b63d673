"""One job holds all the nodes of a run, and each node is one of its machines."""

import math
import re
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from accelbench import errors
from accelbench.config.abilities import Abilities
from accelbench.config.options import build
from accelbench.config.specs import RunSpec
from accelbench.findings import Finding
from accelbench.providers.base import (
    Allocator,
    Listing,
    Machine,
    Order,
    Progress,
    Request,
    Resource,
    Slot,
)
from accelbench.providers.slurm import queue
from accelbench.providers.slurm.login import Login, NodeRoute, Refused, batch_script
from accelbench.providers.slurm.options import SLURM, Options
from accelbench.remote.transport import Timeouts, Transport
from accelbench.remote.vm import Accelerators, SlurmAllocation

_Invalid = errors.Config.InvalidValue
_OLDEST = (22, 5)
"""Before it, steps of one job cannot share GPUs."""
_ASKS_FOR_GPUS = re.compile(r"--gpus|--gres=(.*,)?gpu")
_NOT_NOW = re.compile("not available now|Required node not available|nodes are busy")
_MEMORY_OPTIONS = {"mem", "mem-per-cpu", "mem-per-gpu"}
_LONGEST_PAUSE = 10
"""Between looks at a pending job. Administrators frown on a busy squeue."""


class _Allocation(NamedTuple):
    job: queue.Job
    addresses: dict[str, str]
    """By node, in Slurm's order."""
    user: str


class SlurmProvider(Allocator):
    abilities = Abilities(
        may_use_root=False,
        is_shared=True,
        assigns_gpus=True,
        shares_folders=True,
        container_engine="enroot",
        launcher="srun",
    )
    account_flags = ("slurm_login",)

    def __init__(self) -> None:
        self._running: dict[str, _Allocation] = {}
        self._pending: dict[str, tuple[float, Progress]] = {}

    def validate(self, run: RunSpec) -> None:
        if run.tpu_groups:
            raise _Invalid("--cloud=Slurm cannot make a TPU. Use --cloud=GCP.")
        kinds = {(m.cloud, m.vm_spec.gpu_type, m.vm_spec.gpu_count) for m in run.machines}
        turns = {group.provision_order for group in run.vm_groups.values() if group.machines}
        if len(kinds) > 1 or len(turns) > 1:
            raise _Invalid(
                "One Slurm job holds all the machines of a run, so all must be Slurm's, with the "
                "same GPUs and provision_order."
            )
        words = build(Options, run.flags).options
        if (word := next(filter(_ASKS_FOR_GPUS.match, words), None)) and not _gpu_count(run):
            raise _Invalid(f"{word} would hold GPUs that the run does not use. Give --gpu_count.")

    def check(self, runs: Sequence[RunSpec]) -> None:
        ours = (run for run in runs if run.machines and run.machines[0].cloud == SLURM)
        for run in {repr((Login.of(r.flags), _asked(r))): r for r in ours}.values():
            login = Login.of(run.flags)
            _version(login)
            _rehearse(login, run)

    def diagnose(self, run: RunSpec) -> Iterator[Finding]:
        login, subject = Login.of(run.flags), "Slurm"
        try:
            yield Finding(subject, True, f"version {_version(login)} on {login}")
            subject = "job"
            _rehearse(login, run)
            yield Finding(subject, True, f"Slurm would accept {' '.join(_words(_asked(run)))}")
        except errors.Error as error:
            yield Finding(subject, False, str(error))

    def requests(self, order: Order) -> list[Request]:
        first, *others = (slot.name for slot in order.slots)
        account, endpoint = Login.of(order.run.flags).keep()
        wait = math.ceil(build(Options, order.run.flags).wait_minutes * 60)
        minutes = math.ceil(order.seconds / 60)
        life = wait + (minutes + 1) * 60
        expires, request_id = int(time.time()) + life, str(uuid.uuid4())
        resource = Resource(
            *(SLURM, "job", first, account, SLURM, order.run_id, expires),
            request_id=request_id,
            endpoint=endpoint,
        )
        body: dict[str, Any] = {
            "job-name": first,
            "comment": queue.mark(order.run_id, expires),
            "time": minutes,
            "deadline": f"now+{life}",  # So that a job whose controller has died leaves the queue.
            **_asked(order.run),
        }
        if order.avoided_nodes:
            body["exclude"] = ",".join(filter(None, [body.get("exclude"), *order.avoided_nodes]))
        return [Request(resource, "slurm", "sbatch", body, first, wait, SLURM, tuple(others))]

    def create(self, request: Request) -> str:
        login = _login(request.resource)
        if not _jobs(request.resource):  # Or else only the answer to an earlier try was lost.
            _submit(login, request.body)
        return str(time.time())

    def progress(self, request: Request, token: str) -> Progress:
        resource, waited = request.resource, time.time() - float(token)
        next_look, progress = self._pending.get(resource.request_id, (0, Progress(False)))
        if waited < min(next_look, request.wait_seconds):
            return progress
        job = _the_job(resource)
        if job.state == "RUNNING":
            self._running[resource.run_id] = _allocation(_login(resource), job)
            return Progress(is_billed=True, is_ready=True)
        if job.has_ended and job.state != "DEADLINE":
            raise _why_ended(resource, job)
        progress = Progress(is_billed=job.state == "CONFIGURING", reason=job.why_waiting(waited))
        if job.has_ended or (job.state == "PENDING" and waited > request.wait_seconds):
            raise errors.Benchmarks.InsufficientCapacityCloudFailure(
                f"The job did not start within {request.wait_seconds / 60:g} minutes "
                f"(--slurm_wait_minutes). {progress.reason}"
            )
        self._pending[resource.request_id] = waited + min(waited / 5, _LONGEST_PAUSE), progress
        return progress

    def describe(self, order: Order, slot: Slot) -> list[Machine]:
        job, addresses, user = self._running[order.run_id]
        if len(addresses) < len(order.slots):
            raise errors.Resource.CreationError(f"Job {job.id} was given only {job.nodes}.")
        node, address = list(addresses.items())[order.slots.index(slot)]
        spec, gpus = slot.spec.vm_spec, None
        if count := _gpu_count(order.run):
            gpus = Accelerators("gpu", spec.gpu_type or "gpu", count)
        labels = {
            "slurm_job_id": job.id,
            "slurm_partition": job.partition,
            "slurm_nodes": job.nodes,
        }
        labels["slurm_exclusive"] = str(build(Options, order.run.flags).exclusive)
        allocation = SlurmAllocation(job.id, node)
        return [
            Machine(
                slot.name,
                address,
                address,
                user,
                accelerators=gpus,
                labels=labels,
                allocation=allocation,
                node=node,
            )
        ]

    def transport(self, order: Order, machine: Machine) -> Transport:
        assert machine.allocation is not None
        route = NodeRoute(Login.of(order.run.flags), machine.allocation)
        return Transport(route, f"runs/{order.run_id}-{machine.name}", Timeouts.of(order.run.ssh))

    def why_gone(self, resource: Resource) -> errors.Error | None:
        jobs = _jobs(resource)
        if not jobs:
            return _forgotten(resource)
        job = jobs[-1]
        held = self._running.get(resource.run_id)
        nodes = held.job.nodes if held else job.nodes  # An ending job lists only some of them.
        if down := nodes and _silent_nodes(_login(resource), nodes):
            return errors.VirtualMachine.MachineLostError(
                f"Node {', '.join(down)} of Slurm job {job.id} does not respond."
            )
        return _why_ended(resource, job) if job.has_ended else None

    def delete(self, resource: Resource) -> bool:
        if live := [job.id for job in _jobs(resource) if not job.has_ended]:
            _login(resource).run("scancel", "--quiet", *live)
        else:
            _login(resource).remove_files(resource.run_id)
        return not live

    def accounts(self, flags: Mapping[str, Any]) -> list[tuple[str, str | None]]:
        return [Login.of(flags).keep()]

    def find_ours(self, account: str, endpoint: str | None) -> Listing:
        jobs = queue.parse(Login.restore(account, endpoint).run(*queue.SQUEUE))
        return Listing(
            [
                Resource(
                    SLURM, "job", j.name, account, SLURM, j.run_id, j.expires, endpoint=endpoint
                )
                for j in jobs
                if not j.has_ended
            ]
        )


def _gpu_count(run: RunSpec) -> int:
    spec = run.machines[0].vm_spec
    return int(bool(spec.gpu_type)) if spec.gpu_count is None else spec.gpu_count


def _asked(run: RunSpec) -> dict[str, Any]:
    """sbatch's options, but for those that change with every attempt. True is a bare switch."""
    options, count = build(Options, run.flags), _gpu_count(run)
    gres = ":".join(filter(None, ("gpu", run.machines[0].vm_spec.gpu_type, str(count))))
    given = {k[2:]: v or True for k, _, v in (word.partition("=") for word in options.options)}
    if "gpus-per-node" in given:  # It says the same as --gres.
        count = 0
    if count and "gpu" not in (others := str(given.get("gres", "gpu"))):
        given["gres"] = f"{gres},{others}"
    asked = {
        "nodes": len(run.machines),
        "partition": options.partition,
        "account": options.account,
        "gres": gres if count else None,
        "exclusive": options.exclusive,
        "mem": "0" if options.exclusive and not given.keys() & _MEMORY_OPTIONS else None,
        "no-requeue": True,
        "chdir": "/",
        "output": "/dev/null",
    }
    return {name: value for name, value in asked.items() if value} | given


def _words(body: Mapping[str, Any]) -> list[str]:
    return [f"--{name}" if value is True else f"--{name}={value}" for name, value in body.items()]


def _submit(login: Login, body: Mapping[str, Any]) -> None:
    try:
        login.run("sbatch", *_words(body), f"--wrap={batch_script()}")
    except Refused as refusal:
        without = f" The job leaves out {body['exclude']}." if "exclude" in body else ""
        raise errors.Resource.CreationError(f"{refusal}{without}") from None


def _rehearse(login: Login, run: RunSpec) -> None:
    limit = {"time": math.ceil(run.lifecycle.timeout_minutes or 1)}
    try:
        login.run("sbatch", "--test-only", *_words(limit | _asked(run)), "--wrap=true")
    except Refused as refusal:
        if _NOT_NOW.search(str(refusal)):
            return  # A real job waits for them.
        if not (table := _sinfo(login, "--format=%R: %D nodes, GPUs %G, time limit %l")):
            raise _Invalid(str(refusal)) from None
        partitions = "".join(f"\n  {line}" for line in table.replace("(null)", "none").splitlines())
        raise _Invalid(f"{refusal} The partitions are:{partitions}") from None


def _version(login: Login) -> str:
    version = login.run("sbatch", "--version").split()[-1]
    numbers = version.split(".")[:2]
    if all(map(str.isdecimal, numbers)) and tuple(map(int, numbers)) < _OLDEST:
        raise errors.Setup.InvalidSetupError(f"{login} has Slurm {version}. 22.05 is the oldest.")
    return version


def _login(resource: Resource) -> Login:
    return Login.restore(resource.account, resource.endpoint)


def _jobs(resource: Resource) -> list[queue.Job]:
    listing = _login(resource).run(*queue.SQUEUE, f"--name={resource.name}")
    return [job for job in queue.parse(listing) if job.run_id == resource.run_id]


def _the_job(resource: Resource) -> queue.Job:
    if not (jobs := _jobs(resource)):
        raise _forgotten(resource)
    return min(jobs, key=lambda job: (job.has_ended, job.state != "RUNNING"))


def _why_ended(resource: Resource, job: queue.Job) -> errors.Error:
    """Until its epilog is over, only the time of the preemption tells of one."""
    options = ("--all", "--noheader", "--states=all", f"--jobs={job.id}", "--Format=PreemptTime")
    try:
        was_preempted = _login(resource).run("squeue", *options)[:1].isdigit()
    except Refused:  # Slurm has just forgotten the job.
        was_preempted = False
    return (replace(job, state="PREEMPTED") if was_preempted else job).why_ended()


def _forgotten(resource: Resource) -> errors.Error:
    return errors.Resource.CreationError(f"Slurm has no job {resource.name} any more.")


def _allocation(login: Login, job: queue.Job) -> _Allocation:
    nodes = login.run("scontrol", "show", "hostnames", job.nodes).split()
    found = _about_nodes(login, job.nodes, "%o")
    addresses = {node: found.get(node, node) for node in nodes}
    return _Allocation(job, addresses, login.run("id", "-un").strip())


def _silent_nodes(login: Login, nodes: str) -> list[str]:
    states = _about_nodes(login, nodes, "%T").items()
    return [node for node, state in states if state.startswith("down") or state.endswith("*")]


def _about_nodes(login: Login, nodes: str, field: str) -> dict[str, str]:
    table = _sinfo(login, "--all", "--Node", f"--nodes={nodes}", f"--format=%N {field}")
    rows = (line.partition(" ") for line in table.splitlines())
    return {node: value.strip() for node, _, value in rows}


def _sinfo(login: Login, *options: str) -> str:
    """Empty where the site keeps its nodes from users, with PrivateData=nodes."""
    try:
        return login.run("sinfo", "--noheader", *options)
    except Refused:
        return ""
