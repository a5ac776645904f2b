"""How a table is described. The triggers and the capture run the same query, so no DDL has to be parsed."""

from msgspec import Struct

PUBLICATION = "cdckit"
QUEUE = ("cdckit", "ddl_queue")
TRIGGERS = {event: f"cdckit_{event}" for event in ("table_rewrite", "sql_drop", "ddl_command_end")}
FIRST_USER_OID = 16384
UNSENT_REMEDY = "To have such a table without them, capture with --mask TABLE.COLUMN=drop."

# Values travel as text, so every session that spells one has these.
SPELLING = {
    **{"DateStyle": "ISO", "IntervalStyle": "postgres", "TimeZone": "UTC", "extra_float_digits": "3"},
    **{"bytea_output": "hex", "search_path": "pg_catalog,pg_temp", "jit": "off"},
}


class Base(Struct, frozen=True):
    """What is left of a type without its domains and array brackets."""

    oid: int
    name: str
    modifier: int = -1
    dimensions: int = 0
    labels: frozenset[str] = frozenset()  # of the enums and composites in it; if one goes, old values read differently


class Attribute(Struct, frozen=True):
    number: int  # 0 where only a Relation message has told of it
    name: str
    type: int
    modifier: int
    base: Base
    missing: str | None = None  # what the rows that are older than the column hold in it
    computed: bool = False  # it has a default or an expression
    generated: bool = False
    sent: bool = True  # the server does not publish every generated column


class Leaf(Struct, frozen=True):
    """Where rows are stored: a partition, or the table itself."""

    oid: int
    file: int
    writers: dict[str, str] = {}  # by column, the transaction that last altered it


class Table(Struct, frozen=True):
    oid: int
    schema: str
    name: str
    columns: tuple[Attribute, ...]
    key: tuple[str, ...]
    leaves: tuple[Leaf, ...]
    published: int = 0  # the id of its entry in the publication
    unfit: tuple[tuple[str, str], ...] = ()  # why publishing it would do harm or miss changes, by leaf
    partitioned: bool = False

    @property
    def full_name(self) -> str:
        return f'"{self.schema}".{self.name}' if "." in self.schema else f"{self.schema}.{self.name}"

    @property
    def unsent(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns if not column.sent)

    @property
    def unlogged(self) -> bool:
        return any(reason == "unlogged" for _, reason in self.unfit)

    @property
    def shape(self) -> object:
        """All that only DDL changes."""
        columns = [(c.number, c.name, c.type, c.modifier, c.base.labels, c.sent) for c in self.columns]
        return self.full_name, columns, self.key, [leaf.oid for leaf in self.leaves], self.published, bool(self.unfit)

    @property
    def obstacle(self) -> tuple[str, str] | None:
        """Why it cannot be captured, and the statement that mends that."""
        if not self.unfit:
            return None
        cause, fix = _OBSTACLES[self.unfit[0][1]]
        return cause, " ".join(fix.format(name) for name, reason in self.unfit if reason == self.unfit[0][1])


_OBSTACLES = {
    "identity": (
        "it has no replica identity, so publishing it would make its updates fail",
        "ALTER TABLE {} REPLICA IDENTITY FULL;",
    ),
    "unlogged": ("it is unlogged, or one of its partitions is", "ALTER TABLE {} SET LOGGED;"),
    "generated": (
        "its replica identity has a generated column that the server does not publish",
        "ALTER TABLE {} REPLICA IDENTITY USING INDEX an_index_of_ordinary_columns;",
    ),
}


class Entry(Struct, frozen=True):
    """A row of the queue."""

    tag: str = ""
    query: str = ""
    rewritten: int = 0
    dropped: tuple[int, ...] = ()
    detached: tuple[int, ...] = ()  # partitions that leave in the first of their statement's two transactions
    created: tuple[int, ...] = ()
    tables: tuple[Table, ...] = ()
    counts: dict[int, int] = {}  # YugabyteDB only: how many rows a rewritten table will send again


# Of `a`, which has atttypid, atttypmod and attndims.
BASE = f"""(
        WITH RECURSIVE layers(oid, modifier, dimensions, depth) AS (
          SELECT a.atttypid, a.atttypmod, 0, 0
          UNION ALL
          SELECT CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END, greatest(modifier, typtypmod),
            dimensions + (typtype <> 'd')::int, depth + 1
          FROM layers JOIN pg_type USING (oid) WHERE typtype = 'd' OR typinput = 'array_in'::regproc
        ), parts(oid) AS (
          SELECT a.atttypid WHERE a.atttypid >= {FIRST_USER_OID}
          UNION
          SELECT part FROM parts JOIN pg_type t USING (oid), unnest(ARRAY[typbasetype, typelem]
            || ARRAY(SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid)
            || ARRAY(SELECT rngsubtype FROM pg_range WHERE rngtypid = t.oid)) part
          WHERE part >= {FIRST_USER_OID}
        )
        SELECT jsonb_build_object('oid', oid::int8, 'modifier', modifier,
          'name', CASE typtype WHEN 'c' THEN 'record' ELSE typname END,
          'dimensions', greatest(dimensions, a.attndims), 'labels', ARRAY(
            SELECT e.oid || ':' || enumlabel FROM parts JOIN pg_enum e ON enumtypid = parts.oid
            UNION ALL
            SELECT oid || ':' || ARRAY(SELECT attnum FROM pg_attribute
              WHERE attrelid = typrelid AND attnum > 0 AND NOT attisdropped ORDER BY 1)::text
            FROM parts JOIN pg_type USING (oid) WHERE typrelid <> 0))
        FROM layers JOIN pg_type USING (oid) ORDER BY depth DESC LIMIT 1)"""

