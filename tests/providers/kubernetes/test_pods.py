"""Users' own benchmarks in pods: images of every kind, volumes, data and secrets."""

import json
import subprocess

import pytest

from accelbench.results.history import labels as history_labels
from tests.datasets import made
from tests.datasets.conftest import s3  # noqa: F401
from tests.datasets.test_runs import READER, SHARDS, SUM, fetched, sums
from tests.lab import s3 as s3_lab
from tests.lab.image import DEBS, MPIS, WHEELS
from tests.lab.kubernetes.images import image_id
from tests.lab.waiting import wait_until

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("nothing_is_left")]

OFFLINE = f"--workload_wheels={WHEELS}"
FACTS = """
    name: facts
    image: team/bare:1
    launcher: every_host
    setup: echo "$ACCELBENCH_HOST_INDEX" >~/set-up
    command: |
      [[ $(id -u) = 1234 && $USER && $OF_THE_IMAGE = kept && ! $KUBERNETES_SERVICE_HOST ]] || exit
      test "$(stat -f -c %T /dev/shm)" = tmpfs
      touch "$ACCELBENCH_SCRATCH/file" "$(mktemp)"
      python3 -c 'import ssl, sys; assert ssl.create_default_context().get_ca_certs()'
      echo "index: $(cat ~/set-up)"
    metrics:
      index: {pattern: 'index: (\\d+)'}
"""
RANKS = """
    name: ranks
    image: team/mpi:1
    launcher: mpi
    command: |
      python3 -c 'from mpi4py import MPI; import os
      hosts = MPI.COMM_WORLD.gather(os.uname().nodename)
      hosts and print("hosts:", len(set(hosts)))'
    metrics:
      hosts: {pattern: 'hosts: (\\d+)'}
"""
IN_THE_IMAGE = """
    from accelbench import launch, runtimes

    def Prepare(spec):
        runtimes.install(spec, [runtimes.choose(vm) for vm in spec.vms])
        spec.vms[0].RemoteCommand("echo 'deb [trusted=yes] file:/debs ./' >/etc/apt/sources.list")
        spec.vms[0].InstallPackages("bzip2")
        spec.vms[0].RemoteCommand("(sleep 0.1 &>/dev/null &)")  # An orphan.

    def Run(spec):
        [vm] = spec.vms
        program = runtimes.Program(["sh", "-c", 'pwd; echo "${#KEY}"'], {"KEY": "Zq7Secret"})
        note(launch.once([runtimes.choose(vm)], program, name="where").strip())
        note(vm.RemoteCommand("pwd; type -P bzip2; ps -eo stat | grep -c Z || true")[0].strip())
        return [Sample("answer", 42, "units")]
"""


def assert_cluster_never_saw(kubernetes, *secrets):
    """What an audit log keeps: the objects, and the words of each exec."""
    assert kubernetes.kubelet.execs
    seen = json.dumps([[pod.manifest for pod in kubernetes.pods], kubernetes.kubelet.execs])
    assert not [secret for secret in secrets if secret in seen]


def test_a_yaml_benchmark_in_an_image_with_no_root_python_bash_or_writable_folder(pkb, kubernetes):
    kubernetes.add_nodes(2)
    lacks = ["/usr/bin/bash", "/etc/ssl/certs"]
    image = kubernetes.add_image(
        "team/bare:1", user=1234, has_python=False, without=lacks, env={"OF_THE_IMAGE": "kept"}
    )
    container = {"name": "machine", "securityContext": {"readOnlyRootFilesystem": True}}
    patch = pkb.write("patch.yaml", {"spec": {"containers": [container]}})
    flags = [f"--benchmark_modules={pkb.write('facts.yaml', FACTS)}", "--benchmarks=facts"]
    pkb(*kubernetes.flags, *flags, "--num_vms=2", f"--k8s_pod_patch={patch}")
    assert pkb.values("index") == [0, 1]
    labels = pkb.samples("index")[0]["labels"]
    assert labels["container_image"] == image
    assert labels["container_image_id"] == image_id(image).partition("@")[2]

    pkb.temp_dir = pkb.folder / "without tools"
    said = pkb(*kubernetes.flags, *flags, "--k8s_tools_image=", status=1).stderr
    assert "its image has no python3.\nGive --k8s_tools_image" in said


