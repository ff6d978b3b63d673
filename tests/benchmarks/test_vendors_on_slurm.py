"""Submissions that are batch scripts.

Slurm, MUNGE, PMIx, SSHFS, Docker, git and the compiler are real. Enroot, Pyxis, systemd, the GPUs
and the script are stand-ins.
"""

import gzip
import shutil
import subprocess

import pytest
import yaml

from accelbench.benchmarks.vendors import description
from accelbench.packages import enroot, pyxis
from tests.benchmarks.test_vendors import NVIDIA, OWN, commit, lend_git, seconds_of
from tests.driver import ROOT, Pkb
from tests.lab import apt, gpu_machine, require, require_programs
from tests.lab.image import DEBS
from tests.lab.waiting import wait_until

STAND_INS = ROOT / "tests/lab/stand_ins"
LORA = ["--mlperf_benchmark=llama2_70b_lora", "--mlperf_data_dir=vm:/srv/data"]
CONFIG = "config_GB200_2x4x2xtp1pp1cp2_fp4.sh"
TRAIN = """\
set -eu
getent hosts "$MASTER_ADDR" >/dev/null
echo "rank on $(hostname): seed $(cat "$LOGDIR/index/order"), \
${PMIX_RANK:+PMIx}${PMI_RANK:+PMI-2}, GPUs ${CUDA_VISIBLE_DEVICES:-none}"
test "$SLURM_PROCID" = 0 || exit 0
echo >>/tmp/starts
while test -e /tmp/hold; do sleep 0.1; done
cat "$DATADIR/train.npy"
"""


class TestBeforeProvisioning:
    FLAGS = (*NVIDIA, *LORA, "--mlperf_training_version=v5.1", "--machine_type=a4x-highgpu-4g")

    def test_every_language_model_has_a_row_that_names_its_size(self):
        rows = [row for row in description.read(description.locate("nvidia")) if row.batch_script]
        assert {row.benchmark for row in rows} == {
            *("llama2_70b_lora", "llama31_8b", "llama31_405b", "gpt_oss_20b", "deepseekv3_671b")
        }
        for row in rows:
            assert row.repository.endswith(f"training_results_v{row.round}.git")
            assert row.folder.startswith(f"NVIDIA/benchmarks/{row.benchmark}/")
            assert f"_{row.hosts}x{row.devices}x" in row.config

    def test_another_config_may_take_another_number_of_hosts(self, pkb):
        config = "--mlperf_config=config_GB200_18x4x1xtp1pp1cp8.sh"
        reserved = ["--num_vms=18", "--gce_reservation_id=rack"]
        assert "a4x-highgpu-4g" in pkb(*self.FLAGS, *reserved, config).stdout

    @pytest.mark.parametrize(
        ("flags", "message"),
        [
            ("--num_vms=1", "runs on 2 hosts, not on 1"),
            ("--cloud=Local", "needs Slurm, and --cloud=Local uses no sudo"),
            ("--container_image=image.sqsh", "the absolute path of a .sqsh file"),
        ],
    )
    def test_what_cannot_work_is_refused(self, pkb, flags, message):
        assert message in pkb.refusal(*self.FLAGS, *flags.split())

    def test_a_cluster_needs_a_ready_image(self, pkb):
        flags = [*self.FLAGS[:-1], "--cloud=Slurm", "--num_vms=2", "--gpu_count=4"]
        assert "--cloud=Slurm has no Docker to build the image" in pkb.refusal(*flags)

    @pytest.mark.parametrize(
        ("image", "address"),
        [
            ("nvcr.io/nvidia/pytorch:25.09-py3", "nvcr.io#nvidia/pytorch:25.09-py3"),
            ("docker://nvcr.io#nvidia/pytorch", "nvcr.io#nvidia/pytorch"),
            ("localhost:5000/trainer", "localhost:5000#trainer"),
            ("team/trainer:1.0", "team/trainer:1.0"),
            ("ubuntu:24.04", "ubuntu:24.04"),
        ],
    )
    def test_an_images_name_is_spelt_for_enroot(self, image, address):
        assert enroot.registry_address(image) == f"docker://{address}"


