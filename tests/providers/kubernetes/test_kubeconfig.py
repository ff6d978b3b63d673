"""Kubeconfigs as people have them, against a small server on loopback that notes who asks."""

import base64
import json
import ssl
import subprocess
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from accelbench import errors
from accelbench.config import secrets
from accelbench.providers.kubernetes import credentials, exec_socket, kubeconfig
from accelbench.providers.kubernetes.cluster import Cluster, Forbidden, Refused
from tests.lab import require_programs

EXEC = "client.authentication.k8s.io/v1"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append((self.path, self.headers))
        status, body = self.server.replies.pop(0) if self.server.replies else (200, {})
        content = body.encode() if isinstance(body, str) else json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.replies = [], []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def config(name="a", server="https://127.0.0.1:1", user=None, cluster=None, **context):
    return {
        "current-context": name,
        "contexts": [{"name": name, "context": {"cluster": name, "user": name, **context}}],
        "clusters": [{"name": name, "cluster": {"server": server, **(cluster or {})}}],
        "users": [{"name": name, "user": user or {}}],
    }


def write(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_text(content if isinstance(content, str) else yaml.dump(content))
    return str(path)


def cluster_of(folder, server, **details):
    return Cluster.of({"kubeconfig": write(folder / "config", config("a", server.url, **details))})


def login(cluster, server):
    cluster.call("GET", "/version")
    return server.asked[-1][1]["Authorization"]


def plug_in(folder, script, **more):
    write(folder / "bin/login", f"#!/bin/sh\n{script}\n")
    (folder / "bin/login").chmod(0o755)
    return {"exec": {"apiVersion": EXEC, "command": "./bin/login", **more}}


def giving(token, expiry="2999-01-01T00:00:00Z"):
    status = {"token": token, "expirationTimestamp": expiry}
    return f"cat <<END\n{json.dumps({'apiVersion': EXEC, 'status': status})}\nEND"


def status(code, message):
    return code, {"kind": "Status", "message": message}


def test_a_list_of_files_is_merged_by_kubectls_rules(tmp_path, monkeypatch):
    first = config("a", "https://127.0.0.1:1", namespace="ml")
    second = config("b", "127.0.0.1:2/", cluster={"certificate-authority": "ca.crt"})
    second["clusters"] += config("a", "https://127.0.0.1:3")["clusters"]
    files = [write(tmp_path / "empty", ""), str(tmp_path / "missing"), ""]
    files += [write(tmp_path / "a", first), write(tmp_path / "other/b", second)]
    monkeypatch.setenv("KUBECONFIG", ":".join(files))
    chosen = Cluster.of({})
    assert (chosen.server, chosen.namespace) == ("https://127.0.0.1:1", "ml")
    other = Cluster.of({"context": "b"})
    assert (other.server, other.namespace) == ("https://127.0.0.1:2", "default")
    authority = kubeconfig.read(other.files, "b").cluster["certificate-authority"]
    assert authority == str(tmp_path / "other/ca.crt")
    assert Cluster.of({"k8s_namespace": "mine", "context": ""}).namespace == "mine"


def test_the_journal_finds_the_cluster_from_any_folder_and_holds_no_secret(
    tmp_path, server, monkeypatch
):
    write(tmp_path / "config", config("a", server.url, {"token": "hunter2-hunter2"}))
    monkeypatch.chdir(tmp_path)
    kept = Cluster.of({"kubeconfig": "config"}).keep()
    monkeypatch.chdir("/")
    assert "hunter2" not in repr(kept)
    assert login(Cluster.restore(*kept), server) == "Bearer hunter2-hunter2"
    assert secrets.hidden("hunter2-hunter2") == secrets.MASK


def test_a_context_that_now_leads_elsewhere_is_not_taken_for_the_old_cluster(tmp_path, server):
    cluster = Cluster.of({"kubeconfig": write(tmp_path / "config", config())})
    write(tmp_path / "config", config("a", server.url))
    with pytest.raises(errors.Resource.AccessDenied, match="now leads to"):
        cluster.get("jobs", "x")
    assert not server.asked


def test_each_group_to_act_as_has_a_header_of_its_own(tmp_path, server):
    user = {"as": "ada", "as-groups": ["ml", "perf"], "as-user-extra": {"acme.com/team": ["a"]}}
    cluster = cluster_of(tmp_path, server, user=user)
    cluster.call("GET", "/version")
    with pytest.raises(exec_socket.Refused):
        exec_socket.connect(f"{server.url}/exec", cluster.configuration(), cluster.headers())
    assert len(server.asked) == 2
    for _, headers in server.asked:
        assert headers.get_all("Impersonate-Group") == ["ml", "perf"]
        assert headers["Impersonate-User"] == "ada"
        assert headers["Impersonate-Extra-acme.com%2Fteam"] == "a"


def test_a_tokens_file_is_read_again_after_a_401(tmp_path, server):
    write(tmp_path / "token", "first\n")
    cluster = cluster_of(tmp_path, server, user={"tokenFile": "token", "as": "robot"})
    assert login(cluster, server) == "Bearer first"
    write(tmp_path / "token", "second\r\n")
    server.replies.append(status(401, "Unauthorized"))
    assert login(cluster, server) == "Bearer second"
    assert server.asked[-1][1]["Impersonate-User"] == "robot"


@pytest.mark.parametrize(
    ("expiry", "last"), [("2999-01-01T00:00:00Z", 1), ("2001-01-01T00:00:00Z", 3)]
)
def test_a_plug_in_is_asked_again_only_when_its_token_has_expired(tmp_path, server, expiry, last):
    script = 'echo "$KUBERNETES_EXEC_INFO" >>"$1"\n' + giving("$WHO-$(wc -l <$1)", expiry)
    more = {"args": [str(tmp_path / "calls")], "env": [{"name": "WHO", "value": "me"}]}
    user = plug_in(tmp_path, script, provideClusterInfo=True, **more)
    cluster = cluster_of(tmp_path, server, user=user)
    assert [login(cluster, server) for _ in range(3)][-1] == f"Bearer me-{last}"
    told = json.loads((tmp_path / "calls").read_text().splitlines()[0])
    assert told["spec"]["cluster"]["server"] == server.url


@pytest.mark.parametrize(
    ("script", "more", "cause"),
    [
        ("echo 'Run gcloud auth login.' >&2; exit 1", {}, "could not log in.*gcloud auth login"),
        ("echo hunter2", {}, "gave no ExecCredential"),
        ("", {"command": "no-such-login", "installHint": "Get\nit."}, "(?s)no-such-login.*Get it"),
        ("exec sleep 60", {}, "gave no credentials within"),
    ],
)
def test_a_plug_in_that_fails_says_why_and_nothing_is_sent(
    tmp_path, server, monkeypatch, script, more, cause
):
    monkeypatch.setattr(credentials, "_PLUGIN_SECONDS", 0.2 if "sleep" in script else 60)
    cluster = cluster_of(tmp_path, server, user=plug_in(tmp_path, script, **more))
    with pytest.raises(errors.Resource.AccessDenied, match=cause) as caught:
        cluster.get("jobs", "x")
    assert "hunter2" not in str(caught.value)
    assert not server.asked


def test_a_plug_in_that_fails_in_mid_run_is_tried_again(tmp_path, server):
    cluster = cluster_of(tmp_path, server, user=plug_in(tmp_path, giving("a")))
    login(cluster, server)
    plug_in(tmp_path, "exit 1")
    cluster.forget_credentials()
    with pytest.raises(errors.Resource.Busy):
        login(cluster, server)
    plug_in(tmp_path, giving("b"))
    assert login(cluster, server) == "Bearer b"


def test_the_kubeconfigs_proxy_is_used_and_the_environments_is_not_for_loopback(
    tmp_path, server, monkeypatch
):
    monkeypatch.setenv("http_proxy", "http://127.0.0.1:1")
    monkeypatch.setenv("no_proxy", "")
    login(cluster_of(tmp_path, server), server)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    behind = config("a", "http://127.0.0.1:2/k8s/c-1", cluster={"proxy-url": server.url})
    Cluster.of({"kubeconfig": write(tmp_path / "behind", behind)}).get("jobs", "x")
    path = "/k8s/c-1/apis/batch/v1/namespaces/default/jobs/x"
    assert [asked for asked, _ in server.asked] == ["/version", f"http://127.0.0.1:2{path}"]


def test_a_client_certificate_is_used_and_its_key_reaches_no_file(tmp_path, server, monkeypatch):
    require_programs("openssl")
    pem = tmp_path / "self-signed.pem"
    request = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=me"
    more = ["-addext", "subjectAltName=DNS:api.test", "-keyout", "-", "-out", "-"]
    pem.write_bytes(subprocess.run([*request.split(), *more], capture_output=True).stdout)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=pem)
    tls.load_cert_chain(pem)
    tls.verify_mode = ssl.CERT_REQUIRED
    accept = server.get_request
    server.get_request = lambda: (tls.wrap_socket(accept()[0], server_side=True), ("", 0))
    server.url = server.url.replace("http", "https")
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))

    data = base64.b64encode(pem.read_bytes()).decode()
    user = {"client-certificate-data": data, "client-key-data": data}
    trusting = {"certificate-authority-data": data, "tls-server-name": "api.test"}
    assert login(cluster_of(tmp_path, server, user=user, cluster=trusting), server) is None
    assert not list(temporary.iterdir())
    with pytest.raises(errors.Resource.AccessDenied, match=r"no safe connection.*verify failed"):
        login(cluster_of(tmp_path / "wary", server, user=user), server)


