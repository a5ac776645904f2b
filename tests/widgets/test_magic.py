import pytest
from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell

from cdckit.widgets.launching import notebook_for

PRICE = "select price::text from products where id = 1"


@pytest.fixture
def shell(shop, tmp_path):
    shell = InteractiveShell.instance(ipython_dir=str(tmp_path), user_ns={"shop": shop})
    shell.run_line_magic("load_ext", "cdckit")
    yield shell
    InteractiveShell.clear_instance()


def test_the_cell_runs_on_the_only_store_or_a_named_one(shell, shop):
    for line in ("", "shop", f'"{shop.path}"'):
        assert shell.run_cell_magic("cdcsql", line, PRICE).fetchall() == [("9.99",)]
    shell.run_cell_magic("cdcsql", '--at "2026-03-04 14:00" --into earlier', PRICE)
    assert shell.user_ns["earlier"].fetchall() == [("25.40",)]


def test_mistakes_are_told_without_a_traceback(shell):
    for line, cell, message in [
        ("nowhere", PRICE, "neither"),
        ("--when 1", PRICE, "Write"),
        ("", "from x", "no table"),
    ]:
        with pytest.raises(UsageError, match=message):
            shell.run_cell_magic("cdcsql", line, cell)


def test_explore_keeps_a_notebook_that_is_there(shop):
    notebook_for(shop.path).write_text("mine")
    assert notebook_for(shop.path).read_text() == "mine"
