"""Whose login an image gets, and from where."""

import base64
import json
import netrc
import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelbench import errors
from accelbench.config import secrets
from accelbench.runtimes import enroot, registries

PASSWORD = "Correct-Horse:Battery9"
AUTH = base64.b64encode(f"ada:{PASSWORD}".encode()).decode()


@pytest.fixture(autouse=True)
def _no_logins(monkeypatch):
    for name in ("NGC_API_KEY", "DOCKER_AUTH_CONFIG", "DOCKER_CONFIG"):
        monkeypatch.delenv(name, raising=False)


def write_config(config):
    (Path.home() / ".docker").mkdir()
    (Path.home() / ".docker/config.json").write_text(json.dumps(config))


def login(image):
    found = registries.login_for(image)
    return found and (found.user, found.password.reveal())


@pytest.mark.parametrize(
    ("image", "address"),
    [
        ("nvcr.io/nvidia/pytorch:25.09-py3", "nvcr.io#nvidia/pytorch:25.09-py3"),
        ("docker://nvcr.io#nvidia/pytorch", "nvcr.io#nvidia/pytorch"),
        ("localhost:5000/trainer", "localhost:5000#trainer"),
        ("docker.io/team/trainer:1.0", "registry-1.docker.io#team/trainer:1.0"),
        ("ubuntu:24.04", "registry-1.docker.io#library/ubuntu:24.04"),
        ("localhost:5000/trainer@sha256:0a", "localhost:5000#trainer:sha256:0a"),
        ("nvcr.io/team/trainer:1.0@sha256:0a", "nvcr.io#team/trainer:sha256:0a"),
    ],
)
def test_an_images_name_is_spelt_for_enroot(image, address):
    assert enroot.address(image) == f"docker://{address}"


@given(st.from_regex(r"([a-c]{1,3}(\.io|:50)?/){0,3}[a-c]{1,3}(:1\.0)?", fullmatch=True))
def test_docker_and_enroot_go_to_the_same_registry(image):
    assert registries.split(enroot.address(image))[0] == registries.split(image)[0]
    assert enroot.address(image).endswith(registries.split(image)[1])


def test_a_login_goes_only_to_its_own_registry(monkeypatch):
    monkeypatch.setenv("NGC_API_KEY", "Key-0123456789")
    hub = {"username": "grace", "password": "Hub-0123456789"}
    write_config({"auths": {"r.example:444": {"auth": AUTH}, "https://index.docker.io/v1/": hub}})
    assert login("nvcr.io/nvidia/pytorch") == ("$oauthtoken", "Key-0123456789")
    assert login("r.example:444/image") == ("ada", PASSWORD)
    assert login("team/image") == login("docker.io/nvcr.io/x") == ("grace", "Hub-0123456789")
    for image in ("r.example/image", "nvcr.io.example/image", "other.example/nvcr.io/image"):
        assert login(image) is None

    found = registries.login_for("r.example:444/image")
    assert json.loads(found.docker_config().reveal()) == {
        "auths": {"r.example:444": {"auth": AUTH}}
    }
    assert PASSWORD not in repr(found)
    assert secrets.hidden(f"{PASSWORD} {AUTH}") == "(secret) (secret)"


def test_the_environment_comes_before_the_file(monkeypatch, tmp_path):
    write_config({"auths": {"r.example": {"auth": AUTH}}, "credHelpers": None})
    token = {"auths": {"r.example": {"identitytoken": "Token-0123456789"}}}
    monkeypatch.setenv("DOCKER_AUTH_CONFIG", json.dumps(token))
    assert login("r.example/image") == ("00000000-0000-0000-0000-000000000000", "Token-0123456789")
    monkeypatch.delenv("DOCKER_AUTH_CONFIG")
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    assert login("r.example/image") is None


def test_a_credential_helper_is_asked_for_that_registry_alone(monkeypatch, tmp_path, caplog):
    answer = json.dumps({"ServerURL": "r.example", "Username": "ada", "Secret": PASSWORD})
    helper = tmp_path / "docker-credential-lab"
    helper.write_text(f"#!/bin/sh\ntest \"$1 $(cat)\" = 'get r.example' && echo '{answer}'\n")
    helper.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    write_config({"credsStore": "absent", "credHelpers": {"r.example": "lab"}})
    registries.check("other.example/image")
    assert not caplog.text
    assert login("r.example/image") == ("ada", PASSWORD)
    assert login("other.example/image") is None
    assert "docker-credential-absent gave no login for other.example" in caplog.text


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (PASSWORD, "is not a Docker configuration"),
        ("[]", "is not a Docker configuration"),
        ('{"auths": 1}', "is not a Docker configuration"),
        ('{"auths": {"r.example": 1}}', "not USER:PASSWORD in Base64"),
        (json.dumps({"auths": {"r.example": {"auth": PASSWORD}}}), "not USER:PASSWORD in Base64"),
    ],
)
def test_a_broken_configuration_is_refused_and_not_quoted(monkeypatch, text, cause):
    monkeypatch.setenv("DOCKER_AUTH_CONFIG", text)
    with pytest.raises(errors.Config.InvalidValue, match=f"DOCKER_AUTH_CONFIG.*{cause}") as raised:
        registries.check("r.example/image")
    assert PASSWORD not in str(raised.value)


@pytest.mark.parametrize("password", [PASSWORD, "$(words)", 'two "words"'])
def test_enroot_gets_a_password_as_text(tmp_path, password):
    text = registries.Login("nvcr.io", "$oauthtoken", secrets.Secret(password)).netrc().reveal()
    (tmp_path / "netrc").write_text(text)
    expected = dict.fromkeys(["nvcr.io", "authn.nvidia.com"], ("$oauthtoken", "", password))
    assert netrc.netrc(tmp_path / "netrc").hosts == expected
    assert not any(line.split()[5].startswith("$") for line in text.splitlines())