def test_in_a_pod_its_own_account_is_used(tmp_path, monkeypatch):
    monkeypatch.setattr(kubeconfig, "SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "::1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "1")
    with pytest.raises(errors.Resource.AccessDenied, match="automountServiceAccountToken"):
        kubeconfig.read((), None)
    for name in ("namespace", "token", "ca.crt"):
        write(tmp_path / name, f"my-{name}")
    context = kubeconfig.read(kubeconfig.files_meant(None), None)
    assert (context.server, context.namespace) == ("https://[::1]:1", "my-namespace")
    assert credentials.load(context, ()).headers == (("Authorization", "Bearer my-token"),)


@pytest.mark.parametrize(
    ("replies", "error"),
    [
        ([status(503, "etcd is away")], errors.Resource.Busy),
        ([(429, "Too many requests")], errors.Resource.Busy),
        ([status(403, 'User "a" cannot get resource "jobs"'), (200, "ok")], Forbidden),
        ([status(403, 'User "a" cannot get resource "jobs"'), (500, "")], errors.Resource.Busy),
        ([status(401, "Unauthorized")] * 2 + [(200, "ok")], errors.Resource.AccessDenied),
        ([status(422, "it is invalid")], Refused),
        ([(404, "<html>No such tunnel</html>")], errors.Resource.AccessDenied),
        ([(200, "<html>Please log in</html>")], errors.Resource.AccessDenied),
    ],
)
def test_only_the_api_servers_own_404_means_that_a_thing_is_gone(tmp_path, server, replies, error):
    cluster = cluster_of(tmp_path, server)
    server.replies += [status(404, "not found"), *replies]
    assert cluster.get("jobs", "x") is None
    with pytest.raises(error) as caught:
        cluster.get("jobs", "x")
    assert type(caught.value) is error


