"""The load client against a server that answers at once, beside AIPerf and GuideLLM."""

import contextlib
import functools
import json
import os
import select
import signal
import subprocess
import sys
import time
from pathlib import Path

from tests.lab import aiperf, guidellm, instant_server
from tests.perf.measure import Program, Row

_MODEL = "instant"
_STREAMS, _MANY_STREAMS = 64, 1024
_INPUT_TOKENS, _OUTPUT_TOKENS = 128, 256
_ENDLESS = 100_000
_SECONDS = 10


@contextlib.contextmanager
def _started(command, **options):
    """It is killed afterwards, with all that it started."""
    with subprocess.Popen(list(map(str, command)), start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                for pid in _tree(process.pid):
                    os.kill(pid, signal.SIGKILL)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def _tree(pid):
    found = [pid]
    for each in found:
        with contextlib.suppress(OSError):
            for children in Path(f"/proc/{each}/task").glob("*/children"):
                found += map(int, children.read_text().split())
    return found


def _cpu_seconds(pid):
    """Of a process and all below it, in user and kernel mode, with children that have ended."""
    stats = (Path(f"/proc/{each}/stat").read_text().rpartition(")")[2] for each in _tree(pid))
    return sum(sum(map(int, each.split()[11:15])) for each in stats) / os.sysconf("SC_CLK_TCK")


def _ours(url, folder, **fields):
    request = {"step": "point", "url": url, "model": _MODEL, "api": "chat", "processes": 1}
    request |= {"input_tokens": _INPUT_TOKENS, "output_tokens": _OUTPUT_TOKENS, **fields}
    return [sys.executable, "-m", "accelbench.workloads.serving", json.dumps(request), folder]


def _aiperf(url, folder):
    load = ["--endpoint-type=chat", f"--concurrency={_STREAMS}", f"--request-count={_ENDLESS}"]
    load.append("--num-dataset-entries=100")  # Or it first makes up a prompt for every request.
    return aiperf.command(
        url, _MODEL, folder, *load, "--isl", _INPUT_TOKENS, "--osl", _OUTPUT_TOKENS
    )


def _guidellm(url, folder):
    lengths = {"input_tokens": _INPUT_TOKENS, "output_tokens": _OUTPUT_TOKENS}
    return guidellm.command(url, _MODEL, folder, streams=_STREAMS, requests=_ENDLESS, **lengths)


def _chunks_per_cpu_second(client, folder, streams=_STREAMS):
    """Over whole waves of requests in the middle of a run, so no start or report is charged.

    A user asks again only when it has read its answer, so a wave asked for is a wave read.
    """
    with (
        instant_server.running(wave=streams) as (url, waves),
        (log := folder / "client.log").open("w") as output,
        _started(client(url, folder), stdout=output, stderr=output, cwd=folder) as process,
    ):

        def wait_for_wave():
            while not select.select([waves], [], [], 1)[0]:
                assert process.poll() is None, log.read_text()[-3000:]
            assert waves.readline(), "the server ended early"

        for _ in range(2):
            wait_for_wave()
        before, end, count = _cpu_seconds(process.pid), time.monotonic() + _SECONDS, 0
        while time.monotonic() < end or count < 3:
            wait_for_wave()
            count += 1
        return count * streams * _OUTPUT_TOKENS / (_cpu_seconds(process.pid) - before)


def _our_rate(streams, scratch):
    client = functools.partial(_ours, concurrency=streams, requests=_ENDLESS)
    return _chunks_per_cpu_second(client, scratch, streams)


def _beside_others(scratch):
    ours = _our_rate(_STREAMS, scratch)
    for name, client in {"AIPerf": _aiperf, "GuideLLM": _guidellm}.items():
        theirs = _chunks_per_cpu_second(client, scratch)
        rates, share = (f"{each:,.0f} chunks/s" for each in (ours, theirs)), theirs / ours
        title = f"Serving client: a core's time for a chunk, beside {name}"
        yield Row(title, *rates, f"{share:.2f} x", "0.5 x", share <= 0.5)


@contextlib.contextmanager
def _paced(rate, wave):
    """A server for 1,024 streams on one core. What is started inside gets another."""
    cores = os.sched_getaffinity(0)
    try:
        os.sched_setaffinity(0, {max(cores)})
        with instant_server.running(tpot=_MANY_STREAMS / rate, wave=wave) as server:
            os.sched_setaffinity(0, {min(cores)})
            yield server
    finally:
        os.sched_setaffinity(0, cores)


def _rate_one_by_one(top_rate, scratch):
    """A client at its top rate reads several chunks at a time, which costs less for each."""
    rate, fields = top_rate / 4, {"concurrency": _MANY_STREAMS, "requests": _MANY_STREAMS}
    with (
        _paced(rate, _MANY_STREAMS) as (url, waves),
        _started(_ours(url, scratch, output_tokens=_ENDLESS, **fields)) as process,
    ):
        assert select.select([waves], [], [], 60)[0], "the client did not open its streams"
        before = _cpu_seconds(process.pid)
        time.sleep(_SECONDS / 2)
        return rate * _SECONDS / 2 / (_cpu_seconds(process.pid) - before)


def _added_to_ttft(name, rate, scratch):
    """With the streams held. The first token takes no time, so all of TTFT counts as ours."""
    requests = 5 * _MANY_STREAMS  # Then the users are out of step, as by default.
    with _paced(rate, requests) as (url, waves):
        command = _ours(url, scratch, concurrency=_MANY_STREAMS, requests=requests, shortest=0.8)
        result = json.loads(Program(*command)().splitlines()[-1])["result"]
        held = int(waves.readline()) if select.select([waves], [], [], 0)[0] else 0
    for problem in result["problems"]:
        print(problem, file=sys.stderr)
    title = f"Serving client: TTFT p99 at {rate:,.0f} chunks/s, half {name}"
    if added := result.get("ttft_ms", {}).get("p99"):
        return held, Row(title, "", "", f"+{added:.2f} ms", "2 ms", added < 2)
    return held, Row(title, "", "", "spoiled", "2 ms", False)


def _at_half_load(scratch):
    top = _our_rate(_MANY_STREAMS, scratch)
    held, row = _added_to_ttft("its rate one by one", _rate_one_by_one(top, scratch) / 2, scratch)
    title, lacking = "Serving client: streams short of 1,024", _MANY_STREAMS - held
    yield Row(title, f"{held:,}", "", str(lacking), "0", lacking == 0)
    yield row
    yield _added_to_ttft("its top rate", top / 2, scratch)[1]


def _memory(scratch):
    def peak_mib(requests):
        command = _ours(url, scratch, concurrency=_STREAMS, requests=requests, output_tokens=8)
        return Program(*command).peak_mib()

    with instant_server.running() as (url, _):
        few, many = peak_mib(3_000), peak_mib(30_000)
    title, times = "Serving client: memory at 30,000 requests, beside 3,000", many / few
    return Row(title, f"{many:.0f} MiB", f"{few:.0f} MiB", f"{times:.2f} x", "1.1 x", times <= 1.1)


def serving(lab, scratch):
    aiperf.need()
    guidellm.need()
    yield from _beside_others(scratch)
    yield from _at_half_load(scratch)
    yield _memory(scratch)


MEASUREMENTS = [serving]
