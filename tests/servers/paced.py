"""An OpenAI-style server with known timing and a prefix cache, which records what it was sent.

Run as a program it stands in for `llama-server`, and takes its behaviour as JSON from FAKE_ENGINE.
"""

import json
import math
import os
import signal
import socket
import struct
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

TEMPLATE_TOKENS = 10


@dataclass
class Behaviour:
    ttft_s: float = 0.01
    gap_s: float = 0.002
    # Requests served at once; the rest queue.
    slots: int = 10_000
    tokens_a_word: int = 1
    caches: bool = True
    usage: bool = True
    # Cache hits on the Prometheus page, as vLLM has by default, and not in replies.
    hits_in_metrics: bool = False
    # The page's counts of requests and tokens, as a multiple of the truth. None for no counts.
    counts: float | None = None
    # Each reading of the page comes from another process, as behind a load balancer.
    replicas: bool = False
    # More fields for each entry of /v1/models, and more JSON pages by their path.
    card: dict = field(default_factory=dict)
    pages: dict = field(default_factory=dict)
    # After this many requests, every page gives HTTP 500.
    sick_after: int | None = None
    streams: bool = True
    # Like a gateway that tidies prompts, it drops their first word.
    strips_nonce: bool = False
    echoes_in_errors: bool = False
    cut_prompts_to: int | None = None
    ignores_limit: bool = False
    refused_fields: list = field(default_factory=list)
    models: list = field(default_factory=lambda: ["paced"])
    # Bytes to send, again and again, in place of an answer.
    endless: str | None = None
    endless_pause_s: float = 0.0
    # How long after [DONE] the HTTP body ends.
    linger_s: float = 0.0
    # This request is read, held for a while, and answered with a reset.
    reset_request: int | None = None
    keep_alive_s: float | None = None
    # As an engine only.
    loading_s: float = 0.0
    exit_at_start: bool = False
    die_at_request: int | None = None
    prints_requests: bool = False
    ignores_sigterm: bool = False
    journal: str | None = None
    host: str = "127.0.0.1"
    log: str = ""
    # Its speed follows its flags: see follow_flags.
    tunable: bool = False


@dataclass
class Seen:
    at: float
    path: str
    headers: dict
    body: dict
    port: int

    @property
    def prompt(self):
        contents = [each["content"] for each in self.body.get("messages", ())]
        return self.body.get("prompt") or " ".join(map(str, contents))


class PacedServer(ThreadingHTTPServer):
    request_queue_size = 2048

    def __init__(self, behaviour, host="127.0.0.1", port=0, tls=None):
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, port), Handler)
        self.behaviour, self.tls = behaviour, tls
        self.seen, self.prefixes = [], set()
        self.in_flight = self.peak = self.hits = self.prompt_tokens = 0
        self.requests = self.output_tokens = 0
        self.asked, self.keys = [], set()
        self.lock, self.slots = threading.Lock(), threading.Semaphore(behaviour.slots)
        self.ready_at = time.monotonic() + behaviour.loading_s
        self.port = self.server_address[1]
        authority = f"[{host}]" if ":" in host else host
        self.url = f"{'https' if tls else 'http'}://{authority}:{self.port}"

    def server_bind(self):
        # Not HTTPServer's, which looks its own name up.
        self.socket.bind(self.server_address)
        self.server_address = self.socket.getsockname()

    def finish_request(self, request, client_address):
        with suppress(OSError):
            request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self.tls:
                request = self.tls.wrap_socket(request, server_side=True)
            with request:
                request.settimeout(self.behaviour.keep_alive_s)
                super().finish_request(request, client_address)

    @property
    def measured(self):
        """What was sent, without the one-token probes."""
        return [each for each in self.seen if limit_of(each.body) > 1]

    def metrics_page(self):
        behaviour = self.behaviour
        counters = {"prefix_cache_hits": self.hits, "prompt_tokens": self.prompt_tokens}
        if behaviour.counts:
            counters |= {"request_success": self.requests, "generation_tokens": self.output_tokens}
        values = {f"{k}_total": v * (behaviour.counts or 1) for k, v in counters.items()}
        values["num_requests_running"] = min(self.in_flight, behaviour.slots)
        values["num_requests_waiting"] = max(0, self.in_flight - behaviour.slots)
        page = "".join(f'vllm:{name}{{engine="0"}} {value}\n' for name, value in values.items())
        return page + f"process_start_time_seconds {len(self.asked) * behaviour.replicas}\n"

    def cached_words(self, words):
        """Blocks of 8 words, each known by all that came before it."""
        blocks = [hash(tuple(words[:end])) for end in range(8, min(len(words), 2000) + 1, 8)]
        hits = sum(block in self.prefixes for block in blocks)
        self.prefixes.update(blocks if self.behaviour.caches else ())
        return 8 * hits


def whole_answer(seen, behaviour):
    if seen.body["stream"] or "stream_options" in seen.body:
        return 400, {"error": "streaming is not supported"}
    count = limit_of(seen.body)
    time.sleep(behaviour.ttft_s + count * behaviour.gap_s)
    usage = {
        "prompt_tokens": TEMPLATE_TOKENS + len(seen.prompt.split()),
        "completion_tokens": count,
    }
    choice = {"message": {"content": " word" * count}, "finish_reason": "length"}
    return 200, {"choices": [choice], "usage": usage}


