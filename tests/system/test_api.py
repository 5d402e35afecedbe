"""The gRPC API, as a client in any language sees it."""

import contextlib
import hashlib
import zipfile
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
from google.protobuf.descriptor_pool import DescriptorPool
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from tests.system.plain_client import refused

X, SHIFT = np.float32([[1, 2, 3]]), np.int64([4, 5])


def sha256(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def test_raw_tensors(client, graph):
    y, nothing, total = client.run(client.upload(graph("affine")), X, SHIFT).outputs
    assert (y.name, list(y.shape), y.raw) == ("y", [1, 3], np.float32([3, 5, 7]).tobytes())
    assert (nothing.name, nothing.dtype) == ("nothing", client.types.DTYPE_UNSPECIFIED)
    assert (list(total.shape), total.raw) == ([], np.int64(9).tobytes())


def test_typed_values_bound_by_name(client, graph):
    inputs = [
        client.tensor(SHIFT, name="shift", int_values=[4, 5]),
        client.tensor(X, float_values=[1, 2, 3]),
    ]
    digest = client.upload(graph("affine"))
    reply = client.stub.Run(client.api.RunRequest(graph=digest, inputs=inputs, typed_outputs=True))
    assert list(reply.outputs[0].float_values) == [3, 5, 7]
    assert list(reply.outputs[2].int_values) == [9]
    assert 0 < reply.timings.execute_us <= reply.timings.run_us < reply.timings.total_us


def test_large_tensors_both_ways(client, graph):
    x = np.arange(2_500_001, dtype=np.float32)
    np.testing.assert_array_equal(client.run_chunked(client.upload(graph("double")), x), 2 * x)


def test_small_input_with_a_large_result(client, graph):
    digest, x = client.upload(graph("widen")), np.float32([1])
    with refused("OUT_OF_RANGE", "RunChunked"):
        client.run(digest, x)
    np.testing.assert_array_equal(client.run_chunked(digest, x), np.full(3_000_000, 2.0))


def test_many_callers_get_their_own_answers(client, graph):
    digest = client.upload(graph("double"))
    inputs = [np.full(2 + i % 3, i, np.float32) for i in range(200)]
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda x: client.run(digest, x), inputs))
    assert [reply.outputs[0].raw for reply in replies] == [(2 * x).tobytes() for x in inputs]


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_one_digest_however_a_graph_is_zipped_or_sent(client, server, graph, tmp_path, compression):
    again = tmp_path / "renamed.bin"
    with zipfile.ZipFile(graph("affine")) as old, zipfile.ZipFile(again, "w", compression) as new:
        new.writestr("__MACOSX/outer/._archive_format", "litter")
        new.mkdir("outer")
        for name in reversed(old.namelist()):
            if "sample_inputs" not in name:
                new.writestr(f"outer/{name}", old.read(name))
    digest = server.json("inspect", graph("affine"))["digest"]
    assert server.json("inspect", again)["digest"] == digest
    assert client.upload(again) == client.upload(graph("affine")) == digest


def test_upload_by_manifest_sends_only_what_is_missing(client, graph):
    client.upload(graph("affine"))
    with zipfile.ZipFile(graph("affine")) as archive:
        parts = {name.split("/", 1)[1]: archive.read(name) for name in archive.namelist()}
    parts = {k: v for k, v in parts.items() if not k.startswith((".data", "data/sample_inputs"))}
    scale = next(name for name in parts if parts[name] == np.float32([2, 2, 2]).tobytes())
    parts[scale] = blob = np.float32([10, 20, 30]).tobytes()
    listed = [{"name": k, "digest": sha256(v), "size_bytes": len(v)} for k, v in parts.items()]
    request = client.api.CreateGraphRequest(manifest={"parts": listed})
    assert client.stub.CreateGraph(request).missing_blobs == [sha256(blob)]

    piece = client.api.UploadBlobsRequest
    with refused("INVALID_ARGUMENT", "has the digest"):
        client.stub.UploadBlobs(iter([piece(digest=sha256(blob), data=blob[:5])]))
    client.stub.UploadBlobs(iter([piece(digest=sha256(blob), data=blob[:5]), piece(data=blob[5:])]))
    digest = client.stub.CreateGraph(request).graph.digest
    assert client.run(digest, X, SHIFT).outputs[0].raw == np.float32([11, 41, 91]).tobytes()


