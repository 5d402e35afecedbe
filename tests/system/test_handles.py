"""Tensors that stay on the server, through the Python clients and through plain gRPC."""

import asyncio
import copy

import numpy as np
import pytest
import torch

import kiln
from tests.support.binaries import Server
from tests.support.graphs import adder
from tests.support.waiting import eventually
from tests.system.plain_client import refused

X, SHIFT = np.array([[1, 2, 3]], np.float32), np.array([4, 5])


@pytest.fixture
def remote(private_server):
    with kiln.connect(private_server.address) as client:
        yield client


def failure(function, *arguments):
    with pytest.raises(kiln.KilnError) as caught:
        function(*arguments)
    return f"{caught.value.code.name}: {caught.value}"


def test_a_result_stays_on_the_server_and_feeds_later_calls(remote, graph):
    affine = remote.load(graph("affine"))
    kept = affine.with_options(returns="handle")(torch.from_numpy(X), SHIFT)
    y, total = kept["y"], kept["total"]
    assert (y.dtype, y.shape, total.shape, kept["nothing"]) == ("float32", (1, 3), (), None)
    assert torch.equal(y.fetch(), torch.tensor([[3.0, 5, 7]]))
    assert total.fetch() == 9

    shift = remote.keep(SHIFT)
    assert affine(shift=shift, x=y)["y"].tolist() == [[7, 11, 15]]
    assert affine(X, shift)["total"] == 9
    assert affine.submit(y, shift).result().value["y"].tolist() == [[7, 11, 15]]
    assert affine.warm_up(y, SHIFT).digest == affine.info.digest
    assert affine.explain(y, shift).steps
    assert (remote.status().handles, remote.status().handle_bytes) == (3, 12 + 8 + 16)


def test_tensors_of_any_size_and_programs_of_several_stages(remote, graph):
    double = remote.load(graph("double"), returns="handle")
    for size in (2, 3_000_001):
        x = np.arange(size, dtype=np.float32)
        assert np.array_equal(double(double(x)).fetch(), 4 * x)
        assert np.array_equal(double.with_options(returns=None)(remote.keep(x)), 2 * x)
    count_up = remote.load(graph("count_up"), returns="handle")
    assert count_up(remote.keep(np.array([1, 3]))).fetch().tolist() == [0, 1, 2, 3]
    assert count_up(np.array([0, 0])).fetch().shape == (0,)
    half = torch.tensor([1.5, -2], dtype=torch.bfloat16)
    assert torch.equal(remote.keep(half).fetch(), half)


def test_a_handle_is_checked_as_any_input_is(remote, graph):
    double = remote.load(graph("double"))
    assert "INVALID_ARGUMENT" in failure(double, remote.keep(np.arange(4)))
    assert "INVALID_ARGUMENT" in failure(double, remote.keep(X))
    keeping = double.with_options(returns="handle")
    assert "cannot be handles" in failure(keeping.submit, X[0])


def test_handles_go_when_they_are_released_or_collected(remote, graph):
    double = remote.load(graph("double"), returns="handle")
    x = remote.keep(X[0])
    for _ in range(10):
        x = double(copy.deepcopy(x))
    assert x.fetch().tolist() == [1024, 2048, 3072]
    assert remote.status().handles <= 2
    x.release()
    x.release()
    assert remote.status().handles == remote.status().handle_bytes == 0
    for message in (failure(x.fetch), failure(double, x)):
        assert "NOT_FOUND" in message and "released" in message and "again" in message


def test_closing_a_client_frees_its_collected_handles(remote, private_server):
    async def drop_one():
        async with kiln.aio.connect(private_server.address) as client:
            await client.keep(X)

    with kiln.connect(private_server.address) as client:
        held = client.keep(X)
        client.keep(X)
        assert remote.status().handles == 2
    asyncio.run(drop_one())
    assert remote.status().handles == 1
    del held
    client.close()
    remote.keep(X)
    private_server.stop()
    remote.close()


