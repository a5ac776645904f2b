"""Every example in the manual runs, and its links lead somewhere."""

import re
import subprocess
from types import SimpleNamespace
from unittest import mock

import pytest
from IPython.core.interactiveshell import InteractiveShell

import cdckit
from cdckit.api import Result
from cdckit.demo import sample
from cdckit.outputs.sync import run as syncing
from cdckit.store.hashing import KEY_VARIABLE
from tests.feeds.writing import event, in_mysql
from tests.live.brokers import Broker
from tests.live.cockroach import Cockroach
from tests.live.killing import eventually
from tests.manual import ROOT, Reader, blocks
from tests.outputs.conftest import snow  # noqa: F401
from tests.postgres.conftest import bare, postgres  # noqa: F401
from tests.remote.conftest import bucket, s3  # noqa: F401
from tests.upkeep.looking import KEY

PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in ROOT.glob("docs/*.md"))]
RUN_ELSEWHERE = {"docs/spark.md"}  # by tests/spark, which has a cluster


@pytest.fixture(scope="module")
def shop_as_sql(mysql):
    logs = sorted(sample("shop").glob("binlog.*"))
    command = [mysql.tool("mysqlbinlog"), "--no-defaults", "--skip-gtids", *logs]
    return subprocess.run(command, capture_output=True, check=True).stdout


@pytest.fixture
def shop_on_mysql(mysql, shop_as_sql):
    """The sample's log is replayed, and `reader` has only the grants that the manual lists."""
    [grants] = [text for language, text in blocks("docs/mysql.md") if language == "sql"]
    mysql.execute("DROP DATABASE IF EXISTS shop", "CREATE USER reader", *filter(str.strip, grants.split(";")))
    mysql.reset_logs()
    subprocess.run(mysql.client_command("mysql"), input=shop_as_sql, check=True)
    yield mysql
    mysql.execute("DROP DATABASE shop", "DROP USER reader")


@pytest.fixture
def shop_on_postgres(bare):  # noqa: F811
    for table in ("orders", "customers"):
        bare.run(f"CREATE TABLE {table} (id int PRIMARY KEY)", f"INSERT INTO {table} VALUES (1)")
    return bare


@pytest.fixture
def office_on_postgres(bare, store):  # noqa: F811
    """With the rows that the sample's events end with."""
    schema = sample("office") / "schema.sql"
    store.capture(sample("office"), schema=schema)
    bare.run("CREATE SCHEMA office", schema.read_text())
    for table in ("office.shows", "office.tickets"):
        with bare.cursor().copy(f"COPY {table} FROM STDIN") as copy:
            for row in store.table(table).as_of().fetchall():
                copy.write_row(row)
    return bare


@pytest.fixture
def cockroach():
    with Cockroach() as server:
        server.create("scooters", "id INT8 PRIMARY KEY, zone STRING", {None: ["id", "zone"]})
        server.write("scooters", 1, {"zone": "north"})
        yield server
        server.shutdown()
        server.hang_up()


@pytest.fixture
def broker():
    broker = Broker()
    broker.send("shop.d.t", [({"id": 1}, event("c", None, {"id": 1}, in_mysql(1, 100)))])
    broker.send("shop", [({"serverName": "shop"}, None)])
    yield broker
    broker.close()


@pytest.fixture
def backups(bucket):  # noqa: F811
    bucket.upload(sample("shop"), "backups/binlogs")
    return bucket


@pytest.fixture
def impatient_reader(monkeypatch, tmp_path):
    """Interrupts whatever would go on for ever, once it has caught up, and reads every result."""
    make = Result.__init__

    def make_and_read(result, *arguments, **options):
        make(result, *arguments, **options)
        result.fetchall()

    def watch(following):
        # A webhook announces the statement to run, and then waits for a changefeed.
        eventually(lambda: following.wait(0) or following.status == "following" or following.announcements)
        return following.stop()

    monkeypatch.setattr(Result, "__init__", make_and_read)
    monkeypatch.setattr("cdckit.cli.writing.watch", watch)
    monkeypatch.setattr("cdckit.cli.writing.end_on_signals", lambda: None)
    clock = SimpleNamespace(**vars(syncing.time) | {"sleep": mock.Mock(side_effect=KeyboardInterrupt)})
    monkeypatch.setattr(syncing, "time", clock)
    monkeypatch.setenv(KEY_VARIABLE, KEY)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    yield
    InteractiveShell.clear_instance()


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page) and page not in RUN_ELSEWHERE])
def test_examples_run(page, tmp_path, request, impatient_reader):
    Reader(page, tmp_path, request.getfixturevalue).follow()
    empty = [folder for folder in tmp_path.glob("*/*.cdc") if not cdckit.open(folder).tables().fetchall()]
    assert len(empty) == sum("webhook://" in text for _, text in blocks(page))


def test_links_lead_somewhere():
    for page in (ROOT / page for page in PAGES):
        for target, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]+))?\)", page.read_text()):
            file = page.parent / target if target else page
            assert file.exists(), f"{page.name} links to {target}"
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE) if anchor else [""]
            anchors = {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}
            assert anchor in anchors, f"{page.name} links to {target}#{anchor}"


def test_the_readme_lists_every_page():
    listed = re.findall(r"\]\((docs/\w+\.md)\)", (ROOT / "README.md").read_text())
    assert set(listed) == set(PAGES[1:])
