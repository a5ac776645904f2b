"""Make dumps, and read them whole."""

import subprocess

import pyarrow as pa

from cdckit.sources.dump.reader import read_tables
from cdckit.sources.files import InputFile


def dump(server, path, *options):
    position = "--source-data=2" if server.flavor in ("8.4", "9") else "--master-data=2"
    command = [*server.client_command("mysqldump"), "--single-transaction", position, *options]
    path.write_bytes(subprocess.run(command, capture_output=True, check=True).stdout)
    return InputFile(path, named=True)


def read(file, wanted=lambda name: True, advance=lambda count: None):
    """By table name: its definition and its batches."""
    return {str(name): (definition, list(batches)) for name, definition, batches in read_tables(file, wanted, advance)}


def rows(file, **options):
    """By table name: tuples, with None for a column that was left out."""
    tables = {}
    for name, (_, batches) in read(file, **options).items():
        tables[name] = []
        for count, columns in batches:
            lists = [(column.typed if column else pa.nulls(count)).to_pylist() for column in columns]
            tables[name] += zip(*lists, strict=True)
    return tables
