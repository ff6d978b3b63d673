import contextlib
import os
import signal
from pathlib import Path

import pytest
from hypothesis import settings

from accelbench.config import secrets
from accelbench.config.invocation import SECRET_VARIABLES
from accelbench.runner import journal
from tests import forked
from tests.driver import ROOT
from tests.lab import caches, hosts, require, require_programs
from tests.lab.image import MPIS
from tests.lab.slurm import Cluster
from tests.lab.sshd import Sshd
from tests.lab.webhook import Webhook

os.environ.update(
    NO_GCE_CHECK="true",
    AWS_EC2_METADATA_DISABLED="true",
    JAX_PLATFORMS="cpu",
    ORT_DISABLE_TELEMETRY="1",
)
for _name in [name for name in os.environ if name.startswith("AWS_") and "METADATA" not in name]:
    del os.environ[_name]
# Downloaded packages are shared with the user's own uv. All else that a test writes is its own.
_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
os.environ.setdefault("UV_CACHE_DIR", f"{_cache}/uv")

# Under nohup, or as a background job, these would stay ignored in every command that a test starts.
for _number in (signal.SIGINT, signal.SIGHUP):
    if signal.getsignal(_number) is signal.SIG_IGN:
        signal.signal(_number, signal.default_int_handler)

_CLUSTER_VARIABLES = ("KUBECONFIG", "KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT")

pytest.register_assert_rewrite("tests.providers.campaign")
settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


def pytest_collection_finish(session):
    forked.preload(clouds=any("lab" in item.fixturenames for item in session.items))


@pytest.fixture(scope="session")
def worker_cache(tmp_path_factory):
    return caches.for_this_machine(tmp_path_factory)


@pytest.fixture(autouse=True)
def _own_home(tmp_path_factory, monkeypatch, worker_cache):
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("XDG_STATE_HOME", str(home / "state"))
    monkeypatch.delenv("XDG_DATA_HOME", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(worker_cache))
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setattr(journal, "_place", None)  # A command that ran in this process sets it.
    monkeypatch.setattr(secrets, "_replacements", {})
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    for name in (*SECRET_VARIABLES, *_CLUSTER_VARIABLES):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def pkb(tmp_path):
    driver = forked.WarmPkb(tmp_path)
    yield driver
    driver.stop_all()


@pytest.fixture
def punctual():
    """The test, and what it starts, gets a core at once, however busy the other tests keep them.

    Only for servers and clients that mostly wait. It takes root, and without that changes nothing.
    """
    with contextlib.suppress(PermissionError):
        os.sched_setscheduler(0, os.SCHED_RR, os.sched_param(1))
    yield
    os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))


@pytest.fixture(scope="module")
def _probed_vm(tmp_path_factory):
    from tests.machines import open_vm

    with open_vm(tmp_path_factory.mktemp("vm")) as vm:
        assert vm.system  # Once, for all of its copies.
        yield vm


@pytest.fixture
def replay(_probed_vm, tmp_path, monkeypatch):
    from tests.lab.replay import Replay

    return Replay(_probed_vm, tmp_path, monkeypatch)


@pytest.fixture
def corpus():
    """Other people's logs and tool outputs, which are not ours to keep in the project."""
    folder = os.environ.get("ACCELBENCH_CORPUS", "")
    require(os.path.isdir(folder), "needs the corpus of outside files, at ACCELBENCH_CORPUS")
    return Path(folder)


@pytest.fixture
def sshd(tmp_path_factory):
    require_programs("sshd", "ssh-keygen")
    with Sshd(tmp_path_factory.mktemp("sshd")) as server:
        yield server


@pytest.fixture
def webhook(request):
    if "lab" in request.fixturenames:  # It must listen in the network that the test is in.
        request.getfixturevalue("lab")
    with Webhook() as server:
        yield server


@pytest.fixture(scope="session")
def _lab(tmp_path_factory):
    reason = hosts.why_not_available()
    require(reason is None, reason)
    with hosts.Lab(tmp_path_factory.mktemp("lab")) as lab:
        yield lab


@pytest.fixture
def lab(_lab):
    """The test runs inside the lab's network, which has no way out."""
    with _lab.entered():
        yield _lab
    _lab.remove_hosts()


@pytest.fixture
def host(lab):
    return lab.start_hosts(1)[0]


@pytest.fixture
def cluster(lab, tmp_path_factory):
    return Cluster(lab, tmp_path_factory.mktemp("cluster"), {"/opt/mpi": MPIS})


@pytest.fixture
def gcp(lab, monkeypatch):
    from tests.lab.gcp.server import Gcp

    for name in ("GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_CLOUD_PROJECT"):
        monkeypatch.delenv(name, raising=False)
    with Gcp(lab) as server:
        yield server


@pytest.fixture
def aws(lab, monkeypatch):
    from tests.lab.aws.server import Aws

    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "testing")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "testing")
    with Aws(lab) as server:
        yield server


@pytest.fixture(scope="session")
def _control_plane(_lab, tmp_path_factory):
    from tests.lab.kubernetes.control_plane import ControlPlane

    with ControlPlane(_lab, tmp_path_factory.mktemp("control-plane")) as control_plane:
        yield control_plane


@pytest.fixture
def kubernetes(_control_plane, lab, tmp_path_factory):
    """A cluster with no nodes yet."""
    from tests.lab.kubernetes.cluster import Kubernetes

    with Kubernetes(_control_plane, tmp_path_factory.mktemp("kubernetes")) as cluster:
        yield cluster