def test_a_list_is_read_to_its_last_page(tmp_path, server):
    server.replies += [(200, {"items": [1], "metadata": {"continue": "t"}}), (200, {"items": [2]})]
    assert cluster_of(tmp_path, server).items("nodes", resourceVersion="0") == [1, 2]
    assert server.asked[1][0].endswith("continue=t")
    assert "resourceVersion" not in server.asked[1][0]  # The server refuses the two together.


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "there is no file"),
        ("", "has no current context"),
        ("users:\n- user: {token: hunter2\n", "not valid YAML at line"),
        ("hunter2", "is not a kubeconfig"),
        (config() | {"current-context": "b"}, "has no context 'b'"),
        (config() | {"users": None}, "has no user 'a'"),
        (config() | {"clusters": {"a": 1}}, "must be a list"),
        (config(server=""), "has no server"),
        (config(server="https://[127.0.0.1"), "is not an address"),
        (config(cluster={"certificate-authority": "ca.crt"}), "ca.crt"),
        (config(cluster={"certificate-authority-data": "hunter2"}), "malformed"),
        (config(cluster={"proxy-url": "ftp://127.0.0.1:1"}), "Cannot use the proxy"),
        (config(user={"token": "hunter2\nhunter2"}), "one line"),
        (config(cluster={"proxy-url": "https://a:hunter2@127.0.0.1:1"}), "begins with https://"),
        (config(user={"as": "a", "as-groups": "b"}), "as-groups must be a list"),
        (config(user={"as": "a", "as-user-extra": ["b"]}), "a map of lists"),
        (config(user={"as": "a", "as-groups": ["b\nc"]}), "not plain text"),
        (config(user={"as-groups": ["b"]}), "names no user"),
    ],
)
def test_a_bad_kubeconfig_is_refused_in_words_that_quote_no_credential(pkb, content, cause):
    path = pkb.folder / "config" if content is None else pkb.write("config", content)
    message = pkb.refusal("--cloud=Kubernetes", f"--kubeconfig={path}")
    assert cause in message
    assert "hunter2" not in message


def test_with_no_kubeconfig_the_way_to_name_one_is_given(pkb):
    assert "--kubeconfig" in pkb.refusal("--cloud=Kubernetes")


ANYTHING = st.recursive(
    st.sampled_from([None, True, 7, "", "a", "https://127.0.0.1:1"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["name", "user", "cluster", "server", "exec"]), inner)
    ),
    max_leaves=6,
)


@given(key=st.sampled_from(list(config())), value=ANYTHING, user=ANYTHING)
def test_any_kubeconfig_is_read_or_refused(tmp_path_factory, key, value, user):
    path = write(tmp_path_factory.getbasetemp() / "any-config", config(user=user) | {key: value})
    try:
        context = kubeconfig.read([path], None)
    except errors.BadInput:
        return
    assert context.server.startswith("https://")
