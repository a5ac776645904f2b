"""Work that is timed from inside its process, to leave start-up out. Each function returns seconds and rows.

Imports are local so that one contender's process never loads another's libraries.
"""

import json
import sys
import tempfile
import time


def capture(store_folder: str, log: str, sample: str, *tables: str) -> tuple[float, int]:
    import cdckit

    with tempfile.TemporaryDirectory() as scratch, cdckit.open(f"{scratch}/store") as store:
        store.capture(sample)
    with cdckit.open(store_folder) as store:
        start = time.perf_counter()
        store.capture(log)
        seconds = time.perf_counter() - start
        return seconds, sum(store.table(name).changes().relation.count("*").fetchall()[0][0] for name in tables)


def mysql_replication(host: str, port: str, first_file: str, limit: str) -> tuple[float, int]:
    from pymysqlreplication import BinLogStreamReader
    from pymysqlreplication.row_event import DeleteRowsEvent, UpdateRowsEvent, WriteRowsEvent

    reader = BinLogStreamReader(
        {"host": host, "port": int(port), "user": "root"},
        server_id=2,
        log_file=first_file,
        log_pos=4,
        resume_stream=True,
        only_events=[WriteRowsEvent, UpdateRowsEvent, DeleteRowsEvent],
        enable_logging=False,
    )
    rows = 0
    start = time.perf_counter()
    for event in reader:
        rows += len(event.rows)
        if rows >= int(limit):
            break
    seconds = time.perf_counter() - start
    reader.close()
    return seconds, rows


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
