"""Steps of different sessions run in one batch, and each gives what it would alone."""

import contextlib
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch

import kiln
from tests.conformance import test_generation
from tests.support.binaries import Server
from tests.support.crowd import MAX_ROUNDS, Crowd
from tests.support.decoders import VOCABULARY, BufferDecoder, Recurrent, Total
from tests.support.tolerance import assert_same


@pytest.fixture
def crowd(binaries, device, tmp_path):
    with (
        Server(binaries, device, tmp_path, "--metrics-listen", "127.0.0.1:0") as server,
        contextlib.closing(Crowd(server, tmp_path)) as crowd,
    ):
        yield crowd


def together(crowd, calls):
    with ThreadPoolExecutor(len(calls)) as pool, crowd.holding(len(calls)):
        return [pool.submit(call) for call in calls]


def until_batched(take_round):
    """`take_round(number)` says whether it ran as a batch. The first ones prepare for that."""
    for number in range(MAX_ROUNDS):
        if take_round(number):
            return
        time.sleep(0.01 * number)
    raise AssertionError("the steps never ran together")


def in_one_batch(results):
    return all(result.timings.batch_size == len(results) for result in results)


def test_steps_of_different_lengths(crowd, tmp_path):
    model = crowd.client.load(BufferDecoder().save(tmp_path / "m.pt2"), precision="exact")
    sessions = [(model.session(), BufferDecoder(), length) for length in (2, 5, 7)]
    random = torch.Generator().manual_seed(0)

    def take_round(end, _):
        places = [torch.arange(end - n, end) for _, _, n in sessions]
        inputs = [(torch.randint(61, (1, len(x)), generator=random), x) for x in places]
        calls = [partial(own[0].run, *x) for own, x in zip(sessions, inputs, strict=True)]
        results = [future.result() for future in together(crowd, calls)]
        for result, (_, module, _), x in zip(results, sessions, inputs, strict=True):
            assert_same(result.value, module(*x))
        return in_one_batch(results)

    # Padding would be written past the cache's end, or over what the last steps read.
    for end in (48, 14, 7, 30):
        until_batched(partial(take_round, end))


def test_state_that_grows_is_cut_to_each_session(crowd, tmp_path):
    model = crowd.client.load(Recurrent().save(tmp_path / "m.pt2"))
    feed, x = {"next": "state", "present": "past"}, torch.tensor([1.0, 10.0])

    def take_round(_):
        sessions = {length: model.session(feed) for length in (3, 5, 8)}
        for length, session in sessions.items():
            session(0 * x, past=torch.ones(2, length))
        calls = [partial(session.run, x) for session in sessions.values()]
        results = [future.result() for future in together(crowd, calls)]
        for result, (length, session) in zip(results, sessions.items(), strict=True):
            assert_same(result.value["y"], length + 2 * x)
            assert_same(session(x)["y"], length + 5 * x)
        return in_one_batch(results)

    until_batched(take_round)


def test_a_failed_batch_applies_the_others_once(crowd, tmp_path):
    """The state is large enough to be written in place when a step runs alone."""
    model = crowd.client.load(Total(size=1 << 18).save(tmp_path / "m.pt2"))
    sessions, taken = [model.session() for _ in range(4)], []

    def step(places):
        taken.append(len(taken))
        calls = [partial(sessions[i].run, [1.0 + i], [place]) for i, place in enumerate(places)]
        return together(crowd, calls)

    until_batched(lambda number: in_one_batch([x.result() for x in step([number] * 4)]))
    *good, bad = step([len(taken)] * 3 + [1 << 20])
    with pytest.raises(kiln.KilnError, match="out of range"):
        bad.result()
    for i, future in enumerate(good):
        assert [float(x.sum()) for x in future.result().value] == [(1 + i) * len(taken)] * 2


def test_answers_join_and_leave_a_batch(crowd, tmp_path):
    module = BufferDecoder()
    model = crowd.client.load(module.save(tmp_path / "m.pt2"), precision="exact")
    requests = [([3], 6), ([14], 9), ([15], 4), ([9, 2, 6], 7)]
    expected = [module.greedy(*request) for request in requests]

    def take_round(_):
        answers = [model.generate(prompt, max_new_tokens=count) for prompt, count in requests]
        futures = together(crowd, [partial(list, answer) for answer in answers])
        assert [future.result() for future in futures] == expected
        return all(answer.timings.batch_size >= 3 for answer in answers[:3])

    until_batched(take_round)


def test_a_failed_batch_leaves_the_others_caches_right(crowd, device, tmp_path):
    """A GPU writes so large a cache where it lies, also in a batch and in its spare place."""
    if device not in ("mocked", "cuda"):
        pytest.skip("a batch would have to copy the cache, which is not worth it")

    def decoder():
        return BufferDecoder(capacity=1 << 13)

    model = crowd.client.load(decoder().save(tmp_path / "m.pt2"), precision="exact")
    sessions, taken = [(model.session(), decoder()) for _ in range(3)], []

    def step(last_token):
        taken.append(place := torch.arange(2) + 2 * len(taken))
        inputs = [(torch.tensor([[len(taken), token]]), place) for token in (1, 2, last_token)]
        calls = [partial(own.run, *x) for (own, _), x in zip(sessions, inputs, strict=True)]
        futures = together(crowd, calls)
        for future, (_, module), x in zip(futures, sessions, inputs, strict=True):
            if x[0].max() < VOCABULARY:
                assert_same(future.result().value, module(*x))
        return futures

    until_batched(lambda _: in_one_batch([x.result() for x in step(3)]))
    with pytest.raises(kiln.KilnError, match="out of range"):
        step(VOCABULARY)[-1].result()
    taken.append(place := torch.arange(2) + 2 * len(taken))
    for own, module in sessions[:2]:
        assert_same(own(torch.tensor([[4, 5]]), place), module(torch.tensor([[4, 5]]), place))


def test_a_short_answer_takes_a_longer_cache_to_join_a_batch(crowd, device):
    test_generation.skip_on_the_emulator(device)
    net, prompt = test_generation.build("llama"), test_generation.PROMPT
    model = crowd.client.compile_generator(net, max_length=1024, precision="exact")
    tokens = test_generation.expected("llama", 300)

    def take_round(_):
        with model.session() as long, model.session() as short:
            list(long.generate(prompt + tokens[:279], max_new_tokens=1))
            list(short.generate(prompt, max_new_tokens=1))
            answers = [session.generate(max_new_tokens=20) for session in (long, short)]
            futures = together(crowd, [partial(list, answer) for answer in answers])
            assert [future.result() for future in futures] == [tokens[280:], tokens[1:21]]
            return in_one_batch(answers)

    until_batched(take_round)
