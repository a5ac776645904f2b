"""Record the demo's binlog into data/shop: three days of a small made-up shop, and one accident.

Run it from the repository's root, on Linux with libfaketime installed (Debian's `faketime`):

    uv run python -m data.record_shop

`SET timestamp` does not move the commit times in GTID events, so the server runs under libfaketime, and reads its
clock from a file that this script rewrites before each transaction.
"""

import datetime as dt
import json
import random
import tempfile
from collections.abc import Callable, Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any

from tests.servers import Server

OUTPUT = Path(__file__).with_name("shop")
OPENING = dt.datetime(2026, 3, 2, 6, 0)
NEW_COLUMN = dt.datetime(2026, 3, 3, 9, 30)
ACCIDENT = dt.datetime(2026, 3, 4, 14, 7, 31, 482113)
CLOSING = dt.datetime(2026, 3, 5)
ORDERS_BY_HOUR = (1, 0, 0, 0, 0, 1, 1, 2, 4, 5, 6, 7, 9, 8, 6, 6, 6, 7, 9, 11, 10, 7, 4, 2)
WAREHOUSE_HOURS = range(8, 18)
SERVER_UUID = "5b0e7a52-1600-11f1-8000-00000000c0de"

TABLES = (
    """CREATE TABLE customers (
  id INT PRIMARY KEY AUTO_INCREMENT,
  name VARCHAR(60) NOT NULL,
  email VARCHAR(120) NOT NULL,
  country CHAR(2) NOT NULL,
  preferences JSON,
  created_at TIMESTAMP NOT NULL DEFAULT CURRENT_TIMESTAMP
)""",
    """CREATE TABLE products (
  id INT PRIMARY KEY AUTO_INCREMENT,
  name VARCHAR(60) NOT NULL,
  price DECIMAL(8,2) NOT NULL,
  stock INT NOT NULL,
  updated_at TIMESTAMP NOT NULL DEFAULT CURRENT_TIMESTAMP ON UPDATE CURRENT_TIMESTAMP
)""",
    """CREATE TABLE orders (
  id INT PRIMARY KEY AUTO_INCREMENT,
  customer_id INT NOT NULL,
  status ENUM('placed','paid','shipped','cancelled') NOT NULL DEFAULT 'placed',
  total DECIMAL(10,2) NOT NULL,
  placed_at TIMESTAMP NOT NULL DEFAULT CURRENT_TIMESTAMP,
  shipped_at TIMESTAMP NULL
)""",
    """CREATE TABLE order_items (
  order_id INT NOT NULL,
  product_id INT NOT NULL,
  quantity SMALLINT NOT NULL,
  unit_price DECIMAL(8,2) NOT NULL,
  PRIMARY KEY (order_id, product_id)
)""",
)
PRODUCTS = {
    "Espresso beans, 1 kg": "24.90",
    "Filter coffee, 500 g": "11.50",
    "Paper filters": "4.20",
    "Green tea, 100 g": "7.80",
    "Stoneware mug": "14.00",
    "Descaler": "6.40",
    "Milk jug": "18.50",
    "French press": "32.00",
    "Digital scale": "45.00",
    "Gooseneck kettle": "69.00",
    "Hand grinder": "89.00",
    "Espresso machine": "449.00",
}

Event = tuple[dt.datetime, Callable[[], None]]


class Clock:
    """The server's wall clock, which stands still between calls of `set`."""

    def __init__(self, folder: Path) -> None:
        library = next(Path("/usr").glob("lib*/**/faketime/libfaketimeMT.so.1"), None)
        if not library:
            raise SystemExit("libfaketime is not installed")
        self._file = folder / "clock"
        self.environment = {
            "LD_PRELOAD": str(library),
            "FAKETIME_TIMESTAMP_FILE": str(self._file),
            "FAKETIME_NO_CACHE": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            "FAKETIME_FORCE_MONOTONIC_FIX": "0",  # with it, timed waits end at once and the server spins
            "TZ": "UTC",
        }
        self._write(f"@{OPENING}")  # a running clock, as a starting server waits to see it tick

    def set(self, moment: dt.datetime) -> None:
        self._write(f"{moment:%Y-%m-%d %H:%M:%S.%f}")

    def _write(self, text: str) -> None:
        draft = self._file.with_suffix(".new")  # the server must never read half a time
        draft.write_text(f"{text}\n")
        draft.replace(self._file)


