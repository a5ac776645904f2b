import pytest

pytest.register_assert_rewrite("tests.outputs.warehouses")

from tests.outputs.warehouses import DuckDBWarehouse, fake_snowflake  # noqa: E402


@pytest.fixture
def duck(tmp_path):
    return DuckDBWarehouse(tmp_path)


@pytest.fixture
def snow():
    with fake_snowflake() as warehouse:
        yield warehouse


@pytest.fixture(params=["duck", "snow"])
def warehouse(request):
    return request.getfixturevalue(request.param)
