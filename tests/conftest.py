"""Real servers, each started on first use and shared by the whole run. Call `reset_logs()` for a log of your own."""

from contextlib import ExitStack

import pytest

import cdckit
from cdckit.demo import sample
from tests.programs import Unavailable
from tests.scripts import Script
from tests.servers import Server

pytest.register_assert_rewrite("tests.conformance")


def optional_server(flavor):
    try:
        server = Server(flavor=flavor)
    except Unavailable as reason:
        pytest.skip(str(reason))
    with server:
        yield server


@pytest.fixture(scope="session")
def mysql():
    with Server() as server:
        yield server


@pytest.fixture(scope="session")
def mysql57():
    yield from optional_server("5.7")


@pytest.fixture(scope="session")
def mysql9():
    yield from optional_server("9")


@pytest.fixture(scope="session")
def mariadb():
    yield from optional_server("mariadb")


@pytest.fixture
def script_on(request, tmp_path):
    """Makes a Script on the server fixture of a name."""
    with ExitStack() as cleanup:

        def make(name):
            script = Script(request.getfixturevalue(name), tmp_path)
            cleanup.callback(script.connection.close)
            return script

        yield make


@pytest.fixture
def script(script_on):
    return script_on("mysql")


@pytest.fixture
def store(tmp_path):
    with cdckit.open(tmp_path / "empty.cdc") as store:
        yield store


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    """The demo's store. Do not write to it."""
    store = cdckit.open(tmp_path_factory.mktemp("shop") / "shop.cdc")
    store.capture(sample("shop"))
    return store
