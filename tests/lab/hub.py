"""The Hugging Face hub on loopback, which refuses what the real one does, and models for it."""

import hashlib
import json
import math
import random
import re
import struct
import threading
from dataclasses import dataclass, field
from http.server import ThreadingHTTPServer
from urllib.parse import parse_qs, quote, unquote, urlsplit

from tests.lab.serving import QuietHandler

MEMBER, OUTSIDER = "hf_memberZq7Secret", "hf_outsiderZq7Secret"
"""The tokens that it knows. Only the first may read what is gated or private."""
CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_act": "silu",
    "hidden_size": 32,
    "intermediate_size": 64,
    "max_position_embeddings": 512,
    "num_attention_heads": 4,
    "num_hidden_layers": 2,
    "num_key_value_heads": 2,
    "rms_norm_eps": 1e-5,
    "tie_word_embeddings": True,
    "torch_dtype": "bfloat16",
    "vocab_size": 8,
}
TOKENIZER = {
    "added_tokens": [{"id": 3, "content": "<end>", "special": True}],
    "normalizer": None,
    "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": False, "use_regex": True},
    "model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": ["a b"]},
}
_PAGE_SIZE = 3
_LARGE = (".safetensors", ".gguf", ".bin", ".pth", ".onnx")
_API = re.compile(r"/api/models/([^/]+/[^/]+)/(revision|tree)/([^/]+)")
_FILE = re.compile(r"/([^/]+/[^/]+)/(resolve)/([^/]+)/(.+)")


def tensor_shapes():
    layer = {
        **{f"self_attn.{part}_proj": [32, 32] for part in "qo"},
        **{f"self_attn.{part}_proj": [16, 32] for part in "kv"},
        **{f"mlp.{part}_proj": [64, 32] for part in ("gate", "up")},
        "mlp.down_proj": [32, 64],
        **{f"{part}_layernorm": [32] for part in ("input", "post_attention")},
    }
    shapes = {f"layers.{n}.{name}": shape for n in range(2) for name, shape in layer.items()}
    shapes |= {"embed_tokens": [8, 32], "norm": [32]}
    return {f"model.{name}.weight": shape for name, shape in shapes.items()}


def safetensors_header(shapes, dtype="BF16"):
    """With the number of bytes that must follow it."""
    width = {"F32": 4, "BF16": 2, "F16": 2}.get(dtype, 1)
    header, size = {"__metadata__": {"format": "pt"}}, 0
    for name, shape in shapes.items():
        start, size = size, size + width * math.prod(shape)
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [start, size]}
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text, size


def safetensors(shapes, dtype="BF16", seed=0):
    header, size = safetensors_header(shapes, dtype)
    small = bytes(range(64)) * 4  # In any of the types, such bytes make numbers below 2.
    return header + random.Random(seed).randbytes(size).translate(small)


def model(seed=0, **config):
    """The files of a tiny Llama, in two shards."""
    shapes = list(tensor_shapes().items())
    shards = {f"model-0000{n + 1}-of-00002.safetensors": dict(shapes[n::2]) for n in range(2)}
    places = {tensor: name for name, tensors in shards.items() for tensor in tensors}
    settings = {
        "config.json": CONFIG | config,
        "model.safetensors.index.json": {"weight_map": places},
        "tokenizer.json": TOKENIZER,
        "tokenizer_config.json": {"eos_token": "<end>"},
    }
    return {
        **{name: json.dumps(fields, indent=2).encode() for name, fields in settings.items()},
        **{name: safetensors(tensors, seed=seed) for name, tensors in shards.items()},
    }


def gguf(file_type=15, tokens=2000, **more):
    """A header as llama-quantize leaves it, with the type after the vocabulary, and one tensor."""

    def encoded(value):
        if isinstance(value, str):
            return 8, struct.pack("<Q", len(value)) + value.encode()
        if isinstance(value, int):
            return 4, struct.pack("<I", value)
        items = [encoded(each) for each in value]
        return 9, struct.pack("<IQ", items[0][0], len(items)) + b"".join(b for _, b in items)

    shape = {"block_count": 2, "context_length": 512, "embedding_length": 32}
    shape |= {"attention.head_count": 4, "attention.head_count_kv": 2} | more
    fields = {
        "general.architecture": "llama",
        **{f"llama.{key}": value for key, value in shape.items()},
        "tokenizer.ggml.tokens": [f"t{n}" for n in range(tokens)],
        "tokenizer.ggml.token_type": [1] * tokens,
        "general.file_type": file_type,
    }
    content = b"GGUF" + struct.pack("<IQQ", 3, 1, len(fields))
    for key, (kind, value) in zip(fields, map(encoded, fields.values()), strict=True):
        content += encoded(key)[1] + struct.pack("<I", kind) + value
    return content + encoded("output.weight")[1] + struct.pack("<IQIQ", 1, 64, 0, 512) + bytes(800)


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


@dataclass
class _Repository:
    access: str
    commits: dict = field(default_factory=dict)
    branches: dict = field(default_factory=dict)


def _git_id(content):
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