@pytest.fixture
def log(corpus, tmp_path):
    source = min(corpus.glob("training/v5.1/qct-d74h/llama2_70b_lora/result_*"))
    content = source.read_bytes()
    path = tmp_path / "published.txt"
    path.write_bytes(gzip.decompress(content) if source.suffix == ".gz" else content)
    return path


def publish(pkb, hosts, log):
    """Writes own.yaml: the shipped row, but for a repository of ours."""
    table = yaml.safe_load(description.locate("nvidia").read_text())["submissions"]
    [row] = [r for r in table if (r["benchmark"], r["round"]) == ("llama2_70b_lora", "v5.1")]
    system = CONFIG.removeprefix("config_").removesuffix(".sh")
    files = {
        "run.sub": (STAND_INS / "run.sub").read_text(),
        "run_and_time.sh": TRAIN,
        CONFIG: f"export DGXSYSTEM={system} DGXNNODES=2 DGXNGPU=4 WALLTIME=45\n",
        "config_small.sh": "export DGXSYSTEM=small DGXNNODES=2 DGXNGPU=2 WALLTIME=45\n",
        "Dockerfile": 'FROM scratch\nCOPY . /workspace\nCMD ["none"]\n',
    }
    pinned = commit(pkb.folder / "results", {f"{row['folder']}/{k}": v for k, v in files.items()})
    place = {"repository": "file:///srv/results", "commit": pinned}
    pkb.write("own.yaml", {"submissions": [row | place]})
    for host in hosts:
        shutil.copytree(pkb.folder / "results", host.path("/srv/results"))
        apt.put(host, "/etc/gitconfig", "[safe]\ndirectory = *\n")
        for name in ("gov_report/train.npy", "gov_report/validation.npy", "model/weights/0"):
            apt.put(host, f"/srv/data/{name}", log.read_text())


def enroot_source(folder):
    """It builds nothing, and installs the stand-in."""
    makefile = """
all:
install:
\tinstall -D enroot $(exec_prefix)/bin/enroot
\tinstall -D /dev/null $(datarootdir)/enroot/hooks.d/50-slurm-pmi.sh
"""
    files = {"Makefile": makefile, "deps/Makefile": "libbsd:\n", "enroot": apt.stand_in("enroot")}
    return commit(folder, files)


def offer_nvidias_programs(host, folder, commits):
    """At the addresses where the real ones are."""
    apt.put(host, "/usr/local/bin/systemctl", (STAND_INS / "systemctl-for-slurm").read_text())
    for name in ("musl-tools", "jq", "parallel", "squashfs-tools", "zstd", "pigz", "bsdextrautils"):
        apt.offer(host, name)
    cli = {"/usr/bin/nvidia-container-cli": ""}
    apt.offer(host, "nvidia-container-toolkit", cli, "1.21", repository="/srv/container-toolkit")
    # No repository of ours can hold a pinned commit, so git is asked for another.
    swaps = "".join(f"; s/{module.COMMIT}/{ours}/" for module, ours in commits.items())
    lend_git(host, f"""$(printf '%s\\n' "$@" | sed '{swaps}')""")
    for module in commits:
        name = module.__name__.rpartition(".")[2]
        shutil.copytree(folder / name, host.path(f"/srv/git/{name}"))
        with host.path("/etc/gitconfig").open("a") as config:
            config.write(f'[url "file:///srv/git/{name}"]\ninsteadOf = {module.REPOSITORY}\n')
    host.run("""
        mknod -m 666 /dev/fuse c 10 229; ln -s /proc/mounts /etc/mtab
        for number in 0 1 2 3; do mknod -m 666 /dev/nvidia$number c 1 3; done
    """)


