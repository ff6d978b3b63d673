"""Nothing that is fetched is used without its pin."""

import hashlib
import re
import subprocess
import zipfile

import pytest

from accelbench import errors
from accelbench.packages import downloads, git_checkout, python_checksums, python_environment
from tests import write_checksums
from tests.driver import ROOT
from tests.lab import apt, require_programs
from tests.machines import open_vm

FETCHES = re.compile(
    r'\b(curl|wget)(\s+|",\s+")[-$"{]|\bgit(\s+|",\s+")(clone|fetch|pull|submodule)\b'
    r"|\b(urlopen|urlretrieve|requests\.get)\(|add-apt-repository|apt-key (add|adv)|\bdeb \["
)
MAY_FETCH = {
    "packages/downloads.py": "checks a checksum, or has apt check a fingerprint",
    "packages/git_checkout.py": "fetches one commit by its hash",
    "providers/ssh_access.py": "asks for this machine's address",
    "providers/gcp/self_delete.py": "calls Google's API",
}


def test_only_the_modules_that_check_a_pin_fetch_anything():
    folders = ("packages", "providers", "benchmarks")
    paths = [path for folder in folders for path in (ROOT / folder).rglob("*.py")]
    fetching = {str(p.relative_to(ROOT)) for p in paths if FETCHES.search(p.read_text())}
    assert fetching == set(MAY_FETCH)


@pytest.mark.parametrize("pin", ["", "latest", "a" * 39, "g" * 64])
def test_a_download_cannot_be_declared_without_a_pin(pin):
    with pytest.raises(ValueError, match="hexadecimal"):
        downloads.File("https://example.com/a", pin)
    with pytest.raises(ValueError, match="hexadecimal"):
        downloads.AptSource("a", "https://example.com", "/", "https://example.com/key", pin)
    with pytest.raises(ValueError, match="40 digits"):
        git_checkout.fetch(None, "https://example.com/a.git", pin, "folder", ["."])


@pytest.mark.parametrize("content", [b"right", b"wrong"])
def test_a_file_is_kept_only_if_its_checksum_is_right(tmp_path, content):
    require_programs("curl")
    (source := tmp_path / "source").write_bytes(content)
    file = downloads.File(source.as_uri(), hashlib.sha256(b"right").hexdigest())
    done = subprocess.run(file.command(str(tmp_path / "copy")), capture_output=True)
    kept = [path.name for path in tmp_path.glob("copy*")]
    assert (done.returncode, kept) == ((0, ["copy"]) if content == b"right" else (1, []))


def test_every_python_package_has_its_checksums():
    table = python_checksums.table()
    assert table.keys() == write_checksums.pins().keys(), "Run `make pins`."
    assert {len(each) for sums in table.values() for each in sums} == {64}
    # To fill these in, delete their lines and run `make pins` with an index that serves them.
    assert {pin for pin, sums in table.items() if not sums} <= {
        "libtpu==0.0.42.1",
        "libtpu==0.0.46",
        "libtpu==0.0.53.3",
    }


def test_a_wheel_that_the_index_has_changed_is_not_installed(tmp_path, monkeypatch):
    wheel = tmp_path / "index/tool/tool-1-py3-none-any.whl"
    wheel.parent.mkdir(parents=True)
    (wheel.parent / "index.html").write_text(f'<a href="{wheel.name}">{wheel.name}</a>')
    with zipfile.ZipFile(wheel, "w") as files:
        files.writestr("tool-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tool\nVersion: 1")
        files.writestr("tool-1.dist-info/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any")
        files.writestr("tool-1.dist-info/RECORD", "")
    (pins := tmp_path / "pins").write_text("tool==1 ; sys_platform == 'linux'\n")
    table = {"tool==1": ["0" * 64]}
    monkeypatch.setattr(python_checksums, "table", lambda: table)
    monkeypatch.setattr(python_environment, "requirements", lambda *_: pins)
    monkeypatch.delenv("UV_FIND_LINKS", raising=False)
    for name in ("UV_DEFAULT_INDEX", "UV_INDEX_URL"):
        monkeypatch.setenv(name, (tmp_path / "index").as_uri())
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    with open_vm(tmp_path) as vm:
        with pytest.raises(errors.VirtualMachine.RemoteCommandError, match="0" * 64):
            python_environment.ensure(vm, "made-up", "cpu")
        table["tool==1"].append(hashlib.sha256(wheel.read_bytes()).hexdigest())
        python_environment.ensure(vm, "made-up", "cpu")


@pytest.mark.slow
def test_apt_takes_only_what_the_pinned_key_has_signed(host, tmp_path, tmp_path_factory):
    require_programs("gpg", "gpgconf")
    home = f"--homedir={tmp_path_factory.mktemp('gpg')}"

    def gpg(*words, text=None):
        command = ["gpg", home, "--batch", "--passphrase=", *words]
        return subprocess.run(
            command, input=text, capture_output=True, text=True, check=True
        ).stdout

    apt.offer(host, "curl", {"/usr/bin/curl": apt.stand_in("curl")}, "99")
    apt.offer(host, "tool", repository="/srv/tool")
    apt.serve(host, "/srv/tool", "example.com/apt", is_signed=True)
    index = host.path("/srv/tool/Packages").read_bytes()
    release = f"SHA256:\n {hashlib.sha256(index).hexdigest()} {len(index)} Packages\n"
    try:
        for name in ("maker", "other"):
            gpg("--quick-generate-key", name, "ed25519", "sign", "never")
        maker, other = re.findall(r"fpr:+(\w+)", gpg("--list-keys", "--with-colons"))
        signed = {key: gpg("-u", key, "--clearsign", text=release) for key in (maker, other)}
        apt.put(host, "/srv/web/example.com/key", gpg("--export", "--armor"))
    finally:
        subprocess.run(["gpgconf", home, "--kill", "gpg-agent"], check=True)

    site = "https://example.com"
    source = downloads.AptSource("tool", f"{site}/apt", "/", f"{site}/key", maker)
    with open_vm(tmp_path, host.static_vm()) as vm:
        apt.put(host, "/srv/tool/InRelease", signed[other])  # Its key is on offer too.
        with pytest.raises(errors.VirtualMachine.RemoteCommandError, match=maker):
            source.add(vm)
        vm.AptUpdate()
        apt.put(host, "/srv/tool/InRelease", signed[maker])
        source.add(vm)
        vm.InstallPackages("tool")
    assert "install ok installed" in host.run("dpkg --status tool")