def test_an_images_own_mpi_spans_the_pods(pkb, kubernetes):
    kubernetes.add_nodes(2)
    mpi = "/opt/mpi/mpich"
    env = {"PATH": f"{mpi}/bin:/usr/bin", "PYTHONPATH": mpi, "LD_LIBRARY_PATH": f"{mpi}/lib"}
    kubernetes.add_image("team/mpi:1", shared={"/opt/mpi": MPIS}, env=env, user=1234)
    flags = [f"--benchmark_modules={pkb.write('ranks.yaml', RANKS)}", "--benchmarks=ranks"]
    pkb(*kubernetes.flags, *flags, "--num_vms=2")
    assert pkb.values("hosts") == [2]


def test_a_module_runs_in_the_users_image_stage_by_stage(pkb, kubernetes):
    kubernetes.add_node()
    image = kubernetes.add_image("team/own:1", workdir="/srv", shared={"/debs": DEBS})
    flags = *kubernetes.flags, *pkb.module(IN_THE_IMAGE), f"--container_image={image}"
    pkb(*flags, "--run_uri=r", "--run_stage=provision,prepare")
    pkb("--run_uri=r", "--run_stage=run,cleanup,teardown")
    assert pkb.notes() == ["/srv", "9", "/root", "/usr/bin/bzip2", "0", "Cleanup"]
    assert pkb.samples("answer")[0]["labels"]["container_image"] == image
    assert_cluster_never_saw(kubernetes, "Zq7Secret")


def test_data_comes_from_a_bucket_once_and_from_a_claim(pkb, kubernetes, s3):  # noqa: F811
    kubernetes.add_nodes(2)
    cache = kubernetes.add_claim("cache")
    made.write(kubernetes.add_claim("sets") / "imagenet", SHARDS)
    for name, content in SHARDS.items():
        s3.put(f"tf/{name}", content)
    flags = [*kubernetes.flags, *pkb.module(READER), OFFLINE, "--run_uri=again"]
    flags.append("--k8s_cache_claim=cache")

    pkb(*flags, "--imagenet_data_dir=s3://data/tf", "--num_vms=2")
    assert sorted(fetched(pkb)) == [0, 5]  # The two share what either has fetched.
    assert {each.remote_addr for each in s3.fetches} <= {pod.address for pod in kubernetes.pods}
    said = pkb(*flags, "--imagenet_data_dir=s3://data/tf").stderr
    assert "Building" not in said
    pkb(*flags, "--imagenet_data_dir=vm:/data/imagenet", "--k8s_volume_claims=sets:/data:ro")
    assert (sums(pkb), fetched(pkb)[2:]) == ([SUM] * 4, [0, 0])
    assert pkb.samples("read")[-1]["labels"]["folder"] == "/data/imagenet"
    assert history_labels.identity(pkb.samples("read")[-1]["labels"], "")["k8s_volume_claims"]

    signature = s3.fetches[0].args["X-Amz-Signature"]
    assert_cluster_never_saw(kubernetes, s3_lab.SECRET, signature)
    assert subprocess.run(["grep", "-rqF", signature, cache]).returncode == 1


def test_scratch_space_on_a_volume_is_claimed_for_the_pod(pkb, kubernetes):
    flags = "--k8s_scratch_class=fast", "--k8s_scratch_size=2Ti"
    process = pkb.start(*kubernetes.flags, *pkb.module(), *flags, "--k8s_wait_for_nodes")
    [claim] = wait_until(lambda: kubernetes.admin.list("persistentvolumeclaims"))
    assert claim["spec"]["storageClassName"] == "fast"
    assert claim["spec"]["resources"]["requests"] == {"storage": "2Ti"}
    process.terminate()
    process.communicate()
    wait_until(lambda: not kubernetes.holdings())
