"""Options and fixtures for the tests that drive the real binaries."""

import contextlib
import shlex
from pathlib import Path

import pytest

from tests.support.binaries import DEVICES, Binaries, Server, has_gpu

# Beside other devices, the mock runs only these. In the rest it would repeat the emulator's work.
TESTS_OF_THE_RUNTIME = (
    "tests/system/",
    "tests/conformance/test_batched_steps.py",
    "tests/conformance/test_state.py",
)


def pytest_addoption(parser):
    group = parser.getgroup("kiln")
    group.addoption(
        "--bin-dir",
        type=Path,
        default=Path(__file__).parent.parent / "build/bin",
        help="the folder that holds kiln and kilnd (default: build/bin)",
    )
    group.addoption(
        "--device",
        action="append",
        choices=DEVICES,
        help="a device to test on; may be repeated (default: cpu)",
    )
    group.addoption(
        "--server-wrapper",
        default="",
        help="a command to start kilnd under, such as compute-sanitizer",
    )


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("gpu") and not has_gpu():
            item.add_marker(pytest.mark.skip(reason="no NVIDIA GPU"))


@pytest.hookimpl(trylast=True)
def pytest_generate_tests(metafunc):
    """Makes `device` vary fastest, so that a program is exported once for all devices."""
    if "device" in metafunc.fixturenames:
        names = dict.fromkeys(metafunc.config.getoption("device") or ["cpu"])
        if len(names) > 1 and not metafunc.definition.nodeid.startswith(TESTS_OF_THE_RUNTIME):
            names.pop("mocked", None)
        devices = [
            pytest.param(name, marks=[pytest.mark.gpu] if name == "cuda" else []) for name in names
        ]
        metafunc.parametrize("device", devices)


@pytest.fixture(scope="session")
def binaries(pytestconfig):
    folder = pytestconfig.getoption("bin_dir").resolve()
    return Binaries(folder, shlex.split(pytestconfig.getoption("server_wrapper")))


@pytest.fixture(scope="session")
def shared_server(binaries, tmp_path_factory):
    """Gives this process's running server for a device."""
    servers = {}
    with contextlib.ExitStack() as stack:

        def get(device):
            if device not in servers:
                folder = tmp_path_factory.mktemp(f"kilnd-{device}")
                servers[device] = stack.enter_context(Server(binaries, device, folder))
            return servers[device]

        yield get


@pytest.fixture
def server(shared_server, device):
    """A server that other tests use too. One that dies fails this test alone."""
    server = shared_server(device)
    yield server
    if not server.running:
        log = server.log_tail()
        server.start()
        pytest.fail(f"kilnd died:\n{log}")


@pytest.fixture
def client(server):
    import kiln  # It needs grpcio, which the tests that use only the binaries do not.

    with kiln.connect(server.address) as connection:
        yield connection


@pytest.fixture
def private_server(binaries, device, tmp_path):
    """A server with an empty cache, which the test may stop and start."""
    with Server(binaries, device, tmp_path) as server:
        yield server
