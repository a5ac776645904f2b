"""Write the sample feeds: a scooter fleet's changefeed with column families, and a ticket office's Debezium topics.

Both are simulated, from a fixed seed, by the formats' rules. Run it from the repository's root:

    uv run python -m data.make_feeds
"""

import base64
import datetime as dt
import gzip
import json
import random
import shutil
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cdckit.model.points import to_datetime, to_micros

HERE = Path(__file__).parent
OPENING = to_micros(dt.datetime(2026, 3, 2, 5))
MINUTE, HOUR = 60 * 10**6, 3600 * 10**6
HOURS = 67
BUSY = (1, 1, 0, 0, 0, 1, 3, 8, 10, 6, 4, 5, 6, 5, 4, 5, 8, 10, 9, 6, 4, 3, 2, 1)  # by hour of the day

Row = dict[str, Any]

FLEET_SCHEMA = """CREATE TABLE scooters (
  id INT8 PRIMARY KEY,
  model STRING NOT NULL,
  zone STRING NOT NULL,
  battery INT8,
  odometer_km DECIMAL(8,1),
  seen_at TIMESTAMPTZ,
  rider STRING,
  fare DECIMAL(6,2),
  fault STRING,
  firmware STRING,
  FAMILY vehicle (id, model, zone),
  FAMILY telemetry (battery, odometer_km, seen_at),
  FAMILY rental (rider, fare),
  FAMILY service (fault, firmware)
);
"""
FAMILIES = {
    "vehicle": ("id", "model", "zone"),
    "telemetry": ("battery", "odometer_km", "seen_at"),
    "rental": ("fare", "rider"),
    "service": ("fault", "firmware"),
}
ZONES = ("harbour", "old town", "campus", "north park", "station")
FIRMWARE_ROLLOUT, RECALL = OPENING + 21 * HOUR + 30 * MINUTE, OPENING + 57 * HOUR + 12 * MINUTE
SHOWS = ("Glass Orchard", "The Tin Choir", "Nine Herons", "Slow Comet", "Paper Lanterns", "Marsh Lights")
ON_SALE, CANCELLATION = OPENING + 29 * HOUR, OPENING + 58 * HOUR + 41 * MINUTE