def limit_of(body):
    return body.get("max_tokens") or body["max_completion_tokens"]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def reply(self, status, body):
        data = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response(status)
        self.send_header("content-length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def do_GET(self):
        server, behaviour = self.server, self.server.behaviour
        server.asked.append(self.path)
        server.keys.update(self.headers.get_all("authorization", ()))
        pages = {"/props": {"build_info": "fake"}} | behaviour.pages
        if len(server.seen) > (behaviour.sick_after or len(server.seen)):
            return self.reply(500, {"error": "the engine is dead"})
        if self.path == "/metrics" and (behaviour.hits_in_metrics or behaviour.counts):
            return self.reply(200, server.metrics_page())
        models = {"data": [{"id": name} | behaviour.card for name in behaviour.models]}
        return self.reply(200, pages.get(self.path, models))

    def do_POST(self):
        server, behaviour = self.server, self.server.behaviour
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if "completions" not in self.path:
            server.prefixes.clear()
            server.asked.append(self.path)
            return self.reply(200, {"success": True})
        headers = {name.lower(): value for name, value in self.headers.items()}
        seen = Seen(time.monotonic(), self.path, headers, body, self.client_address[1])
        if seen.at < server.ready_at:
            return self.reply(503, {"error": {"message": "Loading model"}})
        with server.lock:
            server.seen.append(seen)
            if behaviour.prints_requests:
                print("Error with prompt", body, flush=True)
            if len(server.seen) == behaviour.die_at_request:
                print("CUDA error: out of memory", flush=True)
                os._exit(7)
            if behaviour.journal:
                with Path(behaviour.journal).open("a") as journal:
                    print(json.dumps({"pid": os.getpid(), "tokens": limit_of(body)}), file=journal)
        if len(server.seen) == behaviour.reset_request:
            time.sleep(0.5)
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            raise ConnectionAbortedError
        if behaviour.echoes_in_errors:
            return self.reply(422, {"detail": [{"msg": "not allowed", "input": body["messages"]}]})
        if refused := set(body) & set(behaviour.refused_fields):
            return self.reply(422, {"detail": f"Unexpected fields: {refused}"})
        if not behaviour.streams:
            return self.reply(*whole_answer(seen, behaviour))
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        while behaviour.endless and limit_of(body) > 1:
            self.write_chunk(behaviour.endless.encode())
            time.sleep(behaviour.endless_pause_s)
        with server.lock:
            server.in_flight += 1
            server.peak = max(server.peak, server.in_flight)
        with server.slots:
            closing = self.stream(seen)
        with server.lock:
            server.in_flight -= 1
        self.write_chunk(closing)
        time.sleep(behaviour.linger_s)
        self.write_chunk(b"")
        return None

    def write_chunk(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def stream(self, seen):
        behaviour, began = self.server.behaviour, time.monotonic()
        words = seen.prompt.split()
        with self.server.lock:
            cached = (
                self.server.cached_words(words[behaviour.strips_nonce :]) * behaviour.tokens_a_word
            )
        prompt_tokens = TEMPLATE_TOKENS + len(words) * behaviour.tokens_a_word
        count = limit_of(seen.body) + 5 * behaviour.ignores_limit
        with self.server.lock:
            self.server.hits += cached
            self.server.prompt_tokens += prompt_tokens
            self.server.requests += 1
            self.server.output_tokens += count
        token = {"text": " word"} if "prompt" in seen.body else {"delta": {"content": " word"}}
        for index in range(count):
            time.sleep(
                max(0, began + behaviour.ttft_s + index * behaviour.gap_s - time.monotonic())
            )
            self.write_chunk(event({"choices": [token]}))
        usage = {
            "prompt_tokens": min(prompt_tokens, behaviour.cut_prompts_to or prompt_tokens),
            "completion_tokens": count,
            "prompt_tokens_details": None
            if behaviour.hits_in_metrics
            else {"cached_tokens": cached},
        }
        finish = {
            "choices": [{"finish_reason": "length"}],
            "usage": (behaviour.usage and usage) or None,
        }
        return event(finish) + b"data: [DONE]\n\n"


def event(data):
    return f"data: {json.dumps(data)}\n\n".encode()


def pace_at(slots, batch, threads):
    """Seconds between tokens. More slots serve more at once, and each more slowly."""
    off_best = 0.12 * math.log2(batch / 256) ** 2 + 0.2 * math.log2(threads / 4) ** 2
    return 0.004 * (1 + slots / 8) * (1 + off_best)


def follow_flags(behaviour):
    def flag(name, otherwise):
        return int(sys.argv[sys.argv.index(name) + 1]) if name in sys.argv else otherwise

    slots, batch = flag("--parallel", 1), flag("--batch-size", 1024)
    behaviour.slots, behaviour.gap_s = slots, pace_at(slots, batch, flag("--threads", 2))
    behaviour.exit_at_start = slots * batch >= 16_384


def act_as_engine():
    behaviour = Behaviour(**json.loads(os.environ.get("FAKE_ENGINE", "{}")))
    if behaviour.tunable:
        follow_flags(behaviour)
    print("started with", sys.argv[1:], "and token", os.environ.get("HF_TOKEN"), flush=True)
    print(behaviour.log, "on GPUs", os.environ.get("CUDA_VISIBLE_DEVICES"), flush=True)
    if behaviour.exit_at_start:
        sys.exit("failed to load the model: bad magic")
    if behaviour.ignores_sigterm:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    # Like Ray's workers, this child is in no group that a signal to the engine would reach.
    subprocess.Popen(
        ["sleep", "600"],
        start_new_session=True,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    port = int(sys.argv[sys.argv.index("--port") + 1])
    told = sys.argv[sys.argv.index("--host") + 1] if "--host" in sys.argv else behaviour.host
    PacedServer(
        behaviour, told if behaviour.host == Behaviour.host else behaviour.host, port
    ).serve_forever()


if __name__ == "__main__":
    act_as_engine()