def another(pkb, name):
    """A driver whose run has a folder of its own."""
    driver = Pkb(pkb.folder)
    driver.temp_dir = pkb.folder / name
    return driver


def changes(hosts):
    return [host.run("cat /var/log/dpkg.log /tmp/systemctl-calls-0") for host in hosts]


def assert_nothing_is_left(hosts):
    assert not hosts[0].run("squeue --noheader")
    for host in hosts:
        assert not host.run("find /home -name 'submission-*'; grep sshfs /proc/mounts || true")


@pytest.mark.slow
def test_two_hosts_become_a_cluster_once_and_no_job_is_left(pkb, lab, log):
    for name in ("sshfs", "libpmix-dev"):
        require(any(DEBS.glob(f"{name}_*")), f"needs {name} in the lab: run `make lab`")
    hosts = first, second = lab.start_hosts(2)
    makefile = "spank_pyxis.so: plugin.c\n\t$(CC) -shared -fPIC -o $@ $<\n"
    source = {"Makefile": makefile, "plugin.c": (STAND_INS / "spank_pyxis.c").read_text()}
    commits = {
        pyxis: commit(pkb.folder / "pyxis", source),
        enroot: enroot_source(pkb.folder / "enroot"),
    }
    publish(pkb, hosts, log)
    for host in hosts:
        gpu_machine.equip(host, gpus=4, has_driver=True)
        offer_nvidias_programs(host, pkb.folder, commits)
    flags = [*OWN, *LORA, pkb.on_hosts(*(host.static_vm() for host in hosts), name="mlperf")]

    def start_and_hold(driver, *more):
        first.run("rm -f /tmp/starts; touch /tmp/hold")
        process = driver.start(*flags, *more)
        wait_until(lambda: process.poll() is not None or first.path("/tmp/starts").exists(), 280)
        if process.poll() is not None:
            said = process.communicate()[1]
            gpu_machine.skip_if_docker_did_not_start(said)
            pytest.fail(said)
        return process

    # Someone else's set-up, on any host, stops it before either is changed.
    apt.put(second, "/etc/slurm/slurm.conf", "ClusterName=theirs\n")
    said = another(pkb, "refused")(*flags, status=1).stderr
    assert "has /etc/slurm/slurm.conf, of a Slurm or MUNGE that accelbench did not set up" in said
    assert second.run("cat /etc/slurm/*; rm -r /etc/slurm") == "ClusterName=theirs\n"
    assert not first.path("/etc/slurm").exists()

    # The job outlives the controller, and is rejoined.
    process = start_and_hold(pkb, "--run_uri=again", "--mlperf_seed=7")
    process.kill()
    pkb.finish(process, status=-9)
    first.run("rm /tmp/hold")
    pkb("resume", "again")
    [sample] = pkb.samples("time_to_train")
    assert sample["value"] == seconds_of(log)
    assert sample["labels"].items() >= {"comparable": "True", "total_gpus": "8"}.items()
    assert first.run("cat /tmp/starts") == "\n"
    output = (pkb.run_folder / "mlperf0/launch_0/host0/stdout").read_text()
    assert "TimeLimit=00:45:00" in output
    assert "srun: error" not in output
    assert "slurmstepd" not in output
    for host in hosts:
        assert output.count(f"rank on {host.name}: seed 7, PMIx, GPUs 0,1,2,3\n") == 4
    key = first.run("base64 --wrap=0 /etc/munge/munge.key").encode()
    assert not [p for p in pkb.temp_dir.rglob("*") if p.is_file() and key in p.read_bytes()]
    assert_nothing_is_left(hosts)

    # The next run finds everything in place, and stopping it cancels its job.
    before, stopped = changes(hosts), another(pkb, "stopped")
    process = start_and_hold(stopped)
    process.terminate()
    assert "Converting the image" not in process.communicate(timeout=200)[1]
    assert changes(hosts) == before
    assert "JobState=CANCELLED" in first.run("scontrol show job 2")
    assert_nothing_is_left(hosts)

    # A node that was taken out of service comes back, and a script's failure is the run's.
    first.run("scontrol update NodeName=accelbench0001 State=DRAIN Reason=earlier")
    said = another(pkb, "failed")(*flags, "--mlperf_env=NEXP=2", status=1).stderr
    assert "`run.sub` failed with exit status 9.\n  it would make 2 runs" in said
    assert_nothing_is_left(hosts)


