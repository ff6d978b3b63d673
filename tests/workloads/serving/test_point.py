import datetime
import json
import os
import select
import signal
import ssl
import subprocess
import time

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from accelbench.workloads.serving import point as step
from accelbench.workloads.serving.request import KEY_VARIABLE, Prompt
from tests.lab import instant_server
from tests.lab.llm_server import LlmServer
from tests.lab.waiting import is_alive, wait_until
from tests.workloads.serving import client
from tests.workloads.serving.client import only_problem, point, streamed

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("punctual")]


def test_against_known_timing_every_figure_is_within_two_percent():
    """The delays are long, so that 2% of them is more than a busy machine adds."""
    with instant_server.running(ttft=5, tpot=0.25) as (url, _):
        result = point(url, concurrency=50, requests=100, processes=2, api="chat")
    assert result["problems"] == []
    assert (result["requests"], result["input_tokens"], result["output_tokens"]) == (100, 6400, 900)
    assert result["seconds"] == pytest.approx(14, rel=0.02)
    assert time.time() - 60 < result["start"] < result["end"] < time.time()
    for name, ms in {"ttft_ms": 5000, "tpot_ms": 250, "latency_ms": 7000}.items():
        found = [result[name][each] for each in ("p50", "p90", "p99")]
        assert found == pytest.approx([ms] * 3, rel=0.02), name


def test_the_users_stay_busy_until_exactly_the_requests_are_sent(tmp_path):
    """One answer outlasts all the others, which must not wait for its process."""
    lines = [{"prompt": f"p{n}", "output_tokens": 5 if n else 60} for n in range(12)]
    (path := tmp_path / "prompts").write_text("".join(json.dumps(each) + "\n" for each in lines))
    fields = {"prompts": str(path), "is_cache_off": True, "processes": 3}
    with LlmServer(tpot=0.05) as server:
        result = point(server.url, concurrency=4, requests=12, **fields)
    warm_up, measured = streamed(server)[:4], streamed(server)[4:]
    assert [each.output_tokens for each in warm_up] == [4] * 4
    assert sorted(each.prompt for each in measured) == sorted(each["prompt"] for each in lines)
    assert max(measured, key=lambda each: each.writes[-1]).prompt == "p0"
    assert (server.most_streams, result["facts"]["processes"]) == (4, 3)


def test_prompts_that_a_process_holds_ahead_add_no_user():
    with LlmServer(tpot=0.05) as server:
        result = point(server.url, concurrency=32, requests=100, processes=2)
    assert (server.most_streams, result["requests"]) == (32, 100)
    assert len(streamed(server)) == 32 + 100  # With the warm-up.


def test_a_thousand_streams_are_held_under_the_usual_limit_on_files():
    fields = {"concurrency": 1100, "requests": 1100, "output_tokens": 1000, "processes": 1}
    with instant_server.running(tpot=0.3, wave=1100) as (url, most_streams):
        command = ["prlimit", "--nofile=1024:4096", *client.command(url, api="chat", **fields)]
        with subprocess.Popen(command) as process:
            try:
                assert select.select([most_streams], [], [], 60)[0]
                assert int(most_streams.readline()) == 1100
            finally:
                process.kill()


def test_a_limit_on_files_that_cannot_be_raised_is_named():
    with LlmServer() as server:
        command = client.command(server.url, concurrency=500, requests=500, processes=1)
        output = subprocess.check_output(["prlimit", "--nofile=256", *command])
    assert "needs 564 open files, and may have 256" in json.loads(output)["error"]


def test_senders_die_with_their_parent():
    with LlmServer(fault="stall", fault_after=3) as server:
        with client.start(server.url, concurrency=2, processes=2) as process:
            wait_until(lambda: len(streamed(server)) == 2)
            senders = client.senders_of(process.pid)
            process.kill()
        assert len(senders) == 2
        wait_until(lambda: not any(map(is_alive, senders)))


def test_a_dead_sender_is_an_error():
    with LlmServer(fault="stall", fault_after=3) as server:
        process = client.start(server.url, concurrency=2, processes=2)
        wait_until(lambda: len(streamed(server)) == 2)
        os.kill(client.senders_of(process.pid)[0], signal.SIGKILL)
        assert client.last_line(process)["error"].startswith("A process of the load client died")


def test_a_spoiled_point_stops_at_once():
    with LlmServer(ttft=0.02, fault="early_eos", fault_after=12) as server:
        problem = only_problem(point(server.url, concurrency=2, requests=100_000))
    assert "shorter output" in problem
    assert len(server.requests) < 20


def test_a_long_point_says_how_far_it_is(monkeypatch, capsys):
    monkeypatch.setattr(step, "_SECONDS_BETWEEN_NOTES", 0)
    with LlmServer() as server:
        step.measure(client.request_for(server.url, requests=2), lambda _: Prompt("a", 2))
    notes = [json.loads(line)["note"] for line in capsys.readouterr().out.splitlines()]
    assert [each.partition(" after")[0] for each in notes] == [
        f"Concurrency 1: {count} of 2 requests" for count in (1, 2)
    ]


def certificate_for_localhost(path):
    key, name = Ed25519PrivateKey.generate(), x509.Name.from_rfc4514_string("CN=localhost")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), False)
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
    path.write_bytes(builder.sign(key, None).public_bytes(pem) + private)
    return str(path)


def test_https_with_a_key_works_and_checks_the_certificate(tmp_path):
    (prompts := tmp_path / "prompts").write_text('{"prompt": "a"}\n')
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate := certificate_for_localhost(tmp_path / "pem"))
    server = LlmServer(key="s3cret", ttft=0.2, tpot=0.02)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    url, fields = f"https://localhost:{server.port}", {"prompts": str(prompts), "requests": 1}
    with server:
        trusting = point(url, {KEY_VARIABLE: "s3cret", "SSL_CERT_FILE": certificate}, **fields)
        doubting = point(url, {KEY_VARIABLE: "s3cret"}, **fields)
    assert trusting["facts"]["chunks"] == 9
    assert "certificate verify failed" in only_problem(doubting)
