import pytest

import cdckit
from tests.postgres.servers import Postgres


@pytest.fixture(scope="package")
def postgres():
    with Postgres(wal_writer_delay="10ms") as server:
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
