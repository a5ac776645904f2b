import pytest


@pytest.fixture(params=["mysql", "mysql57", "mysql9", "mariadb"])
def server(request):
    """Each server in turn, with an empty database named `dumped` and a log that starts with it."""
    server = request.getfixturevalue(request.param)
    server.reset_logs()
    server.execute("CREATE DATABASE dumped")
    yield server
    server.execute("DROP DATABASE dumped")
