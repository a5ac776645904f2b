import pytest
from typer.testing import CliRunner

import cdckit
from cdckit.cli import app
from cdckit.demo import sample
from cdckit.query.analyses.suggestion import OVERHEAD
from tests.analyses.cases import captured

GROUPS = {"orders": {"money": ["total"], "progress": ["status", "shipped_at"]}}


def by_family(result, *names):
    return {row["family"]: tuple(row[name] for name in names) for row in result.arrow().to_pylist()}


def test_the_sources_own_families_count_its_messages(boats):
    found = boats.table("boats").families()
    assert by_family(found, "inserts", "updates", "deletes", "rows_touched", "share") == {
        "hull": (2, 2, 1, 2, 0.5),
        "hire": (1, 3, 1, 1, 0.5),
    }
    key = 8
    assert by_family(found, "insert_bytes", "update_bytes", "delete_bytes")["hire"] == (
        key + len("Ivo"),
        3 * key + len("Ivo" + "Meike" + "Jo"),
        key,
    )


def test_named_groups_replace_the_sources_families(boats):
    boats.name_families({"boats": {"all": ["name", "renter"]}})
    assert by_family(boats.table("boats").families(), "writes") == {"all": (6,)}


def test_named_groups_are_remembered_until_forgotten(tmp_path):
    cdckit.open(tmp_path / "s").capture(sample("shop"), families=GROUPS)
    store = cdckit.open(tmp_path / "s")
    store.capture(sample("shop"))
    assert by_family(store.table("orders").families(), "columns", "inserts", "updates") == {
        "money": (["total"], 341, 0),
        "progress": (["status", "shipped_at"], 341, 607),
        "other": (["customer_id", "placed_at", "channel"], 341, 0),
    }
    store.name_families({"orders": {}})
    assert by_family(store.table("orders").families(), "writes", "share") == {"primary": (963, 1)}


@pytest.mark.parametrize(
    ("families", "message"),
    [
        ({"orders": {"money": ["totl"]}}, "no column 'totl'.*Did you mean total"),
        ({"shop.order": {"money": ["total"]}}, "Did you mean shop.orders"),
        ({"orders": {"a": ["total"], "b": "total"}}, "list 'total' twice"),
        ({"orders": {"money": []}}, "at least one column"),
        ({"money": ["total"]}, "by table and then by name"),
    ],
)
def test_bad_groups(shop, families, message):
    with pytest.raises(cdckit.BadQuery, match=message):
        shop.name_families(families)


@pytest.mark.parametrize(
    ("case", "kind"), [("changefeed/kafka-add-column-backfill", "backfill"), ("binlog/dump_after_log", "snapshot")]
)
def test_copies_are_kept_apart_from_writes(case, kind, tmp_path):
    store = captured(case, tmp_path)
    name = store.sql('select "table" from tables() order by changes desc').fetchone()[0]
    copies, writes = store.sql(
        f"select count(*) filter ('{kind}' in (_op, _origin)), "
        f"count(*) filter (_op in ('insert', 'update', 'delete') and _origin <> 'backfill') from changes('{name}')"
    ).fetchone()
    assert copies
    assert by_family(store.table(name).families(), f"{kind}_rows", "writes") == {"primary": (copies, writes)}


def test_a_hot_counter_is_split_from_a_cold_text(feed):
    text = "x" * 500
    store = feed(*((n, "pages", 1, {"id": 1, "body": text, "title": "t", "hits": n, "seen": n}) for n in range(1, 11)))
    layouts = [row[:1] + row[2:5] for row in store.table("pages").suggest_families().fetchall()]
    entry = OVERHEAD + 8
    assert layouts == [
        ("present", ["id", "body", "title", "hits", "seen"], 10, 10 * (entry + 501 + 16)),
        ("suggested", ["body", "title"], 1, entry + 501),
        ("suggested", ["hits", "seen"], 10, 10 * (entry + 16)),
    ]
    assert store.table("pages").column_activity().fetchone() == ("hits", "primary", 9, 1, 0, ["seen"], 8)


def test_commands(tmp_path):
    def run(*words):
        outcome = CliRunner().invoke(app, [words[0], str(tmp_path / "s"), *words[1:]], catch_exceptions=False)
        assert outcome.exit_code == 0, outcome.output
        return outcome.stdout

    run("capture", str(sample("shop")), "--families", "orders:money=total")
    assert "money" in run("families", "orders")
    run("name-families", "orders:progress=status,shipped_at")
    for command in ("families", "family-writes", "column-activity", "suggest-families"):
        assert "progress" in run(command, "orders")
    assert "status,shipped_at,272" in run("column-pairs", "orders")
    assert len(run("operations", "products", "--bucket", "1 day").splitlines()) == 5
    assert ":639," in run("top-transactions", "products", "--top", "1")
    assert run("hot-keys", "products").splitlines()[1].startswith("1,")
    assert len(run("noop-updates", "orders").splitlines()) == 1
    with pytest.raises(cdckit.BadQuery, match="does not name a family"):
        run("name-families", "money=total")


def test_a_family_named_other_keeps_to_its_own_columns(shop):
    shop.name_families({"orders": {"other": ["total"]}})
    found = dict(shop.table("orders").families().relation.project("family, columns").fetchall())
    assert found["other"] == ["total"] and "status" in found["other_"]
