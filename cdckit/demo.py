"""A short tour on the recorded samples."""

import shlex
import tempfile
from pathlib import Path

from cdckit.api import Store

_BIGGEST_UPDATE = """
    select _txn, min(_ts) as committed, count(*) as rows_updated
    from changes('shop.products') where _op = 'update'
    group by _txn order by rows_updated desc, committed limit 3
"""


def sample(name: str) -> Path:
    """A recorded sample's folder. A wheel has them inside the package, and a checkout beside it."""
    package = Path(__file__).parent
    return (package / "data" if (package / "data").is_dir() else package.parent / "data") / name


def run(folder: Path | None) -> None:
    with tempfile.TemporaryDirectory() as scratch, Store(folder or Path(scratch) / "shop.cdc") as store:
        _accident(store)
        _feeds(store)
        _report(store, folder)
    if folder:
        print(f"\nThe store is yours to query: cdckit tables {shlex.quote(str(folder))}")
    else:
        print("\nTo keep the store and query it yourself: cdckit demo shop.cdc")


def _step(heading: str, code: str, shown: object) -> None:
    print(f"\n== {heading}\n>>> {code}\n{shown}")


def _accident(store: Store) -> None:
    _step(
        "Capture three days of a small shop's MySQL binlog", 'store.capture("binlogs/")', store.capture(sample("shop"))
    )
    updates = store.sql(_BIGGEST_UPDATE)
    _step(
        "Prices look wrong. Which transactions updated most products?", f'store.sql("""{_BIGGEST_UPDATE}""")', updates
    )
    accident, committed, _ = updates.fetchall()[0]
    before = f"{committed:%Y-%m-%d %H:%M:%S}"
    products = store.table("shop.products")
    _step("The table before the accident", f'store.table("shop.products").as_of("{before}")', products.as_of(before))
    _step("And after it", f'store.table("shop.products").as_of("{accident}")', products.as_of(accident))
    _step("A script that takes it back, in .sql", f'store.undo("{accident}")', store.undo(accident))


def _feeds(store: Store) -> None:
    fleet, office = sample("fleet"), sample("office")
    summary = store.capture(fleet, schema=fleet / "schema.sql")
    _step("A CockroachDB changefeed with column families", 'store.capture("feed/", schema="schema.sql")', summary)
    query = "select family, columns, writes, share, bytes from families('scooters')"
    _step("Which families take the writes?", f'store.sql("{query}")', store.sql(query))
    summary = store.capture(office, schema=office / "schema.sql")
    _step("Debezium events", 'store.capture("topics/", schema="schema.sql")', summary)
    _step("All in one store", "store.tables()", store.tables())


def _report(store: Store, folder: Path | None) -> None:
    """It goes where it replaces no file of the user's, and outlasts a store that is thrown away."""
    path = store.report((folder or Path(tempfile.mkdtemp(prefix="cdckit-"))) / "report.html")
    _step("A report to pass on", 'store.report("report.html")', f"Open {path.as_uri()}")