def test_bad_requests_get_fitting_codes(client, graph, tmp_path):
    api, stub, digest = client.api, client.stub, client.upload(graph("affine"))
    (truncated := tmp_path / "cut.pt2").write_bytes(graph("affine").read_bytes()[:-100])
    with refused("INVALID_ARGUMENT", "truncated"):
        client.upload(truncated)
    with refused("INVALID_ARGUMENT", "empty"):
        stub.UploadGraph(iter([]))
    with refused("UNIMPLEMENTED", "kiln_test.mystery"):
        client.upload(graph("mystery"))
    with refused("NOT_FOUND", "upload"):
        client.run(sha256(b""), X, SHIFT)
    with refused("NOT_FOUND", "digest"):
        client.run("../../format" * 2000, X, SHIFT)
    with refused("INVALID_ARGUMENT", "not a digest"):
        stub.UploadBlobs(iter([api.UploadBlobsRequest(digest="../format")]))
    with refused("INVALID_ARGUMENT", "2 inputs (x, shift), but 0 were given"):
        client.run(digest)
    with refused("INVALID_ARGUMENT", "float64"):
        client.run(digest, X.astype(np.float64), SHIFT)
    with refused("INVALID_ARGUMENT", "axis 1"):
        client.run(digest, X[:, :2], SHIFT)
    with refused("INVALID_ARGUMENT", "out of range"):
        client.run(client.upload(graph("lookup")), np.int64([0, 4]))
    with refused("INVALID_ARGUMENT", "no precision 99"):
        client.run(digest, X, SHIFT, options={"precision": 99})
    with refused("INVALID_ARGUMENT", "runs must be"):
        stub.Bench(iter([api.BenchRequest(graph=digest, runs=-1)]))
    with refused("INVALID_ARGUMENT", "no request"):
        stub.Compile(iter([]))
    with refused("RESOURCE_EXHAUSTED", "memory"):
        client.run(client.upload(graph("immense")), np.float32([1]))
    promised = client.types.Tensor(dtype="DTYPE_FLOAT32", shape=[2**45], chunked=True)
    with refused("RESOURCE_EXHAUSTED", "128 TiB"):
        list(stub.RunChunked(iter([api.RunRequest(graph=digest, inputs=[promised])])))
    assert client.run(digest, X, SHIFT).outputs[2].raw == np.int64(9).tobytes()


def test_client_text_cannot_forge_a_log_line(client, server):
    with refused("NOT_FOUND", "forged"):
        client.run("\nforged \x1b[2J")
    assert r"\nforged \x1b[2J" in server.log.read_text()


@pytest.mark.parametrize("service", ["", "kiln.v1.Kiln"])
def test_health(client, service):
    request = health_pb2.HealthCheckRequest(service=service)
    reply = health_pb2_grpc.HealthStub(client.channel).Check(request)
    assert reply.status == health_pb2.HealthCheckResponse.SERVING


def test_reflection(client):
    database = ProtoReflectionDescriptorDatabase(client.channel)
    assert "kiln.v1.Kiln" in database.get_services()
    (service,) = database.FindFileContainingSymbol("kiln.v1.Kiln").service
    assert "Run" in [method.name for method in service.method]


def test_every_method_that_reflection_lists_is_served(client):
    database = ProtoReflectionDescriptorDatabase(client.channel)
    pool, called = DescriptorPool(database), 0
    for name in database.get_services():
        if name.startswith("grpc."):
            continue
        for method in pool.FindServiceByName(name).methods:
            call = client.channel.stream_stream(f"/{name}/{method.name}")(iter([b""]))
            with contextlib.suppress(grpc.RpcError):
                list(call)
            assert call.code() != grpc.StatusCode.UNIMPLEMENTED, method.full_name
            called += 1
    assert called > 30


def test_a_message_that_cannot_be_parsed(client):
    with refused("INVALID_ARGUMENT", "not a valid kiln.v1.RunRequest"):
        client.channel.unary_unary("/kiln.v1.Kiln/Run")(b"\x12\x7f")
