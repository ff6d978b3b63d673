"""A real Docker engine and a real registry, on a throw-away host."""

import base64
import json
from types import SimpleNamespace

import pytest

from accelbench import errors, runtimes
from accelbench.config.settings import Software
from accelbench.providers import abilities_of
from accelbench.runtimes import Program, docker
from tests.lab import apt, gpu_machine, registry
from tests.machines import open_vm
from tests.runtimes import contract

USER, PASSWORD = "$oauthtoken", "Nothing-Shows-This-0123"
IMAGE = f"{registry.ADDRESS}/team/python:1"


def auth(password):
    return base64.b64encode(f"{USER}:{password}".encode()).decode()


def log_in(monkeypatch, password):
    config = {"auths": {registry.ADDRESS: {"auth": auth(password)}}}
    monkeypatch.setenv("DOCKER_AUTH_CONFIG", json.dumps(config))


def publish_image(host):
    """Leaves it in the registry alone."""
    gpu_machine.provide_base_image(host)
    apt.put(host, "/usr/bin/systemctl", apt.stand_in("systemctl"))
    apt.offer(host, "nothing")
    host.run("apt-get -qq update; apt-get -qq install --no-install-recommends docker.io")
    gpu_machine.skip_if_docker_did_not_start(host.run("systemctl start docker 2>&1", check=False))
    registry.start(host, USER, PASSWORD)
    host.run(f"""
        echo {PASSWORD} | docker login --username '{USER}' --password-stdin {registry.ADDRESS}
        docker tag {gpu_machine.BASE_IMAGE} {IMAGE}; docker push {IMAGE}
        docker image rm {IMAGE}; rm -r /root/.docker
    """)


def test_a_pull_is_repeated_only_while_the_registry_is_in_trouble(monkeypatch):
    def pull(*answers):
        left = list(answers)

        def answer(command, limit):
            if said := left.pop(0):
                raise errors.VirtualMachine.RemoteCommandError(stderr=said)

        vm = SimpleNamespace(as_root_if_allowed=list, RobustRemoteCommand=answer)
        try:
            docker.Docker(vm, "image")._pull_patiently(None)
        finally:
            assert not left

    monkeypatch.setattr(docker, "_PULL_PAUSES", (0, 0))
    slow = 'Error response from daemon: Get "https://r.example/": net/http: TLS handshake timeout'
    pull(slow, "Error: received unexpected HTTP status: 503", "")
    for answers in ([slow] * 3, ["Error response from daemon: manifest unknown"]):
        with pytest.raises(errors.VirtualMachine.RemoteCommandError):
            pull(*answers)


def test_a_container_that_is_already_going_is_waited_for(tmp_path):
    client = """case $1 in
        ps) test -e "$0.gone" || echo c1 ;;
        rm) touch "$0.gone"; echo removal of container c1 is already in progress >&2; exit 1 ;;
    esac"""
    (tmp_path / "going").write_text(client)
    (tmp_path / "stuck").write_text("test $1 = ps && echo c1 || { echo could not kill; exit 1; }")
    remove = ["sh", "-c", docker._REMOVE.replace("seq 240", "seq 2"), "ours", "sh"]
    with open_vm(tmp_path) as vm:
        vm.RemoteCommand([*remove, tmp_path / "going"])
        with pytest.raises(errors.VirtualMachine.RemoteCommandError, match="could not kill"):
            vm.RemoteCommand([*remove, tmp_path / "stuck"])


@pytest.mark.slow
def test_a_private_image_from_its_pull_to_its_removal(host, pkb, monkeypatch):
    publish_image(host)
    # Each client notes what the process list shows while it runs.
    apt.put(
        host,
        "/usr/local/bin/docker",
        '#!/bin/sh\nps -eww -o args >>/tmp/ps\nexec /usr/bin/docker "$@"\n',
    )
    flags = [*contract.example(pkb), pkb.on_hosts(host.static_vm(), name=contract.EXAMPLE)]
    with open_vm(pkb.folder, host.static_vm()) as vm:
        monkeypatch.delenv("DOCKER_AUTH_CONFIG", raising=False)
        with pytest.raises(errors.CommandError, match=f"run `docker login {registry.ADDRESS}`"):
            runtimes.choose(vm, image=IMAGE).install()
        log_in(monkeypatch, "Another-Password-0123")
        with pytest.raises(errors.CommandError, match="unauthorized"):
            runtimes.choose(vm, image=IMAGE).install()

    log_in(monkeypatch, PASSWORD)
    done = pkb(*flags, f"--container_image={IMAGE}", "--log_level=debug")
    [sample] = pkb.samples("sort_time")
    assert sample["labels"]["container_image"] == IMAGE
    assert sample["labels"]["container_image_id"].startswith("sha256:")
    assert "--config=/dev/shm/" in host.run("cat /tmp/ps")
    contract.check_no_trace([PASSWORD, auth(PASSWORD)], [host], pkb, done)

    with open_vm(pkb.folder, host.static_vm(), Software(container_image=IMAGE)) as vm:
        (runtime := runtimes.choose(vm)).install()
        contract.check_programs(runtime)
        contract.check_container(runtime)
        with pytest.raises(errors.Error, match=f"--container_image: python3 in {IMAGE} lacks"):
            runtime.require(["numpy"])

        as_login = runtimes.choose(vm, as_login=True)
        assert contract.output(as_login, "printenv", "HOME", env={"HOME": "/mine"}) == "/mine\n"

        assert "memlock" not in str(runtime.command(Program(["true"])))
        host.run("mkdir /dev/infiniband; mknod /dev/infiniband/uverbs0 c 1 3")
        rdma = {"--device=/dev/infiniband", "--ulimit=memlock=-1"}
        assert rdma <= {*runtime.command(Program(["true"]))}
        host.run("rm -r /dev/infiniband")

        detached = docker.Docker(vm, IMAGE, options=["--detach", "--network=none"])
        for name in ("one", "two"):
            vm.RemoteCommand(detached.command(Program(["sleep", "300"], name=name)))
        runtime.clean_up("one")
        assert len(host.run("docker ps --quiet").split()) == 1
        runtime.clean_up()
        assert not host.run("docker ps --all --quiet; docker images --quiet accelbench-set-up")

        # As on Local, where nothing that belongs to root could be removed afterwards.
        host.run("chmod 666 /run/docker.sock /tmp/ps")
        vm.abilities = abilities_of("Local")
        assert contract.output(runtime, "sh", "-c", "id -u; echo $USER") == "1000\nbench\n"
        host.run("install -d -o bench /var/tmp/own; mkdir -p /var/tmp/own/of/root")
        runtime.remove_folder("/var/tmp/own")
        assert not host.path("/var/tmp/own").exists()
