"""The figures for one size of decoder.

Each is a generator. It first gives the preparation that it needs, and is sent the results. Then it
measures Kiln and gives lines of text.
"""

import functools
import itertools
import statistics
import threading
import time
from collections.abc import Callable, Generator
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import torch

import kiln
from bench.generate import callers, decoders
from bench.generate.preparation import TorchStep, Upload
from tests.support.binaries import Server

T = TypeVar("T")
Figure = Generator[list[Upload | TorchStep] | str, Any, None]

BYTES_PER_SECOND = 3e12  # An H100's.
CALLERS = 32
TUNING_S = 120
PROMPT_PAUSE_S = 0.1
RUNS_BEFORE_TUNING = 32  # Of a plan.


@dataclass(frozen=True)
class Lengths:
    position: int = 512
    answer: int = 128
    long_prompt: int = 4096

    @property
    def capacity(self) -> int:
        return 2 * self.position


def against(kiln_us: float, torch_us: float | None) -> str:
    peer = f"; PyTorch {torch_us:,.0f} µs, {torch_us / kiln_us:.2f}x" if torch_us else ""
    return f"Kiln {kiln_us:,.0f} µs{peer}"


class Figures:
    def __init__(self, size: str, server: Server, client: kiln.Client, lengths: Lengths) -> None:
        self.size, self.server, self.client, self.lengths = size, server, client, lengths
        self.upload = Upload(size, lengths.capacity)
        self.step = TorchStep(size, lengths.capacity, range(lengths.position, lengths.position + 1))

    def prompt(self, length: int, seed: int = 0) -> list[int]:
        random = torch.Generator().manual_seed(seed)
        vocabulary = decoders.SIZES[self.size].vocabulary
        return torch.randint(vocabulary, (length,), generator=random).tolist()

    def once_tuned(self, run: Callable[[], T]) -> T:
        """The result of the first `run` during which the server compiles and tunes nothing."""
        deadline = time.monotonic() + TUNING_S
        while True:
            before, result, after = self.client.status(), run(), self.client.status()
            if after.plans_compiled == before.plans_compiled and not after.plans_in_progress:
                return result
            while self.client.status().plans_in_progress:
                time.sleep(0.05)
            if time.monotonic() > deadline:
                raise TimeoutError(f"the server still compiles after {TUNING_S} s")

    def gap_us(self, digest: str) -> tuple[float, list[int]]:
        """The mean time between tokens, and the prompt with its answer."""
        model, prompt = self.client.load(digest), self.prompt(self.lengths.position)

        def run() -> list[tuple[float, int]]:
            answer = model.generate(prompt, max_new_tokens=self.lengths.answer)
            return [(time.perf_counter(), token) for token in answer]

        arrivals = self.once_tuned(run)
        gap = (arrivals[-1][0] - arrivals[0][0]) / (len(arrivals) - 1)
        return 1e6 * gap, prompt + [token for _, token in arrivals]

    def crowded_gap_us(self, digest: str, count: int) -> float:
        """The mean time between tokens of so many callers, each at another position."""
        position = self.lengths.position
        lengths = [position // 2 + i * position // (2 * count) for i in range(count)]
        requests = [(self.prompt(length, seed), position) for seed, length in enumerate(lengths)]
        times = self.once_tuned(lambda: callers.token_times(self.server, digest, requests))
        return 1e6 * (callers.mean_gap_while_all_run(times) or float("nan"))

    def check(self, tokens: list[int], weights: str = "bf16") -> None:
        """Each token of the answer must be eager's choice, or score within rounding of it."""
        with torch.device(self.server.device), torch.no_grad():
            module, start = decoders.decoder(self.size, 1, self.lengths.capacity, weights), 0
            for end in range(self.lengths.position, len(tokens)):
                logits = module(torch.tensor([tokens[start:end]]), torch.arange(start, end))[0]
                if logits.max() - logits[tokens[end]] > logits.float().std() / 4:
                    raise AssertionError(f"token {end} is not the one that eager gives")
                start = end
        del module
        torch.cuda.empty_cache()

    def first_token(self) -> Figure:
        (digest,) = yield [self.upload]
        model, start = self.client.load(digest), time.perf_counter()
        next(model.generate(self.prompt(self.lengths.position), max_new_tokens=1))
        yield f"first token after the upload: {time.perf_counter() - start:.2f} s"

    def one_caller(self) -> Figure:
        digest, torch_us = yield [self.upload, self.step]
        gap_us, tokens = self.gap_us(digest)
        self.check(tokens)
        least = decoders.bytes_per_token(self.size, 1, self.lengths.position) / BYTES_PER_SECOND
        yield f"between tokens: {against(gap_us, torch_us)}; floor {1e6 * least:,.0f} µs"

    def _from_transformers(self, form: Any, text: str) -> Figure:
        digest, torch_us = yield [replace(self.upload, form=form), self.step]
        yield f"from {text}: {against(self.gap_us(digest)[0], torch_us)}"

    compile_generator = functools.partialmethod(
        _from_transformers, "compile_generator", "compile_generator()"
    )
    transformers = functools.partialmethod(
        _from_transformers, "transformers", "transformers' export"
    )

    def _narrow(self, weights: str) -> Figure:
        upload, step = replace(self.upload, weights=weights), replace(self.step, weights=weights)
        digest, torch_us, wide = yield [upload, step, self.upload]
        gap_us, tokens = self.gap_us(digest)
        yield f"{weights}, between tokens: {against(gap_us, torch_us)}"
        self.check(tokens, weights)
        narrow_us, wide_us = (self.crowded_gap_us(x, CALLERS // 2) for x in (digest, wide))
        yield f"{weights}, {CALLERS // 2} callers: {narrow_us:,.0f} µs; bfloat16 {wide_us:,.0f} µs"

    int8 = functools.partialmethod(_narrow, "int8")
    int4 = functools.partialmethod(_narrow, "int4")

    def long_prompt(self) -> Figure:
        prompt = self.prompt(self.lengths.position)
        digest, torch_us = yield [self.upload, replace(self.step, positions=range(len(prompt)))]
        model = self.client.load(digest)

        def time_us() -> float:
            start = time.perf_counter()
            next(model.generate(prompt, max_new_tokens=1))
            return 1e6 * (time.perf_counter() - start)

        times = self.once_tuned(lambda: [time_us() for _ in range(2 * RUNS_BEFORE_TUNING)])
        yield f"a prompt of {len(prompt)}: {against(statistics.median(times), torch_us)}"

    def many_callers(self) -> Figure:
        digest, torch_us = yield [self.upload, replace(self.step, batch=CALLERS)]
        yield f"{CALLERS} callers: {against(self.crowded_gap_us(digest, CALLERS), torch_us)}"

    def saturation(self) -> Figure:
        (digest,) = yield [self.upload]
        count = self.lengths.answer
        requests = [(self.prompt(count, seed), count) for seed in range(4 * CALLERS)]

        def tokens_per_second() -> float:
            start = time.perf_counter()
            times = callers.token_times(self.server, digest, requests)
            return sum(map(len, times)) / (time.perf_counter() - start)

        rate = self.once_tuned(tokens_per_second)
        yield f"{len(requests)} callers, {count} in and out: {rate:,.0f} tokens/s"

    def beside_long_prompts(self) -> Figure:
        length = self.lengths.long_prompt
        (digest,) = yield [replace(self.upload, capacity=length + 8)]
        model = self.client.load(digest)
        requests = [
            (self.prompt(self.lengths.answer, seed), self.lengths.position) for seed in range(8)
        ]
        prompt, done = self.prompt(length), threading.Event()

        def send_prompts() -> None:
            while not done.wait(PROMPT_PAUSE_S):
                next(model.generate(prompt, max_new_tokens=1))

        def gaps() -> list[float]:
            times = callers.token_times(self.server, digest, requests)
            return sorted(b - a for own in times for a, b in itertools.pairwise(own))

        (sender := threading.Thread(target=send_prompts)).start()
        try:
            measured = self.once_tuned(gaps)
        finally:
            done.set()
            sender.join()
        median, p99 = (1e6 * measured[len(measured) * share // 100] for share in (50, 99))
        yield f"beside prompts of {length}, µs between tokens: median {median:,.0f}, p99 {p99:,.0f}"