def give_pyxis(hosts, folder):
    """As a cluster's administrator would."""
    require_programs("gcc", "dpkg")
    [headers] = DEBS.glob("libslurm-dev_*")
    subprocess.run(["dpkg", "--extract", headers, folder], check=True)
    compiler = ["gcc", "-shared", "-fPIC", f"-I{folder}/usr/include", STAND_INS / "spank_pyxis.c"]
    subprocess.run([*compiler, "-o", folder / "pyxis.so"], check=True)
    for host in hosts:
        shutil.copy(folder / "pyxis.so", host.path("/opt"))
        apt.put(host, "/etc/slurm/plugstack.conf", "required /opt/pyxis.so\n")
        apt.put(host, "/usr/bin/enroot", (STAND_INS / "enroot").read_text())
        apt.put(host, "/etc/enroot/hooks.d/50-slurm-pmi.sh", "")
        settings = "ENROOT_RUNTIME_PATH /tmp/runtime\nENROOT_DATA_PATH /tmp/containers\n"
        apt.put(host, "/etc/enroot/enroot.conf.d/site.conf", settings)


@pytest.mark.slow
def test_in_a_held_allocation_without_root(pkb, cluster, log):
    publish(pkb, cluster.nodes, log)
    for node in cluster.nodes:
        gpu_machine.equip(node, gpus=2, has_driver=True)
        lend_git(node)
        apt.put(node, "/srv/image/workspace/run_and_time.sh", TRAIN)
        node.run("""
            mkdir -p /srv/web/registry.example.com; cd /srv/image
            { printf hsqs; tar -c workspace; } >/srv/web/registry.example.com/lora:1
        """)
    flags = [*OWN, *LORA, *cluster.flags, "--num_vms=2", "--gpu_count=2"]
    flags += ["--mlperf_config=config_small.sh"]
    image = "--container_image=registry.example.com/lora:1"

    said = another(pkb, "no-file")(*flags, "--container_image=/etc/hosts", status=1).stderr
    assert "has no SquashFS image /etc/hosts" in said
    said = another(pkb, "no-pyxis")(*flags, image, status=1).stderr
    assert "this cluster's srun has no --container-image" in said

    give_pyxis(cluster.nodes, pkb.folder / "pyxis")
    cluster.nodes[1].run("mkdir -p /tmp/containers/thesis; chmod -R 777 /tmp/containers")
    said = another(pkb, "in-the-way")(*flags, image, status=1).stderr
    assert "has thesis. Save them" in said
    cluster.nodes[1].run("rmdir /tmp/containers/thesis")

    said = pkb(*flags, image).stderr
    [sample] = pkb.samples("time_to_train")
    assert sample["value"] == seconds_of(log)
    reason = "changed settings: CLEAR_CACHES, VBOOST_VALUE"
    assert sample["labels"]["not_comparable_reason"] == reason
    assert said.count("Importing") == 1
    output = (pkb.run_folder / "mlperf0/launch_0/host0/stdout").read_text()
    for node in cluster.nodes:
        assert output.count(f"rank on {node.name}: seed 1, PMI-2, GPUs 0,1\n") == 2
    assert len(cluster.jobs("all")) == 4  # One allocation for each run, and no other job.
    assert not cluster.jobs()
    assert not list(cluster.home.rglob("submission-*"))
