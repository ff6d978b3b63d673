"""A server with OpenAI's interface, known timing, and a switch for each fault that spoils a figure.

In a test it is `with LlmServer(ttft=0.05, tpot=0.01) as server`. As a program it needs only the
standard library: `python llm_server.py --port 8000 '{"ttft": 0.05}'`. It refuses what vLLM refuses.
"""

import argparse
import collections
import contextlib
import dataclasses
import json
import select
import threading
import time
import zlib
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_PATHS = {"/v1/completions": "completions", "/v1/chat/completions": "chat"}
_COMMON_FIELDS = {
    *("model", "max_tokens", "min_tokens", "stream", "stream_options", "ignore_eos", "stop", "n"),
    *("temperature", "top_p", "top_k", "min_p", "seed", "user", "logprobs", "logit_bias"),
    *("frequency_penalty", "presence_penalty", "repetition_penalty", "add_special_tokens"),
    *("skip_special_tokens", "stop_token_ids", "return_token_ids", "cache_salt"),
}
_FIELDS = {
    "completions": _COMMON_FIELDS | {"prompt", "echo"},
    "chat": _COMMON_FIELDS
    | {"messages", "max_completion_tokens", "chat_template_kwargs", "reasoning_effort"},
}
_KNOWLEDGE = {
    "France": "Paris",
    "Japan": "Tokyo",
    "Spain": "Madrid",
    "Romeo": "Shakespeare",
    "relativity": "Einstein",
    "largest planet": "Jupiter",
    "largest ocean": "Pacific",
    "Hawaii": "Pacific",
    "highest mountain": "Everest",
    "Kenya": "Africa",
    "Mexico": "Spanish",
}


@dataclasses.dataclass(kw_only=True)
class Behaviour:
    """Times are in seconds. A test may change `server.behaviour` between requests."""

    models: tuple[str, ...] = ("test-model",)
    key: str | None = None
    apis: tuple[str, ...] = ("completions", "chat")
    more_fields: tuple[str, ...] = ()
    refused_fields: tuple[str, ...] = ()
    owned_by: str = "vllm"
    pages: dict = dataclasses.field(default_factory=lambda: {"/version": {"version": "0.0.1"}})
    """What it answers to a GET, besides /health and /v1/models."""
    ready_after: float = 0
    """Until then everything is answered with 503."""

    context: int = 16384
    tokenize: Callable = str.split
    bos_tokens: int = 1
    """Added to text, and not to token ids."""
    template_tokens: int = 8
    """Added to a chat."""
    natural_tokens: int = 8
    """Where an answer ends without `ignore_eos`."""
    answer: Callable | None = None
    """From the prompt, as text or ids, to the answer's text. Each of its words is a token."""

    ttft: float = 0
    tpot: float = 0
    tpot_per_stream: float = 0
    """Added to TPOT for each other request that is being answered."""
    slots: int | None = None
    """Further requests wait for their turn."""

    prefix_cache: bool = False
    """It shortens TTFT by the share of the prompt that it holds."""
    cache_block: int = 16
    reports_cached_tokens: bool = False
    tokens_per_chunk: int = 1
    role_chunk: bool = True
    """A chat's stream starts at once, with a chunk that has no text."""
    usage: str = "alone"
    """Or `with_choices`, or `never`."""
    reasoning_field: str | None = None
    """`reasoning` or `reasoning_content`: where a chat's first `reasoning_tokens` go."""
    reasoning_tokens: int = 4
    nonsense: bool = False

    fault: str | None = None
    """`early_eos`, `http_500`, `error_event`, `cut` (the connection drops), `unfinished` (the
    response ends in good order, and the answer does not) or `stall`. Each strikes halfway."""
    fault_after: int = 0
    """So many requests are spared first."""
    fault_every: int = 1


