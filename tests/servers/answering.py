"""An OpenAI-style server whose answers a test chooses."""

import json
import math
import re
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Said:
    content: str | None = None
    reasoning: str = ""
    # Each is a name and its arguments as text.
    calls: list = field(default_factory=list)
    finish: str = "stop"
    status: int = 200
    # For each word, the chance of it and of other words. By default it is sure of each.
    chances: dict = field(default_factory=dict)


class AnsweringServer(ThreadingHTTPServer):
    request_queue_size = 512

    def __init__(self, answer, logprobs=True, delay_s=0.0):
        """`answer` takes the last message, and gives a text or a Said."""
        super().__init__(("127.0.0.1", 0), Handler)
        self.answer, self.logprobs, self.delay_s = answer, logprobs, delay_s
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        # Without the probes.
        self.bodies, self.keys = [], set()
        self.in_flight = self.peak = 0
        self.lock = threading.Lock()

    def server_bind(self):
        self.socket.bind(self.server_address)  # Not HTTPServer's, which looks its own name up.
        self.server_address = self.socket.getsockname()

    def finish_request(self, request, client_address):
        with suppress(OSError):
            super().finish_request(request, client_address)

    @property
    def prompts(self):
        return [prompt_of(body) for body in self.bodies]


def prompt_of(body):
    return body.get("prompt") or body["messages"][-1]["content"]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def send(self, status, text):
        self.send_response(status)
        self.send_header("content-length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def do_GET(self):
        self.send(200, json.dumps({"data": [{"id": "answering"}]}))

    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        server.keys.update(self.headers.get_all("authorization", ()))
        if body.get("logprobs") and not server.logprobs:
            return self.send(400, '{"error": "logprobs are not supported"}')
        # Probes, and the synthetic prompts of a study's cells, which open with a nonce.
        if body["max_tokens"] <= 2 or re.match(r"\d{12}", prompt_of(body)):
            time.sleep(0.04)
            return self.send(200, stream(Said("word " * body["max_tokens"], finish="length"), body))
        with server.lock:
            server.bodies.append(body)
            server.in_flight += 1
            server.peak = max(server.peak, server.in_flight)
        time.sleep(server.delay_s)
        said = server.answer(prompt_of(body))
        said = Said(said) if isinstance(said, str) else said
        with server.lock:
            server.in_flight -= 1
        if said.status != 200:
            return self.send(said.status, json.dumps({"error": said.content}))
        return self.send(200, stream(said, body))


def stream(said, body):
    def words(text):
        return re.findall(r"\s*\S+", text or "")

    choices = [{"delta": {"content": None, "reasoning": word}} for word in words(said.reasoning)]
    for place, word in enumerate(words(said.content)):
        choice = {"text": word} if "prompt" in body else {"delta": {"content": word}}
        chances = said.chances.get(place, {word: 1.0})
        top = [{"token": token, "logprob": math.log(chance)} for token, chance in chances.items()]
        entry = {"token": word, "logprob": math.log(chances[word]), "top_logprobs": top}
        choices.append(choice | ({"logprobs": {"content": [entry]}} if "logprobs" in body else {}))
    for index, (name, arguments) in enumerate(said.calls):
        pieces = [{"name": name}, {"arguments": arguments[:3]}, {"arguments": arguments[3:]}]
        choices += [{"delta": {"tool_calls": [{"index": index, "function": p}]}} for p in pieces]
    usage = {"prompt_tokens": 10 + len(prompt_of(body).split()), "completion_tokens": len(choices)}
    events = [{"choices": [choice]} for choice in choices]
    events.append({"choices": [{"delta": {}, "finish_reason": said.finish}], "usage": usage})
    return "".join(f"data: {json.dumps(each)}\n\n" for each in events) + "data: [DONE]\n\n"
