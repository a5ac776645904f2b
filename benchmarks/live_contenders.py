"""The processes of the `live` suite. Each function's result is printed as JSON.

Imports are local so that one contender's process never loads another's libraries.
"""

import contextlib
import json
import os
import sys
import tempfile
import threading
import time


def capture(source: str, sample: str, url: str, *tables: str) -> tuple[float, int]:
    """The seconds and the rows of a capture, from files or a server, once the kernels are loaded."""
    import cdckit

    with tempfile.TemporaryDirectory() as scratch:
        cdckit.open(f"{scratch}/files").capture(sample)
        cdckit.open(f"{scratch}/server").capture(url)
        with cdckit.open(f"{scratch}/store") as store:
            start = time.perf_counter()
            store.capture(source, since="earliest" if "://" in source else None)
            seconds = time.perf_counter() - start
            return seconds, sum(store.table(name).changes().relation.count("*").fetchall()[0][0] for name in tables)


def debezium(host: str, port: str, limit: str) -> tuple[float, int]:
    """Its JSON is dropped unread. The first half of the rows warms the JVM up, and is not counted."""
    from pydbzengine import BasePythonChangeHandler, DebeziumJsonEngine

    progress, done = [(0.0, 0)], threading.Event()

    class Counter(BasePythonChangeHandler):
        def handleJsonBatch(self, records):
            progress.append((time.perf_counter(), progress[-1][1] + len(records)))
            if progress[-1][1] >= int(limit):
                done.set()

    properties = {
        "name": "benchmark",
        "topic.prefix": "benchmark",
        "connector.class": "io.debezium.connector.mysql.MySqlConnector",
        "database.hostname": host,
        "database.port": port,
        "database.user": "root",
        "database.password": "",
        "database.server.id": 2,
        "database.ssl.mode": "disabled",
        "snapshot.mode": "configuration_based",
        "snapshot.mode.configuration.based.start.stream": "true",
        "offset.storage": "org.apache.kafka.connect.storage.MemoryOffsetBackingStore",
        "schema.history.internal": "io.debezium.relational.history.MemorySchemaHistory",
        "converter.schemas.enable": "false",
        "tombstones.on.delete": "false",
        "max.batch.size": 8192,
        "max.queue.size": 32768,
        "poll.interval.ms": 10,
    }
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):  # it writes a log of its own
        threading.Thread(target=DebeziumJsonEngine(properties, Counter()).run, daemon=True).start()
        if not done.wait(120):
            raise SystemExit(f"Debezium read only {progress[-1][1]:,} rows")
    (began, first), (ended, last) = next(step for step in progress if step[1] >= int(limit) // 2), progress[-1]
    return ended - began, last - first


def watch(folder: str, table: str, last_id: str) -> list[float]:
    """Query a store until it has the last row. Return, for each row, the seconds from its commit until it was seen."""
    import numpy as np

    import cdckit

    store, newest, moments = cdckit.open(folder), [0], [0.0]
    store.table(table).changes().fetchall()
    print("ready", flush=True)
    while newest[-1] < int(last_id):
        newest.append(store.sql(f"select coalesce(max(id), 0) from changes('{table}')").fetchone()[0])
        moments.append(time.time())
        time.sleep(0.02)
    rows = store.sql(f"select id, epoch_us(_ts) as ts from changes('{table}') where _op = 'insert'").arrow()
    seen = np.array(moments)[np.searchsorted(newest, rows["id"].to_numpy())]
    return (seen - rows["ts"].to_numpy() / 1e6).tolist()


if __name__ == "__main__":
    print("\n" + json.dumps(globals()[sys.argv[1]](*sys.argv[2:])), flush=True)
    os._exit(0)  # a JVM would keep the process alive