@dataclasses.dataclass
class Exchange:
    """One request that was accepted. Times are those of `time.monotonic`."""

    api: str
    body: dict
    arrived: float
    prompt_tokens: int
    output_tokens: int = 0
    cached_tokens: int = 0
    fault: str | None = None
    writes: list[float] = dataclasses.field(default_factory=list)
    """When each chunk with text was really written."""

    @property
    def prompt(self):
        if self.api == "completions":
            return self.body["prompt"]
        return "\n".join(_text(each.get("content")) for each in self.body["messages"])

    @property
    def ttft(self):
        return self.writes[0] - self.arrived

    @property
    def tpot(self):
        return (self.writes[-1] - self.writes[0]) / (self.output_tokens - 1)


class _Refusal(Exception):
    pass


def _text(content):
    if isinstance(content, list):
        return " ".join(part.get("text", "") for part in content)
    return content or ""


def _error(status, message):
    return {"error": {"message": message, "type": "Error", "param": None, "code": status}}


class LlmServer(ThreadingHTTPServer):
    request_queue_size = 4096

    def __init__(self, port=0, **behaviour):
        super().__init__(("127.0.0.1", port), _Handler)
        self.behaviour = Behaviour(**behaviour)
        self.port = self.server_address[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self.requests = []
        self.gets = []
        self.most_streams = 0
        """The most requests that were open at once, waiting ones included."""
        self.active = 0
        self.closing = threading.Event()
        self.started = time.monotonic()
        self._lock = threading.Lock()
        self._waiting = collections.deque()
        self._cache = set()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def accept(self, api, body, arrived):
        """Checks and records a request, and gives it with the tokens of its answer."""
        how = self.behaviour
        _check_fields(api, body, how)
        exchange = Exchange(api, body, arrived, 0)
        tokens = _prompt_tokens(exchange, how)
        room = how.context - len(tokens)
        most = body.get("max_completion_tokens", body.get("max_tokens"))
        if most is None:
            most = room if api == "chat" else 16
        if room < max(most, 1):
            message = f"This model's maximum context length is {how.context} tokens. However, you "
            raise _Refusal(400, f"{message}requested {len(tokens) + most} tokens.")
        if most < 1:
            raise _Refusal(400, f"max_tokens must be at least 1, got {most}.")
        with self._lock:
            turn = len(self.requests) - how.fault_after
            if turn >= 0 and turn % how.fault_every == 0:
                exchange.fault = how.fault
            if how.prefix_cache:
                exchange.cached_tokens = self._look_up(tokens)
            self.requests.append(exchange)
        answer = _answer(exchange, most, how)
        exchange.prompt_tokens, exchange.output_tokens = len(tokens), len(answer)
        return exchange, answer, "length" if len(answer) == most else "stop"

    def _look_up(self, tokens):
        block, prefix, cached = self.behaviour.cache_block, None, 0
        for end in range(block, len(tokens), block):  # The last token is always computed.
            prefix = hash((prefix, *tokens[end - block : end]))
            cached += block * (prefix in self._cache)
            self._cache.add(prefix)
        return cached

    @contextlib.contextmanager
    def slot(self, arrived):
        """Gives the time at which work on a request began. First come, first served."""
        turn = threading.Event()
        with self._lock:
            waits = self.behaviour.slots is not None and self.active >= self.behaviour.slots
            if waits:
                self._waiting.append(turn)
            else:
                self.active += 1
            self.most_streams = max(self.most_streams, self.active + len(self._waiting))
        if waits:
            turn.wait()
        try:
            yield time.monotonic() if waits else arrived
        finally:
            with self._lock:
                if self._waiting:
                    self._waiting.popleft().set()
                else:
                    self.active -= 1


def _check_fields(api, body, how):
    if not isinstance(body, dict):
        raise _Refusal(400, "The body must be a JSON object.")
    if unknown := set(body) - ({*_FIELDS[api], *how.more_fields} - set(how.refused_fields)):
        raise _Refusal(400, f"Extra inputs are not permitted: {', '.join(sorted(unknown))}")
    if body.get("model") not in how.models:
        raise _Refusal(404, f"The model `{body.get('model')}` does not exist.")
    if body.get("stream_options") and not body.get("stream"):
        raise _Refusal(400, "Stream options can only be defined when `stream=True`.")
    if api == "chat":
        messages = body.get("messages")
        if not messages or not all(isinstance(each, dict) and "role" in each for each in messages):
            raise _Refusal(400, "messages must be a list of objects with a role.")
    elif not (prompt := body.get("prompt")) or not (
        isinstance(prompt, str) or all(type(each) is int and each >= 0 for each in prompt)
    ):
        raise _Refusal(400, "prompt must be text or token ids.")


def _prompt_tokens(exchange, how):
    prompt = exchange.prompt
    if not isinstance(prompt, str):
        return prompt
    added = how.template_tokens if exchange.api == "chat" else how.bos_tokens
    return ["<s>"] * added + list(how.tokenize(prompt))


def _answer(exchange, most, how):
    prompt = exchange.prompt
    length = how.natural_tokens
    words = []
    if how.nonsense:
        words = [f"zx{zlib.crc32(f'{prompt}{each}'.encode()) % 7}q" for each in range(length)]
    elif how.answer:
        words = how.answer(prompt).split()
        length = len(words)
    elif isinstance(prompt, str) and (keys := [key for key in _KNOWLEDGE if key in prompt]):
        words = _KNOWLEDGE[keys[0]].split()
    if how.reasoning_field and exchange.api == "chat":
        words = ["hmm"] * how.reasoning_tokens + words
        length += how.reasoning_tokens
    length = max(length, exchange.body.get("min_tokens", 0))
    length = most if exchange.body.get("ignore_eos") else min(length, most)
    if exchange.fault == "early_eos":
        length = max(length // 2, 1)
    return [f" {word}" for word in (words + ["la"] * length)[:length]]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(OSError):  # Tests kill the client.
            super().handle()

    def log_message(self, *arguments):
        pass

    def do_GET(self):
        how = self.server.behaviour
        self.server.gets.append(self.path)
        card = {"object": "model", "owned_by": how.owned_by, "max_model_len": how.context}
        models = {"object": "list", "data": [{"id": name, **card} for name in how.models]}
        pages = {"/health": {}, "/v1/models": models, **how.pages}
        try:
            self._admit(self.path in pages)
            self._reply(200, pages[self.path])
        except _Refusal as refusal:
            self._reply(refusal.args[0], _error(*refusal.args))

    def do_POST(self):
        content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        arrived = time.monotonic()
        api = _PATHS.get(self.path)
        try:
            self._admit(api in self.server.behaviour.apis)
            if self.headers.get_content_type() != "application/json":
                raise _Refusal(400, "Unsupported Media Type: only application/json is allowed.")
            exchange, answer, reason = self.server.accept(api, json.loads(content), arrived)
            if exchange.fault == "http_500":
                raise _Refusal(500, "The engine is dead.")
        except _Refusal as refusal:
            return self._reply(refusal.args[0], _error(*refusal.args))
        except (ValueError, TypeError) as error:
            return self._reply(400, _error(400, str(error)))
        return (self._stream if exchange.body.get("stream") else self._whole)(
            exchange, answer, reason
        )

    def _admit(self, exists):
        how = self.server.behaviour
        if time.monotonic() < self.server.started + how.ready_after:
            raise _Refusal(503, "Loading model")
        is_guarded = how.key and self.path.startswith("/v1")
        if is_guarded and self.headers.get("Authorization") != f"Bearer {how.key}":
            raise _Refusal(401, "Unauthorized")
        if not exists:
            raise _Refusal(404, "Not Found")

    def _reply(self, status, body):
        content = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def _generate(self, exchange, answer):
        """Yields each chunk's field and text when it is due. The first token comes alone."""
        how = self.server.behaviour
        thoughts = how.reasoning_tokens if how.reasoning_field and exchange.api == "chat" else 0
        with self.server.slot(exchange.arrived) as due:
            due += how.ttft * (1 - exchange.cached_tokens / exchange.prompt_tokens)
            text = ""
            for index, token in enumerate(answer):
                if exchange.fault not in (None, "early_eos") and index == len(answer) // 2:
                    return
                text += token
                if index % how.tokens_per_chunk == 0 or index + 1 in (thoughts, len(answer)):
                    if (wait := due - time.monotonic()) > 0:
                        time.sleep(wait)
                    exchange.writes.append(time.monotonic())
                    yield how.reasoning_field if index < thoughts else "content", text, index + 1
                    text = ""
                due += how.tpot + how.tpot_per_stream * (self.server.active - 1)

    def _usage(self, exchange):
        usage = {
            "prompt_tokens": exchange.prompt_tokens,
            "completion_tokens": exchange.output_tokens,
            "total_tokens": exchange.prompt_tokens + exchange.output_tokens,
        }
        if self.server.behaviour.reports_cached_tokens:
            usage["prompt_tokens_details"] = {"cached_tokens": exchange.cached_tokens}
        return usage

    def _whole(self, exchange, answer, reason):
        message = collections.defaultdict(str, role="assistant")
        for field, text, _ in self._generate(exchange, answer):
            message[field] += text
        if exchange.fault == "error_event":
            return self._reply(500, _error(500, "The engine is dead."))
        if exchange.fault not in (None, "early_eos"):
            return self._break_off(exchange.fault)
        is_chat = exchange.api == "chat"
        said = {"message": {"content": None, **message}} if is_chat else {"text": "".join(answer)}
        body = {"id": "cmpl-1", "created": int(time.time()), "model": exchange.body["model"]}
        body["object"] = "chat.completion" if is_chat else "text_completion"
        body["choices"] = [{"index": 0, **said, "finish_reason": reason}]
        if self.server.behaviour.usage != "never":
            body["usage"] = self._usage(exchange)
        return self._reply(200, body)

    def _stream(self, exchange, answer, reason):
        how, is_chat = self.server.behaviour, exchange.api == "chat"
        wants_usage = (exchange.body.get("stream_options") or {}).get("include_usage")
        usage = {"usage": self._usage(exchange)} if wants_usage else {}
        head = {"id": "cmpl-1", "created": int(time.time()), "model": exchange.body["model"]}
        head["object"] = "chat.completion.chunk" if is_chat else "text_completion"
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        if is_chat and how.role_chunk:
            delta = {"role": "assistant", "content": ""}
            self._event({**head, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]})
        with contextlib.closing(self._generate(exchange, answer)) as chunks:
            for field, text, count in chunks:
                is_last = count == len(answer)
                said = {"delta": {field: text}} if is_chat else {"text": text}
                choice = {"index": 0, **said, "finish_reason": reason if is_last else None}
                more = usage if is_last and how.usage == "with_choices" else {}
                self._event({**head, "choices": [choice], **more})
        if exchange.fault in ("cut", "stall"):
            return self._break_off(exchange.fault)
        if exchange.fault == "error_event":
            self._event(_error(500, "The engine is dead."))
        elif exchange.fault != "unfinished" and usage and how.usage == "alone":
            self._event({**head, "choices": [], **usage})
        if exchange.fault != "unfinished":
            self._chunk(b"data: [DONE]\n\n")
        return self._chunk(b"")

    def _break_off(self, fault):
        self.close_connection = True
        hang_up = select.poll()
        hang_up.register(self.connection, select.POLLIN)
        while fault == "stall" and not self.server.closing.is_set() and not hang_up.poll(50):
            pass

    def _event(self, body):
        self._chunk(f"data: {json.dumps(body)}\n\n".encode())

    def _chunk(self, content):
        self.wfile.write(b"%x\r\n%b\r\n" % (len(content), content))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=0)
    parser.add_argument("behaviour", type=json.loads, nargs="?", default={})
    arguments = parser.parse_args()
    server = LlmServer(arguments.port, **arguments.behaviour)
    print(server.url, flush=True)
    server.serve_forever()
