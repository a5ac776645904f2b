from pathlib import Path

import pytest

from data import make_feeds
from tests.feeds.writing import ops

DATA = Path(make_feeds.__file__).parent


@pytest.mark.parametrize(("name", "table"), [("fleet", "scooters"), ("office", "office.tickets")])
def test_a_sample_has_every_operation_and_a_complete_history(name, table, store):
    store.capture(DATA / name, schema=DATA / name / "schema.sql")
    assert ops(store, table).keys() == {"insert", "update", "delete"}
    assert len(store.table(table).as_of().fetchall()) > 50