def moments(chance: random.Random, per_unit: int) -> list[int]:
    hours = range(OPENING + HOUR, OPENING + HOURS * HOUR, HOUR)
    return sorted(hour + chance.randrange(HOUR) for hour in hours for _ in range(BUSY[hour // HOUR % 24] * per_unit))


def skewed(chance: random.Random, items: list[Any]) -> Any:
    return items[int(len(items) * chance.random() ** 2.5)]


def iso(micros: int) -> str:
    return f"{to_datetime(micros):%Y-%m-%dT%H:%M:%S}Z"


def fleet_writes(chance: random.Random) -> Iterator[tuple[int, int, Row | None]]:
    """The time, the scooter, and the columns assigned; None deletes it."""
    rows: dict[int, Row] = {}

    def write(at: int, id: int, **cells: Any) -> tuple[int, int, Row]:
        rows.setdefault(id, {}).update(cells)
        return at, id, cells

    def deliver(at: int, number: int) -> tuple[int, int, Row]:
        vehicle = {"model": chance.choice(("Wren", "Wren", "Swift", "Kite")), "zone": chance.choice(ZONES)}
        _, _, cells = write(at, number, **vehicle, battery=100, odometer_km=0.0, seen_at=iso(at), firmware="4.1")
        return at, number, {"id": number, **cells}

    yield from (deliver(OPENING, id) for id in range(1, 121))
    for at in sorted([*moments(chance, 24), FIRMWARE_ROLLOUT, RECALL]):
        row, luck = rows[id := skewed(chance, list(rows))], chance.random()
        if at == FIRMWARE_ROLLOUT:
            yield from (write(at + number // 10 * MINUTE // 60, number, firmware="4.2") for number in list(rows))
        elif at == RECALL:
            for number in [number for number, other in rows.items() if other["model"] == "Kite"]:
                del rows[number]
                yield at, number, None
        elif luck < 0.003:
            yield deliver(at, max(rows) + 1)
        elif luck < 0.02:
            yield write(at, id, fault=None if row.get("fault") else chance.choice(("flat tyre", "brake", "lamp")))
        elif luck < 0.2 and row.get("rider"):
            yield write(at, id, rider=None, fare=None, **({"zone": chance.choice(ZONES)} if luck < 0.08 else {}))
        elif luck < 0.2:
            yield write(at, id, rider=f"rider-{skewed(chance, list(range(400))):03d}", fare=chance.choice((1.5, 2.25)))
        else:
            battery = row["battery"] - chance.randint(0, 3) if row["battery"] > 12 else 100
            distance = round(row["odometer_km"] + chance.random() * bool(row.get("rider")), 1)
            yield write(at, id, battery=battery, odometer_km=distance, seen_at=iso(at))


def write_fleet(folder: Path) -> None:
    """As a cloud-storage sink with updated, resolved, split_column_families and compression=gzip."""
    rows, files = dict[int, Row](), defaultdict[tuple[int, str], list[str]](list)
    for at, id, cells in sorted(fleet_writes(random.Random(3)), key=lambda write: write[0]):
        rows[id] = rows.get(id, {}) | cells if cells else {}
        for family, names in FAMILIES.items():
            if cells is None or cells.keys() & set(names):
                after = {name: rows[id].get(name) for name in names}
                stored = any(value is not None for value in after.values())
                message = {"after": after if stored else None, "key": [id], "updated": f"{at}000.0000000000"}
                files[at - at % (24 * HOUR), family].append(json.dumps(message))

    def path(micros: int, rest: str) -> Path:
        return folder / f"{to_datetime(micros):%Y-%m-%d/%Y%m%d%H%M%S%f}{0:013d}{rest}"

    for number, ((day, family), lines) in enumerate(sorted(files.items())):
        save(path(day, f"-5c0073e2f1ee7a01-1-2-{number:08x}-scooters+{family}-1.ndjson.gz"), lines)
    end = OPENING + HOURS * HOUR - 1
    path(end, ".RESOLVED").write_text(f'{{"resolved":"{end}000.0000000000"}}')
    (folder / "schema.sql").write_text(FLEET_SCHEMA)


def money(cents: int) -> str:
    return base64.b64encode(cents.to_bytes(cents.bit_length() // 8 + 1)).decode()


def office_transactions(chance: random.Random) -> Iterator[tuple[int, list[tuple[str, Row | None, Row | None]]]]:
    """Each transaction's time and changes: the table, and the row before and after."""
    tables: dict[str, dict[int, Row]] = {"shows": {}, "tickets": {}}

    def put(table: str, id: int, **cells: Any) -> tuple[str, Row | None, Row]:
        before = tables[table].get(id)
        tables[table][id] = (before or {"id": id}) | cells
        return table, before, tables[table][id]

    def book(show: int, count: int) -> tuple[str, Row | None, Row]:
        return put("shows", show, seats_left=tables["shows"][show]["seats_left"] - count)

    night = to_micros(dt.datetime(2026, 4, 10, 20))
    yield (
        OPENING,
        [put("shows", n, title=t, starts=night + n * 24 * HOUR, seats_left=900) for n, t in enumerate(SHOWS, 1)],
    )
    rush = [ON_SALE + int(chance.expovariate(1 / (6 * MINUTE))) for _ in range(260)]
    sold, closed = 0, set[int]()
    for at in sorted([*moments(chance, 5), *rush, CANCELLATION]):
        tickets = tables["tickets"].values()
        held = [ticket for ticket in tickets if ticket["status"] == "held"]
        if at == CANCELLATION:
            closed.add(2)
            yield at, [put("tickets", t["id"], status="refunded") for t in list(tickets) if t["show_id"] == 2]
        elif held and at not in rush and (luck := chance.random()) < 0.6:
            basket = [ticket for ticket in held if ticket["buyer"] == held[0]["buyer"]]
            if luck < 0.5:
                yield at, [put("tickets", ticket["id"], status="paid", paid_at=iso(at)) for ticket in basket]
            else:
                freed = [("tickets", tables["tickets"].pop(ticket["id"]), None) for ticket in basket]
                yield at, [*freed, *(book(ticket["show_id"], -1) for ticket in basket)]
        else:
            show = len(SHOWS) if at in rush else skewed(chance, [n for n in range(1, len(SHOWS)) if n not in closed])
            count, buyer = chance.choice((1, 2, 2, 4)), f"buyer-{skewed(chance, list(range(900))):03d}"
            cells = {
                "show_id": show,
                "buyer": buyer,
                "price": money(1850 + 600 * show),
                "status": "held",
                "paid_at": None,
            }
            yield at, [*(put("tickets", sold + n + 1, **cells) for n in range(count)), book(show, count)]
            sold += count


OFFICE_SCHEMA = """CREATE TABLE office.shows (
  id integer PRIMARY KEY, title text NOT NULL, starts timestamp, seats_left integer
);
CREATE TABLE office.tickets (
  id bigint PRIMARY KEY, show_id integer, buyer text, price numeric(6,2), status text NOT NULL, paid_at timestamptz
);
"""


def write_office(folder: Path) -> None:
    """As the console consumer prints PostgreSQL topics, with print.key=true and REPLICA IDENTITY FULL."""
    topics, lsn, previous = defaultdict[str, list[str]](list), 24_000_000, None
    for txn, (at, changes) in enumerate(office_transactions(random.Random(5)), 740):
        for number, (table, before, after) in enumerate(changes):
            scanned = at == OPENING
            lsn += 0 if scanned else 168
            marker = "false" if not scanned else {0: "first", len(changes) - 1: "last"}.get(number, "true")
            source = {"version": "3.6.3.Final", "connector": "postgresql", "name": "box", "ts_ms": at // 1000}
            source |= {"snapshot": marker, "db": "box", "sequence": json.dumps([previous, str(lsn)]), "ts_us": at}
            source |= {"schema": "office", "table": table, "txId": txn, "lsn": lsn}
            op = "r" if scanned else "d" if after is None else "u" if before else "c"
            event = {"before": before, "after": after, "source": source, "op": op, "ts_ms": at // 1000 + 40}
            key = json.dumps({"id": (after or before or {})["id"]})
            topics[table] += [f"{key}\t{json.dumps(event, separators=(',', ':'))}", *[f"{key}\tnull"] * (op == "d")]
        lsn += 48
        previous = None if at == OPENING else str(lsn)
    for table, lines in topics.items():
        save(folder / f"box.office.{table}.txt.gz", lines)
    (folder / "schema.sql").write_text(OFFICE_SCHEMA)


def save(path: Path, lines: list[str]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress("".join(f"{line}\n" for line in lines).encode(), mtime=0))


if __name__ == "__main__":
    for name, write in (("fleet", write_fleet), ("office", write_office)):
        shutil.rmtree(HERE / name, ignore_errors=True)
        write(HERE / name)
