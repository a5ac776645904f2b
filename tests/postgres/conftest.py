import pytest

import cdckit
from tests.postgres.servers import Database, Postgres


@pytest.fixture(scope="package")
def postgres():
    with Postgres() as server:
        Database(server, "postgres").run("ALTER SYSTEM SET wal_writer_delay = '10ms'", "SELECT pg_reload_conf()")
        yield server


@pytest.fixture
def bare(postgres):
    """A database that is not set up."""
    database = postgres.new_database()
    yield database
    database.drop()


@pytest.fixture
def db(bare):
    cdckit.setup(bare.url, apply=True)
    return bare
