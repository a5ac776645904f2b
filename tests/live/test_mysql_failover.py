"""Going on from a replica that takes its source's place, and refusing a server that is neither."""

import datetime as dt
import socket
import threading
from contextlib import ExitStack, suppress

import pytest

import cdckit
from tests.live.mysql_checks import ITEMS, assert_current, gaps, ops, rows, until
from tests.programs import Unavailable
from tests.servers import GTIDS, HOST, Server


@pytest.fixture(scope="module", params=["8.4", "mariadb"])
def servers(request):
    with ExitStack() as cleanup:
        try:
            made = [Server(*GTIDS[request.param], f"--server-id={id}", flavor=request.param) for id in (1, 2)]
        except Unavailable as reason:
            pytest.skip(str(reason))
        yield [cleanup.enter_context(server) for server in made]


def forget_everything(server):
    forget = ["SET GLOBAL gtid_slave_pos = ''"] * (server.flavor == "mariadb")
    server.execute("STOP REPLICA", "RESET REPLICA ALL", "SET GLOBAL read_only = 0", "DROP DATABASE IF EXISTS live")
    server.reset_logs()
    server.execute("DO 0", *forget)


@pytest.fixture
def pair(servers):
    primary, replica = servers
    for server in (replica, primary):
        forget_everything(server)
    replica.replicate(primary)
    primary.execute("CREATE DATABASE live", ITEMS, "INSERT INTO live.items (id) VALUES (1)")
    return servers


class Front:
    """One address for whichever server is behind it, as a floating IP gives."""

    def __init__(self, server):
        self.server, self._open = server, []
        self._listener = socket.create_server((HOST, 0))
        self.url = f"mysql://root@{HOST}:{self._listener.getsockname()[1]}/live"
        threading.Thread(target=self._serve, daemon=True).start()

    def _serve(self):
        with suppress(OSError):
            while True:
                ends = self._listener.accept()[0], socket.create_connection((HOST, self.server.port))
                self._open += ends
                for pair in (ends, ends[::-1]):
                    threading.Thread(target=self._copy, args=pair, daemon=True).start()

    def _copy(self, source, target):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                target.sendall(data)
            target.shutdown(socket.SHUT_RDWR)

    def switch(self, server):
        self.server, old, self._open = server, self._open, []
        for end in old:
            with suppress(OSError), end:
                end.shutdown(socket.SHUT_RDWR)

    def close(self):
        self._open.append(self._listener)
        self.switch(None)


@pytest.fixture
def front(servers):
    front = Front(servers[0])
    yield front
    front.close()


def add(server, *ids):
    server.execute(*(f"INSERT INTO live.items (id) VALUES ({id})" for id in ids))
    return server.position()


def ids(store, at=None):
    return [row[0] for row in rows(store, at=at)]


def promote(replica, primary):
    replica.wait_for(primary)
    replica.execute("STOP REPLICA", "RESET REPLICA ALL")


def test_following_goes_on_from_a_promoted_replica(pair, front, store):
    primary, replica = pair
    primary.flush_logs()  # so that the replica's numbers are the lower ones
    with store.capture(front.url, follow=True) as following:
        until(following)
        add(primary, 2, 3)
        until(following, lambda: ids(store) == [1, 2, 3])
        following_time = dt.datetime.now(dt.UTC)
        replica.wait_for(primary)
        front.switch(replica)
        primary.execute("ALTER TABLE live.items ADD stock INT DEFAULT 7")
        add(primary, 4)
        promote(replica, primary)
        fifth = add(replica, 5)
        replica.flush_logs()
        add(replica, 6)
        until(following, lambda: 6 in ids(store))
        assert any("goes on by GTID" in news for news in following.announcements)
    assert ops(store) == ["snapshot"] + ["insert"] * 5
    assert not gaps(store)
    assert_current(store, replica)
    changes = store.sql("select id, _position, _txn from changes('live.items') where _op = 'insert' order by _seq")
    for id, position, gtid in changes.fetchall():
        assert ids(store, position) == ids(store, gtid) == list(range(1, id + 1))
    assert changes.fetchall()[3][1] == fifth
    assert ids(store, following_time)[:3] == [1, 2, 3]
    add(replica, 7)
    assert store.capture(front.url, since="earliest").changes == 1
    with pytest.raises(cdckit.Error, match=r"name|another store"):
        store.capture(primary.log_folder)


def test_a_position_in_both_logs_must_say_which(pair, store):
    primary, replica = pair
    store.capture(primary.url("live"))
    old = add(primary, 2)
    store.capture(primary.url("live"))
    promote(replica, primary)
    new = add(replica, 3)
    store.capture(replica.url("live"))
    assert (ids(store, f"{old}@1"), ids(store, f"{new}@2")) == ([1, 2], [1, 2, 3])
    with pytest.raises(cdckit.BadQuery, match=r"binlog.000001:5@1 or binlog.000001:5@2"):
        ids(store, "binlog.000001:5")


