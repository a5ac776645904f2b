"""The SQL that puts each DDL statement in the queue, and keeps the publication to the tables that it cannot harm."""

from cdckit.sources.postgres.catalog import PUBLICATION, QUEUE, SPELLING, TRIGGERS, describing

_SETTINGS = "\n".join(
    f"SET {name} = {value if name == 'search_path' else repr(value)}" for name, value in SPELLING.items()
)
_QUEUE = ".".join(QUEUE)
_FUNCTIONS = "cdckit.record_ddl(), cdckit.publish(oid[]), cdckit.describe(oid[])"

_TABLE = f"""\
CREATE TABLE IF NOT EXISTS {_QUEUE} (
  ddl_end_time timestamptz NOT NULL DEFAULT clock_timestamp(),
  id uuid NOT NULL DEFAULT gen_random_uuid(),
  data jsonb NOT NULL,
  PRIMARY KEY (ddl_end_time, id)
)"""

_DESCRIBE = """\
CREATE OR REPLACE FUNCTION cdckit.describe(tables oid[]) RETURNS SETOF jsonb LANGUAGE plpgsql
{settings}
SET plan_cache_mode = force_generic_plan AS $$
BEGIN
  RETURN QUERY{query};
END $$"""

_PUBLISH = f"""\
CREATE OR REPLACE FUNCTION cdckit.publish(tables oid[]) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  described jsonb; root regclass; member regclass; listed boolean;
  publication oid := (SELECT oid FROM pg_publication WHERE pubname = '{PUBLICATION}' AND NOT puballtables);
BEGIN
  PERFORM set_config('cdckit.publishing', 'on', true);
  FOR described IN SELECT * FROM cdckit.describe(tables) WHERE publication IS NOT NULL LOOP
    root := (described ->> 'oid')::oid;
    listed := EXISTS (SELECT FROM pg_publication_rel WHERE prpubid = publication AND prrelid = root);
    IF described -> 'unfit' <> '[]' THEN
      FOR member IN SELECT prrelid FROM pg_publication_rel
          WHERE prpubid = publication AND coalesce(pg_partition_root(prrelid), prrelid) = root LOOP
        EXECUTE format('ALTER PUBLICATION {PUBLICATION} DROP TABLE ONLY %s', member);
      END LOOP;
    ELSIF NOT listed THEN
      EXECUTE format('ALTER PUBLICATION {PUBLICATION} ADD TABLE ONLY %s', root);
    END IF;
  END LOOP;
  PERFORM set_config('cdckit.publishing', '', true);
END $$"""

_RECORD = """\
CREATE OR REPLACE FUNCTION cdckit.record_ddl() RETURNS event_trigger LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
  entry jsonb; touched oid[]; gone int8[]; queued record;{counting}
BEGIN
  IF tg_event = 'table_rewrite' THEN
    SELECT jsonb_build_object('rewritten', oid::int8) INTO entry FROM pg_class
    WHERE oid = pg_event_trigger_table_rewrite_oid() AND relpersistence = 'p';{remember}
  ELSIF current_setting('cdckit.publishing', true) = 'on' THEN
    RETURN;
  ELSIF tg_event = 'sql_drop' THEN
    gone := ARRAY(SELECT objid FROM pg_event_trigger_dropped_objects()
      WHERE object_type = 'table' AND NOT is_temporary);
    entry := CASE WHEN gone <> '{{}}' THEN jsonb_build_object('dropped', gone) END;
    touched := ARRAY(
      SELECT unnest(CASE
        WHEN object_type = 'table column' THEN ARRAY[objid]
        WHEN object_type = 'index' AND original THEN ARRAY(SELECT oid FROM pg_class c WHERE relreplident = 'i'
          AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisreplident))
        WHEN object_type = 'publication relation' AND address_args = '{{{publication}}}'
          THEN ARRAY[to_regclass(format('%I.%I', VARIADIC address_names))::oid] END)
      FROM pg_event_trigger_dropped_objects() WHERE tg_tag <> 'ALTER TABLE' AND NOT is_temporary);
  ELSE
    -- The objects of the statement, and whatever is made of them: a type's tables, a table's children.
    touched := ARRAY(
      WITH RECURSIVE reached(class, object) AS (
        SELECT class, object FROM pg_event_trigger_ddl_commands(), LATERAL (
          SELECT classid, objid
          UNION ALL SELECT classid, indrelid FROM pg_index WHERE classid = 'pg_class'::regclass AND indexrelid = objid
          UNION ALL SELECT 'pg_type'::regclass, reltype FROM pg_class WHERE classid = tableoid AND oid = objid
          UNION ALL SELECT 'pg_class'::regclass, conrelid FROM pg_constraint WHERE classid = tableoid AND oid = objid
          UNION ALL SELECT 'pg_class'::regclass, prrelid FROM pg_publication_rel r JOIN pg_publication p
            ON p.oid = prpubid AND pubname = '{publication}'
            WHERE (classid, objid) IN ((r.tableoid, r.oid), (p.tableoid, p.oid))
        ) named(class, object) WHERE schema_name IS DISTINCT FROM 'pg_temp' AND object <> 0
        UNION
        SELECT classid, objid FROM reached JOIN pg_depend ON (refclassid, refobjid) = (class, object)
        WHERE classid IN ('pg_class'::regclass, 'pg_type'::regclass))
      SELECT object FROM reached WHERE class = 'pg_class'::regclass);{detached}
    entry := (SELECT jsonb_build_object('created', array_agg(objid::int8)) FROM pg_event_trigger_ddl_commands()
      WHERE command_tag = 'CREATE TABLE' AND schema_name <> 'pg_temp' AND NOT in_extension HAVING count(*) > 0);{count}
  END IF;
  touched := ARRAY(SELECT DISTINCT coalesce(pg_partition_root(oid)::oid, oid) FROM pg_class
    WHERE oid = ANY (touched) AND relkind IN ('r', 'p') AND relpersistence = 'p');
  IF entry IS NULL AND touched = '{{}}' THEN
    RETURN;
  ELSIF tg_tag NOT LIKE '% PUBLICATION' THEN
    PERFORM cdckit.publish(touched);
  END IF;
  BEGIN  -- a block of its own, so that a failure here leaves the publication right
    INSERT INTO {queue} (data) VALUES (coalesce(entry, '{{}}') || jsonb_build_object(
      'tag', tg_tag, 'query', left(current_query(), 100000), 'tables', ARRAY(SELECT cdckit.describe(touched))))
    RETURNING * INTO queued;{blank}
    IF current_setting('transaction_isolation') = 'read committed' THEN
      DELETE FROM {queue} WHERE (ddl_end_time, id) IN (SELECT ddl_end_time, id FROM {queue}
        WHERE ddl_end_time < now() - interval '7 days' LIMIT 100 FOR UPDATE SKIP LOCKED);
    END IF;
  EXCEPTION WHEN OTHERS THEN
    RAISE WARNING 'cdckit could not record this statement: %', sqlerrm;
  END;
EXCEPTION WHEN OTHERS THEN
  RAISE WARNING 'cdckit could not record this statement: %', sqlerrm;
END $$"""

