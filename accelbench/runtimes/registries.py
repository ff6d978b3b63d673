"""The user's login to an image's registry, and how a pull on a machine borrows it."""

import base64
import json
import logging
import os
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from accelbench import errors
from accelbench.config.secrets import Secret
from accelbench.remote import limits
from accelbench.remote.vm import Vm

_log = logging.getLogger(__name__)

DOCKER_HUB, NGC = "docker.io", "nvcr.io"
_HUB_ALIASES = ("index.docker.io", "registry-1.docker.io")
_HUB_SERVER = "https://index.docker.io/v1/"
_TOKEN_USER = "00000000-0000-0000-0000-000000000000"
"""Goes with an identity token, which Azure's registries issue."""
_HELPER_SECONDS = 60
_CHANGE = "a registry login"
_LEND = """
folder=$0 name=$1
shift
trap 'rm -rf "$folder"' EXIT
rm -rf "$folder" && mkdir -m 700 "$folder" && printenv ACCELBENCH_LOGIN >"$folder/$name" || exit
unset ACCELBENCH_LOGIN
"$@"
"""


class Login(NamedTuple):
    registry: str
    user: str
    password: Secret

    def docker_config(self) -> Secret:
        pair = Secret(base64.b64encode(f"{self.user}:{self.password.reveal()}".encode()).decode())
        return Secret(json.dumps({"auths": {_server(self.registry): {"auth": pair.reveal()}}}))

    def netrc(self) -> Secret:
        """For Enroot, which gives a word that starts with $ to a shell."""
        password = self.password.reveal()
        if password.startswith(("$", '"')) or len(password.split()) > 1:
            password = json.dumps(password, ensure_ascii=False)
        hosts = {  # Some issue their tokens from another host.
            DOCKER_HUB: ["registry-1.docker.io", "auth.docker.io"],
            NGC: [NGC, "authn.nvidia.com"],
        }.get(self.registry, [self.registry.partition(":")[0]])
        return Secret(
            "\n".join(f"machine {h} login {self.user} password {password}" for h in hosts)
        )


def split(image: str) -> tuple[str, str]:
    """The registry, and the rest of the name. Enroot's spelling is understood too."""
    name = image.removeprefix("docker://")
    first, separator, rest = name.partition("#" if "#" in name else "/")
    if separator == "#" or (separator and (first == "localhost" or set(first) & set(".:"))):
        return _host(first), rest
    return DOCKER_HUB, name


def check(image: str) -> None:
    """It asks no credential helper, since a dry run uses no network."""
    for source, config in _docker_configs():
        _stored_login(source, config, split(image)[0])


def login_for(image: str) -> Login | None:
    """The environment comes before Docker's own configuration."""
    registry = split(image)[0]
    if registry == NGC and (key := os.environ.get("NGC_API_KEY", "").strip()):
        return Login(NGC, "$oauthtoken", Secret(key))
    for source, config in _docker_configs():
        helper = config.get("credHelpers", {}).get(registry) or config.get("credsStore")
        from_helper = _ask_helper(helper, registry) if helper else None
        if login := from_helper or _stored_login(source, config, registry):
            return login
    return None


def pull(image: str, attempt: Callable[[Login | None], None]) -> None:
    """The login leaves this machine only if the image cannot be had without it."""
    try:
        attempt(None)
    except errors.VirtualMachine.RemoteCommandError as error:
        if not (login := login_for(image)):
            registry = split(image)[0]
            way = "set NGC_API_KEY" if registry == NGC else f"run `docker login {registry}`"
            error.add_note(f"If {image} is private, {way} where pkb runs.")
            raise
        _log.info("Logging in to %s as %s.", login.registry, login.user)
        attempt(login)


def pull_with_file(
    vm: Vm, image: str, name: str, text: Secret, command: Callable[[str], Sequence[str]]
) -> None:
    """Runs `command(folder)`. The folder holds that file, in memory and only for so long."""
    folder = f"/dev/shm/accelbench-{os.urandom(8).hex()}"
    script = ["bash", "-c", _LEND, folder, name, *command(folder)]
    vm.set_undo(_CHANGE, ["rm", "-rf", folder])  # In case the script is killed.
    try:
        variables = {"ACCELBENCH_LOGIN": text.reveal()}
        vm.RobustRemoteCommand(script, env=variables, limit=limits.IMAGE, shown_as=f"pull {image}")
    except errors.VirtualMachine.RemoteCommandError as error:
        if error.exit_status is not None and error.exit_status < 128:
            vm.set_undo(_CHANGE)
        raise
    vm.set_undo(_CHANGE)


def _host(server: str) -> str:
    host = server.rpartition("://")[2].partition("/")[0].lower()
    return DOCKER_HUB if host in _HUB_ALIASES else host


def _server(registry: str) -> str:
    return _HUB_SERVER if registry == DOCKER_HUB else registry


def _docker_configs() -> list[tuple[str, dict[str, Any]]]:
    """Each with where it is from. An error never quotes one."""
    texts = {"DOCKER_AUTH_CONFIG": os.environb.get(b"DOCKER_AUTH_CONFIG", b"")}
    path = Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker", "config.json")
    if os.access(path, os.R_OK):
        texts[str(path)] = path.read_bytes()
    found = []
    for source, text in texts.items():
        try:
            config = {k: v for k, v in json.loads(text.strip() or "{}").items() if v is not None}
            config |= {key: dict(config.get(key, {})) for key in ("auths", "credHelpers")}
        except (ValueError, TypeError, AttributeError):
            raise errors.Config.InvalidValue(
                f'{source} is not a Docker configuration: expected JSON such as {{"auths": {{}}}}.'
            ) from None
        found.append((source, config))
    return found


def _stored_login(source: str, config: dict[str, Any], registry: str) -> Login | None:
    for server, entry in config["auths"].items():
        if _host(server) != registry:
            continue
        try:
            user, password = entry.get("username"), entry.get("password")
            if pair := Secret(entry.get("auth") or ""):
                user, password = base64.b64decode(pair.reveal()).decode().split(":", 1)
        except (ValueError, AttributeError):
            raise errors.Config.InvalidValue(
                f"{source}: the `auth` of {server} is not USER:PASSWORD in Base64."
            ) from None
        if password := entry.get("identitytoken") or password:
            return Login(registry, user or _TOKEN_USER, Secret(password))
    return None


def _ask_helper(helper: str, registry: str) -> Login | None:
    program = f"docker-credential-{helper}"
    try:
        done = subprocess.run(
            [program, "get"],
            input=_server(registry).encode(),
            capture_output=True,
            timeout=_HELPER_SECONDS,
            check=True,
        )
        answer = json.loads(done.stdout)
        user = _TOKEN_USER if answer["Username"] == "<token>" else answer["Username"]
        return Login(registry, user, Secret(answer["Secret"]))
    except (OSError, subprocess.SubprocessError, ValueError, KeyError) as error:
        _log.warning("%s gave no login for %s: %s", program, registry, error)
        return None