def test_a_restart_loses_handles_but_not_the_jobs_that_took_them(remote, private_server, graph):
    x = remote.keep(X[0])
    job = remote.load(graph("double")).submit(x)
    private_server.stop()
    private_server.start()
    assert "NOT_FOUND" in failure(x.fetch) and "restart" in failure(x.fetch)
    assert job.result().value.tolist() == [2, 4, 6]


def test_tenants_have_their_own_handles_and_quotas(binaries, tmp_path):
    (tokens := tmp_path / "tokens").write_text(f"red {'r' * 32}\nblue {'b' * 32}\n")
    flags = ["--tokens", str(tokens), "--max-handle-memory", "1KiB"]
    with (
        Server(binaries, "cpu", tmp_path, *flags, "--metrics-listen", "127.0.0.1:0") as server,
        kiln.connect(server.address, token="r" * 32) as red,
        kiln.connect(server.address, token="b" * 32) as blue,
    ):
        x = red.keep(np.arange(100))
        assert "NOT_FOUND" in failure(blue.load(adder(tmp_path, 1)), x)
        assert "--max-handle-memory" in failure(red.keep, np.arange(100))
        assert "--max-handle-memory" in failure(red.load(adder(tmp_path, 1), returns="handle"), x)
        other = blue.keep(np.arange(100))
        assert x.fetch().tolist() == other.fetch().tolist() == list(range(100))
        assert (red.status().handles, server.metrics()["kiln_handle_bytes"]) == (1, 1600)


def test_an_idle_handle_expires(binaries, tmp_path):
    with (
        Server(binaries, "cpu", tmp_path, "--keep-handles", "1") as server,
        kiln.connect(server.address) as remote,
    ):
        x = remote.keep(X)
        eventually(lambda: remote.status().handles == 0)
        assert "expired after 1 s" in failure(x.fetch)


def test_calls_with_handles_keep_to_one_replica(binaries, graph, tmp_path):
    servers = []
    for name in "ab":
        (tmp_path / name).mkdir()
        servers.append(Server(binaries, "cpu", tmp_path / name).on_tcp())
        servers[-1].state_dir = tmp_path / "state"
    address = "ipv4:" + ",".join(server.address for server in servers)
    with servers[0], servers[1], kiln.connect(address) as remote:
        double = remote.load(graph("double"), returns="handle")
        x = remote.keep(X[0])
        for _ in range(6):
            x = double(x)
            remote.status()
        assert x.fetch().tolist() == [64, 128, 192]


def test_asyncio(server, graph):
    async def chain():
        async with kiln.aio.connect(server.address) as remote:
            double = await remote.load(graph("double"), returns="handle")
            y = await double(await double(await remote.keep(X[0])))
            assert (await y.fetch()).tolist() == [4, 8, 12]
            await y.release()
            with pytest.raises(kiln.KilnError, match="released"):
                await y.fetch()

    asyncio.run(chain())


def test_plain_grpc(client, graph):
    digest, api, tensor = client.upload(graph("double")), client.api, client.types.Tensor
    (kept,) = client.run(digest, X[0], keep_outputs=True).outputs
    assert (list(kept.shape), kept.raw) == ([3], b"")
    by_handle = tensor(handle=kept.handle)
    (y,) = client.stub.Run(api.RunRequest(graph=digest, inputs=[by_handle])).outputs
    assert np.frombuffer(y.raw, np.float32).tolist() == [4, 8, 12]
    replies = list(client.stub.FetchTensors(api.FetchTensorsRequest(handles=[kept.handle] * 2)))
    assert b"".join(reply.chunk for reply in replies) == (2 * X).tobytes() * 2

    for elements in ({"raw": bytes(12)}, {"float_values": [1]}, {"chunked": True}):
        both = tensor(handle=kept.handle, **elements)
        with refused("INVALID_ARGUMENT", "not both"):
            client.stub.Run(api.RunRequest(graph=digest, inputs=[both]))
    with refused("NOT_FOUND", "compute or send the tensor again"):
        client.stub.Run(api.RunRequest(graph=digest, inputs=[tensor(handle="\n" * 100_000)]))
