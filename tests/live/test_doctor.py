"""`doctor` finds what is missing on a MySQL server, and its statements put that right."""

import pytest

import cdckit
from tests.dump.conftest import server  # noqa: F401
from tests.servers import Server

# ruff: noqa: F811

RESTORE = "SET GLOBAL binlog_format = ROW, GLOBAL binlog_row_image = FULL, GLOBAL sync_binlog = 0"


def names(checks):
    return {check.name for check in checks}


def test_its_statements_fix_what_it_finds(server):
    url, account = f"mysql://o'dd@127.0.0.1:{server.port}/dumped", "`o'dd`@`127.0.0.1`"
    server.execute(
        f"CREATE USER {account} WITH MAX_USER_CONNECTIONS 3",
        "CREATE TABLE dumped.old (id INT) ENGINE=MyISAM",
        "SET GLOBAL binlog_format = MIXED, GLOBAL binlog_row_image = MINIMAL",
    )
    try:
        first = cdckit.doctor(url)
        assert not first
        grants = {"REPLICATION CLIENT", "REPLICATION SLAVE", "SELECT"}
        assert names(first.failed) == {"connections", "binlog_format", "tables", *grants}
        assert "TRIGGER" in names(first.warnings)
        assert f"GRANT REPLICATION SLAVE ON *.* TO {account};" in repr(first)
        server.execute(*(check.fix for check in first.failed if check.name != "tables"))
        second = cdckit.doctor(url)
        assert names(second.failed) == {"LOCK TABLES"}
        assert names(second.warnings) - {"gtid_mode"} == {"binlog_row_image", "sync_binlog", "engines"}
        server.execute(*(check.fix for check in [*second.failed, *second.warnings] if check.name != "gtid_mode"))
        last = cdckit.doctor(url)
        assert last.ok
        assert names(last.warnings) <= {"gtid_mode"}
    finally:
        server.execute(f"DROP USER {account}", RESTORE, *["RESET PERSIST"] * (server.flavor in ("8.4", "9")))


def test_options_that_take_a_restart():
    with Server("--binlog-ignore-db=shop", "--binlog-expire-logs-seconds=60", flavor="mariadb") as server:
        server.execute("CREATE DATABASE shop", "CHANGE MASTER TO MASTER_HOST = '127.0.0.1'")  # never started
        url = f"mariadb://root@127.0.0.1:{server.port}/shop"
        found = cdckit.doctor(url)
        assert names(found.failed) == {"binlog filters", "log_slave_updates"}
        assert "retention" in names(found.warnings)
        server.options = ("--skip-log-bin",)
        server.restart()
        assert "log_bin = binlog" in repr(cdckit.doctor(url))


def test_a_refused_login_is_a_failed_check(mysql):
    found = cdckit.doctor(f"mysql://nobody:hunter2@127.0.0.1:{mysql.port}")
    assert names(found.failed) == {"connection"}
    assert "MYSQL_PWD" in repr(found)
    assert "hunter2" not in repr(found) + found._repr_html_()


@pytest.mark.parametrize("url", ["binlogs/", "mysq://me:hunter2@host", "webhook://127.0.0.1:1"])
def test_what_is_no_database_server(url):
    with pytest.raises(cdckit.BadQuery, match="takes the URL") as caught:
        cdckit.doctor(url)
    assert "hunter2" not in str(caught.value)
