"""The Python package against a real server."""

import asyncio
import contextlib
import dataclasses
import hashlib
import os
import shutil
import subprocess
import sys
import threading
import zipfile

import grpc
import numpy as np
import onnx
import pytest
import torch

import kiln
from kiln._graph_file import GraphFile
from kiln._transfer import _data_of
from scripts import python_messages

X, SHIFT = np.array([[1, 2, 3]], np.float32), np.array([4, 5])


@pytest.fixture
def remote(server):
    with kiln.connect(server.address) as client:
        yield client


@dataclasses.dataclass
class Pair:
    low: torch.Tensor
    rows: int


torch.export.register_dataclass(Pair, serialized_type_name="kiln_test.Pair")


class Nested(torch.nn.Module):
    def forward(self, parts, scale, *, Mask, extra=None):  # noqa: N803
        y = (parts["a"] - parts["b"][0]) * scale * Mask
        return [y, (None, Pair(y.amin(), y.shape[0]))]


def test_the_messages_are_current(pytestconfig):
    for name, contents in python_messages.generate().items():
        committed = pytestconfig.rootpath / "client/python/kiln" / name
        assert committed.read_bytes() == contents, "run scripts/python_messages.py"


def test_arrays_tensors_and_numbers_give_the_programs_structure(remote, graph):
    model = remote.load(graph("affine"))
    for value, kind in [
        (model(X, SHIFT), np.ndarray),
        (model(shift=SHIFT.astype(">i8"), x=np.repeat(X, 2, axis=1)[:, ::2]), np.ndarray),
        (model([[1, 2, 3]], [4, 5]), np.ndarray),
        (model(SHIFT, x=torch.tensor(X, requires_grad=True)), torch.Tensor),
    ]:
        assert list(value) == ["y", "nothing", "total"]
        assert isinstance(value["y"], kind)
        assert (value["y"].tolist(), value["nothing"], value["total"]) == ([[3, 5, 7]], None, 9)
    assert model(torch.ones(0, 3), SHIFT)["y"].shape == (0, 3)
    assert model.run(X, SHIFT).cache == "memory"
    half = torch.tensor([1.5, -2], dtype=torch.bfloat16)
    assert torch.equal(remote.load(graph("half"))(half), half * 2)


def test_digests_are_those_of_the_cpp_client(server, remote, graph, tmp_path):
    rezipped = tmp_path / "other.pt2"
    with (
        zipfile.ZipFile(graph("linear")) as old,
        zipfile.ZipFile(rezipped, "w", zipfile.ZIP_DEFLATED) as new,
    ):
        for name in old.namelist():
            new.writestr(f"outer\\{name}", old.read(name))
        new.writestr("outer/linear/data/weights/.DS_Store", "litter")
    digest = remote.load(rezipped).info.digest
    assert digest == server.json("inspect", graph("linear"))["digest"]
    assert remote.load(digest).info.weight_count == 2


def test_the_parts_of_an_archive_are_hashed_side_by_side(graph, tmp_path):
    shutil.copy(graph("linear"), path := tmp_path / "many.pt2")
    added = {f"data/weights/extra_{i}": os.urandom(9000) for i in range(2000)}
    with zipfile.ZipFile(path, "a") as archive:
        for name, data in added.items():
            archive.writestr(f"linear/{name}", data)
    with contextlib.closing(GraphFile(path)) as file:
        digests = {part.name: part.digest for part in file.manifest().parts}
    for name, data in added.items():
        assert digests[name] == f"sha256:{hashlib.sha256(data).hexdigest()}"


@pytest.mark.parametrize("size", [0, 1, 127, 128, 70_000])
def test_a_chunks_data_is_found_whatever_the_order_of_its_fields(size):
    data = os.urandom(size)
    head = kiln.messages.Chunk(transfer="t" * 200, offset=1 << 40).SerializeToString()
    body = kiln.messages.Chunk(data=data).SerializeToString()
    unknown_field = b"\x78\x01"
    for encoded in (head + body, body, body + head, unknown_field + head + body):
        assert _data_of(encoded) == data


@pytest.mark.parametrize(("size", "connections"), [(1_300_001, 1), (5_000_001, 5)])
def test_large_tensors_travel_in_chunks_or_in_parallel(server, graph, size, connections):
    x = np.arange(size, dtype=np.float32)
    with kiln.connect(server.address) as client:
        assert np.array_equal(client.load(graph("double"))(x), x + x)
        assert len(client._connection._channels.all()) == connections


