"""Read a view as its user does."""

ACCIDENT = "5b0e7a52-1600-11f1-8000-00000000c0de:639"


def cells(grid, name):
    place = [column["name"] for column in grid.page["columns"]].index(name)
    return [row[place] for row in grid.page["rows"]]


def texts(grid, name):
    return [cell["text"] for cell in cells(grid, name)]


def assert_code_reproduces(view):
    variables = {"store": view.store}
    exec(view.code, variables)
    assert variables.keys() - {"store", "__builtins__"} == view.results.keys()
    for name, result in view.results.items():
        assert sorted(map(repr, variables[name].fetchall())) == sorted(map(repr, result.fetchall()))
