"""The fixtures that the tests share, and the hooks that leave some tests to `--all`."""

import contextlib
import sys

import pytest

from harness.hosts import new_switch
from harness.standard import StandardServer, final_outcome
from harness.vulkan import VulkanDrivers

ALL_ONLY_MARKERS = ("large", "pytorch", "root", "ecosystem", "cluster")
FILES_THAT_IMPORT_PYTORCH = (
    "test_fit.py",
    "test_join.py",
    "test_join_refusals.py",
    "test_lightning.py",
    "test_state_encoding.py",
    "test_transformers.py",
)


def pytest_addoption(parser):
    description = "also run the large tests, and those that need PyTorch, root or other servers"
    parser.addoption("--all", action="store_true", help=description)


def pytest_ignore_collect(collection_path, config):
    """Leaves out some files without `--all`, since collecting them imports PyTorch."""
    if collection_path.name in FILES_THAT_IMPORT_PYTORCH and not config.getoption("--all"):
        return True
    return None


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--all"):
        deselected = [item for item in items if any(map(item.get_closest_marker, ALL_ONLY_MARKERS))]
        config.hook.pytest_deselected(items=deselected)
        items[:] = [item for item in items if item not in deselected]


@pytest.fixture
def start_server(tmp_path):
    """A function that starts a `StandardServer` with a given configuration. The server is killed after the test."""
    with contextlib.ExitStack() as stack:

        def start(config="", folder=tmp_path, **options):
            return stack.enter_context(StandardServer(folder, config, **options))

        yield start
    for log in tmp_path.glob("server.log"):
        assert "panicked" not in log.read_text()


@pytest.fixture
def server(start_server):
    """A `StandardServer` with the default configuration."""
    return start_server()


@pytest.fixture
def switch():
    """A switch for test hosts, on which the test itself then runs. Ask for it before any server."""
    with new_switch() as switch:
        yield switch


@pytest.fixture
def drivers(tmp_path, monkeypatch):
    """The Vulkan drivers of the servers and workers that start later. There are none until the test installs some."""
    drivers = VulkanDrivers(tmp_path / "drivers")
    for name, value in drivers.environment.items():
        monkeypatch.setenv(name, value)
    return drivers


@pytest.fixture
def use_test_server(server, monkeypatch):
    """Makes `shoal.join` and `shoal.fit` in this process use the test's server."""
    monkeypatch.setenv("SHOAL_URL", server.url)
    monkeypatch.setenv("SHOAL_TOKEN", server.token)
    if trainers := sys.modules.get("shoal._trainers.settings"):
        trainers.finished_trainings.clear()


@pytest.fixture(scope="session")
def baseline(tmp_path_factory):
    """The outcome of the standard run on one worker, with no faults."""
    with StandardServer(tmp_path_factory.mktemp("baseline")) as server:
        return final_outcome(server.train(count=1))


@pytest.fixture(scope="session")
def short_baseline(tmp_path_factory):
    """Like `baseline`, for a run that `train_short` creates."""
    with StandardServer(tmp_path_factory.mktemp("short_baseline")) as server:
        return final_outcome(server.train_short(count=1))


@pytest.fixture
def in_tmp_path(tmp_path, monkeypatch):
    """Makes the test's temporary folder the working directory."""
    monkeypatch.chdir(tmp_path)
