"""A password or a signature in a data address is used, and written nowhere."""

import base64
import contextlib
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from accelbench import errors, storage
from accelbench.datasets import first_fetch
from tests.datasets import made

TEXTS = made.tar({"x.de-en.de": b"eins\nzwei\n", "x.de-en.en": b"one\ntwo\n"}, "w:gz")
LOGIN = base64.b64encode(b"me:an@hunter2").decode()


@pytest.fixture
def server():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            for path in Path("/proc").glob("[0-9]*/cmdline"):
                with contextlib.suppress(OSError):
                    if b"workloads.data" in (command := path.read_bytes()):
                        web.commands.append(command)
            is_let_in = self.headers["Authorization"] == f"Basic {LOGIN}" and "sig=" in self.path
            is_refused = web.refuses_transfers and not self.headers["Range"]
            self.send_response(200 if is_let_in and not is_refused else 403)
            self.send_header("Content-Length", str(len(TEXTS)))
            self.end_headers()
            self.wfile.write(TEXTS)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as web:
        web.commands, web.refuses_transfers = [], True
        threading.Thread(target=web.serve_forever, daemon=True).start()
        yield web
        web.shutdown()


def test_credentials_reach_the_server_and_nothing_else(pkb, server):
    address = f"http://me:an@hunter2@127.0.0.1:{server.server_port}/a.tgz?sig=hunter3"
    command = ["data", "prepare", "wmt", f"--source={address}", "--dest=out"]
    refused = pkb(*command, status=1)
    assert f"http://127.0.0.1:{server.server_port}/a.tgz: HTTP 403" in refused.stderr
    server.refuses_transfers = False
    done = pkb(*command, "--format=json")
    cache = Path(os.environ["XDG_CACHE_HOME"], "accelbench/data")
    files = [*pkb.folder.rglob("*"), *cache.rglob("ledger"), first_fetch.path()]
    written = [path.read_bytes() for path in files if path.is_file()]
    said = (refused.stderr + done.stdout + done.stderr).encode()
    assert server.commands
    assert (pkb.folder / "out/manifest.json").exists()
    assert not [each for each in (said, *written, *server.commands) if b"hunter" in each]


@pytest.mark.parametrize(
    "address",
    ["gs://me:hunter2@data/x", "s3://me:hunter2@data", "ftp://me:hunter2@x", "http://[?hunter2"],
)
def test_an_address_that_cannot_be_used_is_refused_without_its_secret(address):
    with pytest.raises(errors.BadInput) as refusal:
        storage.at(address).files()
    assert "hunter" not in str(refusal.value)


def test_pkb_data_says_what_to_do_about_data_on_another_machine(pkb):
    assert "Run it on the machine" in pkb.refusal("data", "verify", "kits19", "--source=vm:/data")