def test_transactions_that_the_replica_never_got_are_a_gap(pair, store):
    primary, replica = pair
    store.capture(primary.url("live"))
    add(primary, 2)
    promote(replica, primary)
    lost = add(primary, 3)
    store.capture(primary.url("live"))
    replica.execute("SET GLOBAL read_only = 1")
    with pytest.raises(cdckit.SourceError, match="has not yet applied"):
        store.capture(replica.url("live"))
    replica.execute("SET GLOBAL read_only = 0")
    add(replica, 4)
    assert any("lacks the captured transactions" in note for note in store.capture(replica.url("live")).notes)
    assert (ids(store, f"{lost}@1"), ids(store)) == ([1, 2, 3], [1, 2, 4])
    assert gaps(store)


def test_a_replicas_own_earlier_write_is_a_gap(pair, store):
    primary, replica = pair
    replica.wait_for(primary)
    store.capture(primary.url("live"))
    own_domain = ["SET gtid_domain_id = 9"] * (replica.flavor == "mariadb")
    replica.execute(*own_domain, "INSERT INTO live.items (id) VALUES (9)")
    add(primary, 2)
    store.capture(primary.url("live"))
    promote(replica, primary)
    assert any("were not captured" in note for note in store.capture(replica.url("live")).notes)
    assert ids(store) == [1, 2, 9]
    assert ops(store).count("insert") == 1


def test_gtids_bridge_purged_files_that_held_nothing_new(pair, store):
    primary = pair[0]
    add(primary, 2)
    store.capture(primary.url("live"))
    primary.flush_logs()
    primary.purge_logs()
    add(primary, 3)
    assert store.capture(primary.url("live")).changes == 1
    assert not gaps(store)
    assert ids(store) == [1, 2, 3]


def test_since_takes_a_gtid(pair, store):
    primary = pair[0]
    primary.flush_logs()
    add(primary, 2)
    [(gtid,)] = primary.execute(
        f"SELECT @@global.{'gtid_binlog_pos' if primary.flavor == 'mariadb' else 'gtid_executed'}"
    )
    primary.flush_logs()
    add(primary, 3)
    store.capture(primary.url("live"), since=gtid)
    assert ops(store) == ["insert"] * 2 + ["snapshot"] * 3
    assert ids(store, gtid) == [1, 2]


def test_a_different_server_behind_the_address_is_refused(pair, front, store):
    primary, other = pair
    add(primary, 2)
    store.capture(front.url)
    forget_everything(other)
    other.execute("CREATE DATABASE live", "CREATE TABLE live.things (id INT)")
    front.switch(other)
    with pytest.raises(cdckit.SourceError, match="not the server that the store has"):
        store.capture(front.url)
    front.switch(primary)
    assert store.capture(front.url).changes == 0


def test_a_mariadb_with_the_same_id_and_a_later_log_is_no_purge(pair, store):
    primary, other = pair
    if primary.flavor != "mariadb":
        pytest.skip("MySQL has a UUID")
    add(primary, 2)
    store.capture(primary.url("live"))
    forget_everything(other)
    other.execute("SET GLOBAL server_id = 1")
    try:
        other.execute("CREATE DATABASE live", ITEMS)
        add(other, *range(10, 20))
        other.purge_logs()
        with pytest.raises(cdckit.SourceError, match="not the server that the store has"):
            store.capture(other.url("live"))
    finally:
        other.execute("SET GLOBAL server_id = 2")
    add(primary, 3)
    primary.restart()
    primary.purge_logs()
    assert any("has purged its log" in note for note in store.capture(primary.url("live")).notes)


def test_tagged_gtids_and_compressed_transactions_are_matched(pair, store):
    primary, replica = pair
    if primary.flavor == "mariadb":
        pytest.skip("MySQL's alone")
    store.capture(primary.url("live"))
    settings = "SET gtid_next = 'AUTOMATIC:batch', binlog_transaction_compression = ON"
    for id in (2, 3):
        primary.execute(settings, f"INSERT INTO live.items (id) VALUES ({id})")
        replica.wait_for(primary)
        replica.flush_logs()
        if id == 2:
            store.capture(primary.url("live"))
    promote(replica, primary)
    store.capture(replica.url("live"))
    assert ops(store) == ["snapshot", "insert", "insert"]


def test_a_replica_that_does_not_log_what_it_applies_is_refused(pair, store):
    primary, replica = pair
    if primary.flavor != "mariadb":
        pytest.skip("it is the default only on MariaDB")
    options, replica.options = replica.options, ("--server-id=2",)
    replica.restart()
    try:
        replica.wait_for(primary)
        with pytest.raises(cdckit.SourceError, match="log_slave_updates=ON"):
            store.capture(replica.url("live"))
    finally:
        replica.options = options
        replica.restart()