_IS_18 = "current_setting('server_version_num')::int >= 180000"
_IS_SENT = f"(attgenerated = '' OR attgenerated = 's' AND {_IS_18})"
_KEY = """ARRAY(SELECT attname::text FROM pg_index, unnest(indkey) WITH ORDINALITY k(number, place), pg_attribute
        WHERE indrelid = {0}.oid AND attrelid = indrelid AND attnum = number AND place <= indnkeyatts AND indisvalid
          AND indimmediate AND CASE {0}.relreplident WHEN 'i' THEN indisreplident ELSE indisprimary END
        ORDER BY place)"""

# Whether the publication `p` sends every change, under the partition's own name.
SENDS_ALL = """p.pubinsert AND p.pubupdate AND p.pubdelete AND p.pubtruncate AND NOT p.pubviaroot
        AND coalesce(to_jsonb(p) ->> 'pubgencols', 's') = 's'"""
IS_CANDIDATE = f"""c.relkind IN ('r', 'p') AND c.relpersistence <> 't' AND NOT c.relispartition
    AND c.oid >= {FIRST_USER_OID} AND c.relnamespace IS DISTINCT FROM to_regnamespace('{QUEUE[0]}')"""


def describing(condition: str, *, yugabyte: bool) -> str:
    """A query with one JSON object for each table `c` that meets the condition."""
    writers = "SELECT jsonb_object_agg(attname, xmin::text) FROM pg_attribute WHERE attrelid = l.oid AND attnum > 0"
    return f"""
  SELECT jsonb_build_object('oid', c.oid::int8, 'schema', nspname, 'name', c.relname, 'key', key,
    'partitioned', c.relkind = 'p', 'leaves', leaves.described, 'unfit', leaves.unfit,
    'published', coalesce((
      SELECT coalesce(r.oid, p.oid)::int8
      FROM pg_publication p LEFT JOIN pg_publication_rel r ON prpubid = p.oid AND prrelid = c.oid
      WHERE pubname = '{PUBLICATION}' AND {SENDS_ALL}
        AND (puballtables OR r.oid IS NOT NULL AND NOT jsonb_strip_nulls(to_jsonb(r)) ?| '{{prqual,prattrs}}')), 0),
    'columns', ARRAY(
      SELECT jsonb_build_object('number', attnum, 'name', attname, 'type', atttypid::int8, 'modifier', atttypmod,
        'computed', atthasdef OR attidentity <> '' OR (SELECT typdefault IS NOT NULL FROM pg_type WHERE oid = atttypid),
        'generated', attgenerated <> '', 'missing', (SELECT array_to_string(attmissingval, '') FROM pg_attribute
          WHERE attrelid = leaves.first AND attname = a.attname AND atthasmissing),
        'sent', {_IS_SENT}, 'base', {BASE})
      FROM pg_attribute a WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped
      ORDER BY attnum))
  FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace,
    LATERAL (SELECT {_KEY.format("c")} AS key,
      ARRAY(SELECT attname::text FROM pg_attribute
        WHERE attrelid = c.oid AND NOT attisdropped AND NOT {_IS_SENT}) AS unsent OFFSET 0) own,
    LATERAL (
      WITH RECURSIVE tree(oid) AS (
        SELECT c.oid UNION ALL SELECT inhrelid FROM tree JOIN pg_inherits i ON inhparent = oid
        WHERE c.relkind = 'p' AND NOT to_jsonb(i) @> '{{"inhdetachpending": true}}')
      SELECT min(l.oid::int8)::oid AS first,
        coalesce(jsonb_agg(jsonb_build_object('oid', l.oid::int8, 'file', l.relfilenode::int8,
          'writers', coalesce({"NULL" if yugabyte else f"({writers})"}, '{{}}'::jsonb)
        ) ORDER BY l.oid), '[]') AS described,
        coalesce(jsonb_agg(ARRAY[l.oid::regclass::text, reason] ORDER BY l.oid)
          FILTER (WHERE reason > ''), '[]') AS unfit
      FROM tree JOIN pg_class l USING (oid), LATERAL (SELECT CASE
        WHEN l.relkind <> 'r' OR l.relpersistence <> 'p' THEN 'unlogged'
        WHEN key && unsent OR l.relreplident = 'f' AND unsent <> '{{}}' AND {_IS_18} THEN 'generated'
        WHEN l.relreplident = 'f' THEN ''
        WHEN l.relreplident = 'n' OR key = '{{}}' OR key <> {_KEY.format("l")} THEN 'identity'
      END AS reason) verdict
      WHERE l.relkind <> 'p') leaves
  WHERE {IS_CANDIDATE} AND {condition}
  ORDER BY nspname, c.relname"""