def test_large_outputs_of_a_small_input_and_errors_of_a_large_one(remote, graph):
    model = remote.load(graph("widen"))
    for value in range(3):
        assert np.array_equal(model(np.float32([value])), np.full(3_000_000, value + 1))
    with pytest.raises(kiln.KilnError, match="int64"):
        remote.load(graph("double"))(np.ones(2_000_000, np.int64))


def test_compile_takes_nested_arguments_and_a_dynamic_batch(remote):
    def arguments(rows):
        a, b, mask = torch.rand(3, rows, 2)
        return ({"a": a, "b": [b]}, 3), {"Mask": mask, "extra": None}

    model = remote.compile(Nested(), *arguments(1))
    (parts, scale), kwargs = arguments(5)
    expected = Nested()(parts, scale, **kwargs)
    reordered = dict(reversed(parts.items()))
    for y, (nothing, pair) in [
        model(reordered, scale, **kwargs),
        model(parts=reordered, Mask=kwargs["Mask"]),
        model(parts["a"], parts["b"][0], kwargs["Mask"]),
    ]:
        torch.testing.assert_close(y, expected[0])
        assert (nothing, type(pair), pair.low, pair.rows) == (None, Pair, y.amin(), 5)
    with pytest.raises(kiln.KilnError, match="'scale' was baked in as 3"):
        model(parts, 4, **kwargs)


def test_compile_keeps_a_batch_that_the_module_fixes(remote):
    class Fixed(torch.nn.Module):
        def forward(self, x):
            return x + torch.ones(2, 3)

    model = remote.compile(Fixed(), torch.ones(1, 3))
    assert model(X).tolist() == [[2, 3, 4]] * 2


def test_an_output_class_that_is_not_imported_becomes_a_record():
    leaf = '{"type": null, "context": null, "children_spec": []}'
    spec = f'[1, {{"type": "a.B", "context": "[\\"logits\\"]", "children_spec": [{leaf}]}}]'
    record = kiln._structure.OutputStructure(spec).nest([7])
    assert record.logits == record["logits"] == record[0] == 7


def test_mistakes_are_named(remote, graph, tmp_path):
    model = remote.load(graph("affine"))
    torch.save({}, checkpoint := tmp_path / "weights.pt")
    (cut := tmp_path / "cut.pt2").write_bytes(graph("affine").read_bytes()[:500])
    (page := tmp_path / "page.pt2").write_text("<html>")
    for mistake, text in [
        (lambda: model(X), r"takes 2 inputs \(x, shift\), but got 1"),
        (lambda: model(X, SHIFT, SHIFT), "but got 3"),
        (lambda: model(X, shifts=SHIFT), "no input named 'shifts'"),
        (lambda: model(X.astype(np.float64), SHIFT), "float64"),
        (lambda: model(X, [0.5, 1]), "'shift' is int64"),
        (lambda: model(X, "text"), "'shift' is a str"),
        (lambda: model({"x": X}, SHIFT), "takes no mapping"),
        (lambda: model.with_options(precision="fp4")(X, SHIFT), "'fp4' is not one of default"),
        (lambda: remote.load("absent.pt2"), "there is no file 'absent.pt2'"),
        (lambda: remote.load(checkpoint), "not a .pt2 graph"),
        (lambda: remote.load(cut), "truncated or damaged"),
        (lambda: remote.load(page), "a web page"),
        (lambda: remote.load(torch.nn.ReLU()), "cannot load a ReLU"),
        (lambda: kiln.connect("http://host"), "is not an address"),
    ]:
        with pytest.raises(kiln.KilnError, match=text):
            mistake()


def test_a_call_outlasts_a_restart_that_loses_the_graph(private_server, graph):
    with kiln.connect(private_server.address, retry_s=300) as client:
        model = client.load(graph("affine"))
        private_server.stop()
        shutil.rmtree(private_server.state_dir)
        with pytest.raises(kiln.KilnError, match="no server answers") as caught:
            kiln.connect(private_server.address, retry_s=0).status()
        assert caught.value.code == grpc.StatusCode.UNAVAILABLE
        starter = threading.Timer(0.2, private_server.start)
        starter.start()
        try:
            assert model(X, SHIFT)["total"] == 9
        finally:
            starter.join()


