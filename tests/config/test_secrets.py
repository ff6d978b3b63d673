import copy
import json
import pickle
import shlex
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelbench.config import secrets
from accelbench.config.secrets import Secret

PLANTED = "Zq7-planted-X1"


def test_a_secret_cannot_be_printed_or_stored():
    secret = Secret(PLANTED)
    assert {str(secret), repr(secret), f"{secret}", "%s" % secret} == {"(secret)"}  # noqa: UP031
    assert copy.deepcopy({"a": secret})["a"].reveal() == PLANTED
    for store in (json.dumps, pickle.dumps, vars):
        with pytest.raises(TypeError):
            store(secret)


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("https://bob:pw@host/a.tar", "https://bob:(secret)@host/a.tar"),
        ("https://bob:p@ss@host/a.tar", "https://bob:(secret)@host/a.tar"),
        ("https://t0ken@host/a.git", "https://(secret)@host/a.git"),
        ("https://host/a.tar?se=2027&sig=ab%2B", "https://host/a.tar?(secret)"),
        ("https://host/a?X-Amz-Date=1&X-Amz-Signature=f0", "https://host/a?(secret)"),
        ("s3://AKIA:ab/c+d@bucket/a", "s3://AKIA:(secret)@bucket/a"),
        ("DB_PASSWORD=a&b;c}d", "DB_PASSWORD=(secret)"),
        ("DB_PASSWORD=$2b$12", "DB_PASSWORD=(secret)"),
        ("HF_TOKEN=abc", "HF_TOKEN=(secret)"),
        ("NGC_KEY=abc", "NGC_KEY=(secret)"),
        ("-e WANDB_API_KEY=abc -v /a:/b", "-e WANDB_API_KEY=(secret) -v /a:/b"),
        ("-e 'DB_PASSWORD=abc'", "-e 'DB_PASSWORD=(secret)'"),
        ('PASSWORD="two words"', 'PASSWORD="(secret)"'),
        ("--hf-token abc --fast", "--hf-token (secret) --fast"),
        ("team:ml,api_token:abc", "team:ml,api_token:(secret)"),
        ("[{ip_address: a, password: 123456}]", "[{ip_address: a, password: (secret)}]"),
        ("Authorization: Bearer abc", "Authorization: Bearer (secret)"),
        (f"X=hf_{'aB' * 17}", "X=(secret)"),
    ],
)
def test_secrets_are_found_inside_text(text, shown):
    secrets.learn(text)
    assert secrets.hidden(text) == shown
    secrets.learn(shown)
    assert not secrets.are_in(shown)


@pytest.mark.parametrize(
    "text",
    [
        *("ssh://git@host/a.git", "https://ci/job?id=3", "bob@host:22", "MAX_TOKEN=128"),
        *("eos_token=</s>", "HF_TOKEN=$HF_TOKEN", "HF_TOKEN", "HF_TOKEN_FILE=/run/token"),
        *("flags.ssh_private_key=key.pem", "registry/secret_model:v1", "image@sha256:0f"),
        *("docker://python:3.12-slim@sha256:0f", "https://host:8443/a@b", "TOKEN=${A}"),
        *("https://[::1]:80/a@b", "https://$USER@host/"),
        *("GOOGLE_APPLICATION_CREDENTIALS=/a/b.json", "USE_TOKEN=true", "--token --fast"),
    ],
)
def test_ordinary_text_is_left_alone(text):
    secrets.learn(text)
    assert not secrets.are_in(text)


def test_a_password_that_is_a_plain_word_spoils_no_result():
    secrets.learn("https://bob:resnet50@host/")
    Secret("benchmark")
    labels = {"model": "resnet50", "benchmark": "benchmark"}
    assert secrets.hidden(labels) == labels
    assert secrets.hidden("https://bob:resnet50@other/") == "https://bob:(secret)@other/"


def test_a_name_in_an_address_spoils_no_path_but_a_token_there_is_hidden_anywhere():
    token = "0f" * 20
    secrets.learn(["https://first.last@host/a.git", f"https://{token}@host/a.git"])
    assert secrets.hidden(f"/home/first.last/{token}") == "/home/first.last/(secret)"


def test_a_short_secret_is_hidden_under_its_own_key():
    secrets.learn("team:ml,api_token:abc")
    labels = {"api_token": "abc", "model": "abc"}
    assert secrets.hidden(labels) == {"api_token": "(secret)", "model": "abc"}


def test_a_secret_flag_spoils_no_result_with_what_stands_beside_its_token():
    secrets.learn_flag("mlperf_env", f"HF_TOKEN={PLANTED},MODEL=llama2-70b")
    assert secrets.hidden(f"llama2-70b {PLANTED}") == "llama2-70b (secret)"


def test_maps_lists_and_paths_are_searched():
    value = {"a": [Secret(PLANTED), (f"x{PLANTED}", 3)], PLANTED: Path("/", PLANTED), "b": Path()}
    shown = {"a": ["(secret)", ("x(secret)", 3)], "(secret)": "/(secret)", "b": Path()}
    assert secrets.hidden(value) == shown


@given(st.text(st.characters(codec="utf-8"), max_size=12))
def test_no_quoting_gets_a_secret_through(middle):
    text = f"Zq7-{middle}-X1q"
    Secret(text)
    for spelt in (text, json.dumps(text), repr(text), shlex.quote(text)):
        assert "Zq7" not in secrets.hidden(spelt)


def test_a_file_keeps_its_length_and_its_other_bytes(tmp_path):
    secrets.learn(f"https://bob:pw@host/?sig={PLANTED}")
    (log := tmp_path / "log").write_bytes(b"\xff bob:pw@host pw %b\n" % PLANTED.encode() * 2)
    secrets.hide_in_file(log)
    assert log.read_bytes() == b"\xff bob:**@host pw **************\n" * 2


@pytest.mark.parametrize("piece", ["://", "://a:", "://?", "--", "token=", "hf_", "a"])
def test_long_text_is_read_in_one_pass(piece):
    """A pattern that went back over its text would outlast the test's limit."""
    secrets.learn(piece * 20_000)
    assert not secrets.are_in("a result")