_DETACHED = """
    -- A partition that was just detached is named by nothing but its new catalog row.
    IF tg_tag = 'ALTER TABLE' AND current_query() ~* 'detach' THEN
      touched := touched || ARRAY(SELECT oid FROM pg_class WHERE relkind IN ('r', 'p') AND age(xmin) <= 0);
    END IF;"""
_BLANK = f"""
    -- The log has the text now. The table, which anyone may read, must not keep it.
    UPDATE {_QUEUE} SET data = data - 'query' WHERE (ddl_end_time, id) = (queued.ddl_end_time, queued.id);"""
_REMEMBER = """
    PERFORM set_config('cdckit.rewritten', concat_ws(',', nullif(current_setting('cdckit.rewritten', true), ''),
      coalesce(pg_partition_root((entry ->> 'rewritten')::oid)::oid::text, entry ->> 'rewritten')), true);"""
_COUNT = """
    -- A rewritten table's rows are sent again, and only their number tells when all have come.
    FOR rewritten IN SELECT DISTINCT unnest(string_to_array(current_setting('cdckit.rewritten', true), ',')) LOOP
      EXECUTE format('SELECT count(*) FROM %s', rewritten::regclass) INTO total;
      counts := counts || jsonb_build_object(rewritten, total);
      entry := jsonb_build_object('counts', counts);
    END LOOP;
    PERFORM set_config('cdckit.rewritten', '', true);"""

# For the tables that were altered between the printing of a script and its running.
RECONSIDERING = "SELECT cdckit.publish(ARRAY(SELECT oid FROM pg_catalog.pg_class WHERE relkind IN ('r', 'p')))"


def installing(*, yugabyte: bool) -> list[str]:
    """Statements that can be run again."""
    record = _RECORD.format(
        publication=PUBLICATION,
        queue=_QUEUE,
        blank=_BLANK * (not yugabyte),  # whose stream may stop at an update of a row that is not yet committed
        detached="" if yugabyte else _DETACHED,
        counting=" rewritten oid; total int8; counts jsonb := '{}';" * yugabyte,
        remember=_REMEMBER * yugabyte,
        count=_COUNT * yugabyte,
    )
    describe = _DESCRIBE.format(settings=_SETTINGS, query=describing("c.oid = ANY (tables)", yugabyte=yugabyte))
    # Whoever could dump the database before must still be able to.
    grants = [f"GRANT USAGE ON SCHEMA {QUEUE[0]} TO PUBLIC", f"GRANT SELECT ON {_QUEUE} TO PUBLIC"] * (not yugabyte)
    return [_TABLE, describe, _PUBLISH, record, f"REVOKE ALL ON FUNCTION {_FUNCTIONS} FROM PUBLIC", *grants]


def arming() -> list[str]:
    """ALWAYS makes them fire for sessions that have set session_replication_role too."""
    return [
        statement
        for event, name in TRIGGERS.items()
        for statement in (
            f"CREATE EVENT TRIGGER {name} ON {event} EXECUTE FUNCTION cdckit.record_ddl()",
            f"ALTER EVENT TRIGGER {name} ENABLE ALWAYS",
        )
    ]


def disarming() -> list[str]:
    return [f"DROP EVENT TRIGGER IF EXISTS {name}" for name in TRIGGERS.values()]


def removing() -> list[str]:
    return [
        f"DROP FUNCTION IF EXISTS {_FUNCTIONS}",
        f"DROP TABLE IF EXISTS {_QUEUE}",
        f"DROP SCHEMA IF EXISTS {QUEUE[0]}",
    ]