def test_asyncio(private_server, graph):
    async def main():
        async with kiln.aio.connect(private_server.address, retry_s=300) as client:
            model = await client.load(graph("double"))
            inputs = [np.full(size, size, np.float32) for size in [1, 2, 2, 10**6, 3 * 10**6]]
            for x, y in zip(inputs, await asyncio.gather(*map(model, inputs)), strict=True):
                assert np.array_equal(y, x + x)
            with pytest.raises(kiln.KilnError, match="int64"):
                await model(SHIFT)
            with pytest.raises(kiln.KilnError, match="int64"):
                await model(np.ones(2_000_000, np.int64))
            private_server.stop()
            shutil.rmtree(private_server.state_dir)
            restart = asyncio.to_thread(private_server.start)
            y, large, _ = await asyncio.gather(model([4]), model(inputs[-1]), restart)
            assert y.tolist() == [8]
            assert np.array_equal(large, 2 * inputs[-1])

    asyncio.run(main())


@pytest.mark.parametrize("size", [10**6, 3 * 10**6])
def test_asyncio_learns_why_a_call_was_refused_while_it_was_sending(server, graph, size):
    async def main():
        async with kiln.aio.connect(server.address) as client:
            await client.push(name := f"removed-{size}", graph("double"))
            model = await client.load(name)
            await client.remove(name)
            calls = (model(np.ones(size, np.float32)) for _ in range(20))
            return await asyncio.gather(*calls, return_exceptions=True)

    assert {error.code for error in asyncio.run(main())} == {grpc.StatusCode.NOT_FOUND}


def test_the_command_needs_no_torch(server, graph, tmp_path, pytestconfig):
    (tmp_path / "torch.py").write_text("raise ImportError")
    np.save(tmp_path / "x.npy", X)
    path = os.pathsep.join([str(tmp_path), str(pytestconfig.rootpath / "client/python")])
    command = [sys.executable, "-m", "kiln", "run", graph("affine"), "shift=[4, 5]", "x.npy"]
    environment = os.environ | {"PYTHONPATH": path, "KILN_SERVER": server.address}
    subprocess.run([*command, "--output-dir", "out"], cwd=tmp_path, env=environment, check=True)
    saved = {file.name: np.load(file).tolist() for file in (tmp_path / "out").iterdir()}
    assert saved == {"0-y.npy": [[3, 5, 7]], "2-total.npy": 9}


def test_jobs(remote, graph):
    remote.push("jobs", graph("affine"), output_names=["a", "b", "c"])
    job = remote.load("jobs", priority="low").submit(torch.tensor(X), SHIFT)
    assert torch.equal(job.result().value["y"], torch.tensor([[3.0, 5, 7]]))
    assert job.cancel() == job.wait(0) == "succeeded"
    found = remote.job(job.id).result()
    assert (found.outputs[2], list(found.names)) == (9, ["a", "b", "c"])
    failing = remote.load(graph("lookup")).submit([0, 4])
    assert failing.wait() == "failed"
    with pytest.raises(kiln.KilnError, match="out of"):
        failing.result()
    remote.remove("jobs")


def test_onnx_external_data_comes_only_from_the_models_folder(server, remote, tmp_path):
    helper = onnx.helper
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, 3]) for name in "xy")
    weights = [onnx.numpy_helper.from_array(X, "w")]
    add = helper.make_graph([helper.make_node("Add", ["x", "w"], ["y"])], "add", [x], [y], weights)
    proto = helper.make_model(add, opset_imports=[helper.make_opsetid("", 18)])
    path = tmp_path / "model.onnx"
    onnx.save(proto, path, save_as_external_data=True, location="w.bin", size_threshold=0)
    model = remote.load(path)
    assert model(x=X).tolist() == [[2, 4, 6]]
    assert model.info.digest == server.json("inspect", path)["digest"]

    (inner := tmp_path / "inner").mkdir()
    shutil.copy(path, inner)
    (inner / "w.bin").symlink_to(tmp_path / "w.bin")
    with pytest.raises(kiln.KilnError, match="outside the model's folder"):
        remote.load(inner / "model.onnx")
