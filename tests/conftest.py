"""Real servers, each started on first use and shared by the whole run. Call `reset_logs()` for a log of your own."""

import pytest

from tests.programs import Unavailable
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
