"""What every runtime does with a program, and what every container does besides."""

import re

from accelbench.runtimes import Mount, Program
from tests.driver import ROOT

EXAMPLE = "sort_speed"

AWKWARD = {"PLAIN": "a 'b' \"c\" $HOME `d` #e ", "LINES": "one\ntwo\n", "EMPTY": ""}


def output(runtime, *argv, **fields):
    return runtime.vm.RemoteCommand(runtime.command(Program(argv, **fields)))[0]


def check_programs(runtime):
    vm = runtime.vm
    folder = f'{vm.transport.folder}/a b:c,"d"'
    vm.RemoteCommand(["mkdir", folder])
    show = 'printf "%s|" "$PWD" "$PLAIN" "$LINES" "${EMPTY-unset}" "$ACCELBENCH_RUN" "$@"'
    command = runtime.command(Program(["sh", "-c", show, "sh", "$x y"], AWKWARD, cwd=folder))
    said = vm.RemoteCommand([*command, "appended"])[0].split("|")
    assert said == [folder, *AWKWARD.values(), vm.transport.folder, "$x y", "appended", ""]
    assert not [word for word in command if "`d`" in word or "one\n" in word]

    failing = runtime.command(Program(["python3", "-c", "exit(7)"]))
    assert vm.RemoteCommandWithReturnCode(failing, ignore_failure=True)[2] == 7
    found = runtime.python("-c", "import accelbench_workloads.training as it; print(it.__name__)")
    assert vm.RemoteCommand(runtime.command(found))[0] == "accelbench_workloads.training\n"


def check_container(runtime):
    vm, data, out = runtime.vm, '/var/tmp/in a:b,"c"', "/var/tmp/out"
    make = 'mkdir "$0" "$1" /var/tmp/{far,hidden}; echo 1 >/var/tmp/far/f; ln -s ../far/f none "$0"'
    vm.RemoteCommand(["bash", "-c", make, data, out])
    use = 'cat "$0/f" >/results/copy; touch "$0/new" || echo read-only; ls /var/tmp'
    said = output(runtime, "sh", "-c", use, data, reads=[data], writes=[Mount(out, "/results")])
    assert said.splitlines() == ["read-only", "far", 'in a:b,"c"']
    assert vm.RemoteCommand(["cat", f"{out}/copy"])[0] == "1\n"

    runtime.set_up(Program(["sh", "-c", 'echo "$WORD" >/opt/installed'], {"WORD": "kept"}))
    assert output(runtime, "sh", "-c", 'cat /opt/installed; echo "${WORD-gone}"') == "kept\ngone\n"
    assert not vm.TryRemoteCommand(["test", "-e", "/opt/installed"])
    assert vm.labels["container_image"] == runtime.image


def example(pkb):
    """The flags that run the module of the manual's section on runtimes."""
    page = (ROOT / "docs/benchmarks.md").read_text().partition("\n## Runtimes\n")[2]
    path = pkb.write(f"{EXAMPLE}.py", re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    return [f"--benchmark_modules={path}", f"--benchmarks={EXAMPLE}"]


def check_no_trace(texts, hosts, pkb, done):
    kept = [path.read_bytes() for path in pkb.temp_dir.rglob("*") if path.is_file()]
    for text in texts:
        assert not any(text.encode() in each for each in (*kept, done.stderr.encode()))
        for host in hosts:
            search = f"grep -rlsF -D skip {text} /dev/shm /home /root /tmp /var/tmp"
            assert not host.run(search, check=False)