class Shop:
    def __init__(self, cursor: Any) -> None:
        self.cursor = cursor
        self.rng = random.Random(2026)
        self.customers = 0
        self.has_channel = False

    def events(self) -> Iterator[Event]:
        yield OPENING, self.open
        yield NEW_COLUMN, self.add_channel
        yield ACCIDENT, self.accident
        hour = OPENING + dt.timedelta(hours=1)
        while hour < CLOSING:
            orders = round(ORDERS_BY_HOUR[hour.hour] * self.rng.uniform(0.7, 1.3))
            jobs = [self.place_order, self.settle_order] * orders + [self.edit_customer] * (orders // 6)
            if hour.hour in WAREHOUSE_HOURS:
                jobs += [self.ship_orders, self.ship_orders, self.restock]
            if hour.hour == 10:
                jobs.append(self.reprice)
            if hour.hour == 3:
                jobs.append(self.purge_cancelled)
            for job in jobs:
                yield hour + dt.timedelta(hours=self.rng.random()), job
            hour += dt.timedelta(hours=1)

    def run(self, statement: str, *values: object) -> tuple[tuple[Any, ...], ...]:
        self.cursor.execute(statement, values)
        return self.cursor.fetchall()

    def open(self) -> None:
        for statement in ("CREATE DATABASE shop", "USE shop", *TABLES):
            self.run(statement)
        rows = [(name, Decimal(price), self.rng.randrange(40, 90)) for name, price in PRODUCTS.items()]
        self.cursor.executemany("INSERT INTO products (name, price, stock) VALUES (%s, %s, %s)", rows)

    def add_channel(self) -> None:
        self.run("ALTER TABLE orders ADD COLUMN channel VARCHAR(10) NOT NULL DEFAULT 'web'")
        self.has_channel = True

    def accident(self) -> None:
        self.run("SET binlog_rows_query_log_events = ON")
        self.run("UPDATE products SET price = 9.99")
        self.run("SET binlog_rows_query_log_events = OFF")

    def place_order(self) -> None:
        customer = self.rng.randint(1, self.customers) if self.customers and self.rng.random() < 0.6 else self.sign_up()
        ids = range(1, len(PRODUCTS) + 1)
        basket = {
            product: self.rng.choice((1, 1, 1, 2, 3))
            for product in self.rng.choices(ids, [1 / rank for rank in ids], k=self.rng.randint(1, 2))
        }
        prices = dict(self.run("SELECT id, price FROM products"))
        order = {"customer_id": customer, "total": sum(prices[product] * count for product, count in basket.items())}
        if self.has_channel:
            order["channel"] = self.rng.choice(("web", "web", "app"))
        self.run(f"INSERT INTO orders ({', '.join(order)}) VALUES %s", tuple(order.values()))
        order_id = self.cursor.lastrowid
        for product, count in basket.items():
            self.run("INSERT INTO order_items VALUES %s", (order_id, product, count, prices[product]))
            self.run("UPDATE products SET stock = stock - %s WHERE id = %s", count, product)

    def sign_up(self) -> int:
        self.customers += 1
        name = f"customer-{self.customers:03}"
        country = self.rng.choice(("DE", "DE", "FR", "GB", "NL", "US"))
        preferences = json.dumps({"newsletter": self.rng.random() < 0.4, "roast": self.rng.choice(("light", "dark"))})
        row = (name, f"{name}@example.com", country, preferences)
        self.run("INSERT INTO customers (name, email, country, preferences) VALUES %s", row)
        return self.customers

    def edit_customer(self) -> None:
        self.run(
            "UPDATE customers SET preferences = JSON_SET(preferences, '$.grind', %s) WHERE id = %s",
            self.rng.choice(("whole", "fine", "coarse")),
            self.rng.randint(1, max(1, self.customers)),
        )

    def settle_order(self) -> None:
        status = "cancelled" if self.rng.random() < 0.07 else "paid"
        self.run("UPDATE orders SET status = %s WHERE status = 'placed' ORDER BY id LIMIT 1", status)

    def ship_orders(self) -> None:
        self.run("UPDATE orders SET status = 'shipped', shipped_at = NOW() WHERE status = 'paid' ORDER BY id LIMIT 6")

    def restock(self) -> None:
        self.run("UPDATE products SET stock = stock + 80 WHERE stock < 45 ORDER BY stock, id LIMIT 1")

    def reprice(self) -> None:
        self.run("UPDATE products SET price = price + 0.50 WHERE id = %s", self.rng.randint(1, len(PRODUCTS)))

    def purge_cancelled(self) -> None:
        self.run("DELETE FROM order_items WHERE order_id IN (SELECT id FROM orders WHERE status = 'cancelled')")
        self.run("DELETE FROM orders WHERE status = 'cancelled'")


def trade(server: Server, clock: Clock) -> None:
    clock.set(OPENING)
    server.reset_logs()
    day = OPENING.date()
    with server.connect(autocommit=False) as connection:
        for moment, job in sorted(Shop(connection.cursor()).events(), key=lambda event: event[0]):
            clock.set(moment)
            if moment.date() != day:
                day = moment.date()
                server.flush_logs()
            job()
            connection.commit()


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        clock = Clock(Path(scratch))
        with Server("--gtid-mode=ON", "--enforce-gtid-consistency=ON", env=clock.environment) as server:
            # The server drew its own identity. A fixed one keeps the GTIDs the same in every recording.
            server.kill()
            (server.folder / "data" / "auto.cnf").write_text(f"[auto]\nserver-uuid={SERVER_UUID}\n")
            server.start()
            trade(server, clock)
            for stale in OUTPUT.glob("binlog.*"):
                stale.unlink()
            for path in server.copy_logs(OUTPUT):
                print(f"{path}: {path.stat().st_size:,} bytes")


if __name__ == "__main__":
    main()
