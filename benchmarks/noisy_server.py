"""A simulated engine whose mean behaviour is known, and which counts the time it is busy.

Prefill runs one request at a time. Decode is batched, and slows as the batch grows. The speeds
are those of a 12B model on an H100, for prompts and answers at a fraction of their size.
"""

import asyncio
import json
import math
import random
import re
import selectors
import threading
from dataclasses import dataclass

PREFILL_TOKENS_PER_S, TOKEN_S, FIXED_TTFT_S = 20_500, 0.0124, 0.09
SLOWDOWN_A_REQUEST = 0.02
# Of each request by itself; and of a slow drift that all requests share, with its memory.
PREFILL_NOISE, DECODE_NOISE, FIXED_NOISE, DRIFT, DRIFT_KEPT = 0.05, 0.02, 0.10, 0.01, 0.5


@dataclass
class NoisyServer:
    seed: int
    # A token here stands for 1 / `scale` real ones, and time passes `speed` times faster.
    scale: float
    speed: float
    noise: float = 1.0

    def start(self):
        self.rng, self.seen = random.Random(self.seed), set()
        self.active = self.decoding = 0
        self.busy_s = self.busy_since = self.prefill_free_at = self.drift = 0.0
        # epoll rounds waits up to a millisecond, which would bias a noiseless run against the rest.
        self.loop = asyncio.SelectorEventLoop(selectors.SelectSelector())
        server = self.loop.run_until_complete(asyncio.start_server(self.serve, "127.0.0.1", 0))
        threading.Thread(target=self.loop.run_forever, daemon=True).start()
        return f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"

    def factor(self, spread):
        """Log-normal, with a mean of one."""
        spread *= self.noise
        return self.rng.lognormvariate(-(spread**2) / 2, spread)

    async def serve(self, reader, writer):
        try:
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                if head.startswith(b"GET"):
                    writer.write(b"HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\n\r\n")
                    continue
                size = int(re.search(rb"content-length: (\d+)", head)[1])
                body = json.loads(await reader.readexactly(size))
                if not self.active:
                    self.busy_since = self.loop.time()
                self.active += 1
                await self.answer(body, writer)
                self.active -= 1
                if not self.active:
                    self.busy_s += self.loop.time() - self.busy_since
        except asyncio.IncompleteReadError, ConnectionError:
            writer.close()

    async def answer(self, body, writer):
        text, limit = body["messages"][0]["content"], body["max_tokens"]
        prompt_tokens, cached = len(text) // 4, text in self.seen
        self.seen.add(text)
        natural = max(1, round(limit * self.rng.uniform(0.8, 1.0)))
        tokens = limit if body.get("ignore_eos") else natural
        shock = self.rng.gauss(0, DRIFT * self.noise * math.sqrt(1 - DRIFT_KEPT**2))
        self.drift = DRIFT_KEPT * self.drift + shock
        second = (1 + self.drift) / self.speed
        at = self.loop.time()
        if not cached:
            prefill_s = (
                prompt_tokens / self.scale / PREFILL_TOKENS_PER_S * self.factor(PREFILL_NOISE)
            )
            at = self.prefill_free_at = max(at, self.prefill_free_at) + prefill_s * second
        at += FIXED_TTFT_S * self.factor(FIXED_NOISE) * second
        token_s = TOKEN_S / self.scale * self.factor(DECODE_NOISE) * second
        writer.write(b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n")
        for index in range(tokens):
            await asyncio.sleep(at - self.loop.time())
            self.decoding += index == 0
            writer.write(chunk({"choices": [{"delta": {"content": " a"}}]}))
            at += token_s * (1 + SLOWDOWN_A_REQUEST * (self.decoding - 1))
        self.decoding -= 1
        usage = {
            "prompt_tokens": prompt_tokens,
            "completion_tokens": tokens,
            "prompt_tokens_details": {"cached_tokens": prompt_tokens * cached},
        }
        writer.write(chunk({"choices": [{"finish_reason": "stop"}], "usage": usage}) + b"0\r\n\r\n")


def chunk(event):
    data = f"data: {json.dumps(event)}\n\n".encode()
    return b"%x\r\n%s\r\n" % (len(data), data)
