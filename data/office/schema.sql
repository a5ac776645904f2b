CREATE TABLE office.shows (
  id integer PRIMARY KEY, title text NOT NULL, starts timestamp, seats_left integer
);
CREATE TABLE office.tickets (
  id bigint PRIMARY KEY, show_id integer, buyer text, price numeric(6,2), status text NOT NULL, paid_at timestamptz
);