class _Handler(QuietHandler):
    def do_GET(self):
        hub, address = self.server.hub, urlsplit(self.path)
        token = self.headers.get("Authorization", "").removeprefix("Bearer ") or None
        if self.server is hub.storage:
            hub.tokens_at_storage.append(token)
            return self._content(*hub.large[address.path])
        hub.tokens.append(token)
        if hub.statuses:
            return self._send(hub.statuses.pop(0))
        if not (match := _API.fullmatch(address.path) or _FILE.fullmatch(address.path)):
            return self._send(404)
        name, kind, revision, *path = map(unquote, match.groups())
        if name in hub.renamed:
            return self._send(307, {"Location": self.path.replace(name, hub.renamed[name])})
        repository = hub.repositories.get(name)
        if refusal := _refusal(repository, token, kind):
            return self._send(*refusal)
        commit = repository.branches.get(revision, revision)
        if (files := repository.commits.get(commit)) is None:
            return self._send(404, {"X-Error-Code": "RevisionNotFound"})
        if kind == "revision":
            return self._send(200, {}, json.dumps({"id": name, "sha": commit}).encode())
        if kind == "tree":
            return self._tree(files, address, repository.access == "open" or token == MEMBER)
        return self._file(files, path[0], commit)

    do_HEAD = do_GET  # noqa: N815

    def _tree(self, files, address, shows_checksums):
        query = parse_qs(address.query)
        folders = {name.partition("/")[0] for name in files if "/" in name}
        entries = [{"type": "directory", "oid": "0" * 40, "path": name} for name in sorted(folders)]
        for name, content in sorted(files.items()):
            entry = {"type": "file", "oid": _git_id(content), "size": len(content), "path": name}
            if name.endswith(_LARGE):
                checksum = hashlib.sha256(content).hexdigest() if shows_checksums else "*" * 64
                entry |= {"oid": _git_id(checksum.encode()), "lfs": {"oid": checksum}}
            if "/" not in name or query.get("recursive") == ["true"]:
                entries.append(entry)
        start = int(query.get("cursor", ["0"])[0])
        end, headers = start + _PAGE_SIZE, {}
        if entries[end:]:
            page = f"{self.server.hub.url}{address.path}?recursive=true&cursor={end}"
            headers["Link"] = f'<{page}>; rel="next"'
        self._send(200, headers, json.dumps(entries[start:end]).encode())

    def _file(self, files, name, commit):
        hub, headers = self.server.hub, {"X-Repo-Commit": commit}
        if (content := files.get(name)) is None:
            return self._send(404, headers | {"X-Error-Code": "EntryNotFound"})
        if not name.endswith(_LARGE):
            return self._content(name, content, headers | {"ETag": f'"{_git_id(content)}"'})
        checksum = hashlib.sha256(content).hexdigest()
        hub.large[path := f"/{checksum}/{quote(name)}"] = name, content
        headers |= {"X-Linked-Etag": f'"{checksum}"', "X-Linked-Size": len(content)}
        place = f"http://{hub.address}:{hub.storage.server_port}{path}?Signature=signed"
        return self._send(302, headers | {"Location": place})

    def _content(self, name, content, headers=None):
        hub, headers = self.server.hub, headers or {}
        if span := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "")):
            start, end = int(span[1]), min(int(span[2] or len(content)) + 1, len(content))
            if start >= end:
                return self._send(416)
            headers = headers | {"Content-Range": f"bytes {start}-{end - 1}/{len(content)}"}
            return self._send(206, headers, content[start:end])
        if self.command == "GET" and "hf_hub" in self.headers.get("User-Agent", ""):
            hub.downloads.append(name)
            content = hub.on_download(name, content)
        return self._send(200, headers, content)

    def _send(self, status, headers=None, content=b""):
        self.send_response(status)
        for name, value in {**(headers or {}), "Content-Length": len(content)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)


def _refusal(repository, token, kind):
    """It does not tell a stranger whether a model is private or absent."""
    if token not in (None, MEMBER, OUTSIDER):
        return 401, {"X-Error-Message": "Invalid credentials in Authorization header"}
    if not repository or (repository.access == "private" and token != MEMBER):
        return (404, {"X-Error-Code": "RepoNotFound"}) if token else (401, {})
    if repository.access == "gated" and token != MEMBER and kind == "resolve":
        return 403 if token else 401, {"X-Error-Code": "GatedRepo"}
    return None


class Hub:
    """Large files are redirected to a second server, which no token may reach."""

    def __init__(self, address="127.0.0.1"):
        self.address = address
        self.repositories, self.renamed, self.large = {}, {}, {}
        self.tokens, self.tokens_at_storage = [], []
        """One for each request, or None."""
        self.downloads = []
        """The files that the hub's own client has fetched."""
        self.statuses = []
        """The next requests get these."""
        self.on_download = lambda name, content: content
        self.front, self.storage = (self._serve() for _ in range(2))
        self.url = f"http://{address}:{self.front.server_port}"

    def _serve(self):
        server = ThreadingHTTPServer((self.address, 0), _Handler)
        server.hub = self
        threading.Thread(target=server.serve_forever, args=[0.005], daemon=True).start()
        return server

    def __enter__(self):
        return self

    def __exit__(self, *details):
        for server in (self.front, self.storage):
            server.shutdown()
            server.server_close()

    def push(self, name, files, branch="main", access="open"):
        """Returns the commit. `access` is open, gated or private."""
        repository = self.repositories.setdefault(name, _Repository(access))
        commit = hashlib.sha1(repr([name, sorted(files.items())]).encode()).hexdigest()
        repository.commits[commit], repository.branches[branch] = files, commit
        return commit
