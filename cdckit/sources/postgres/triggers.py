"""The SQL that puts each DDL statement in the queue, and keeps the publication to the tables that it cannot harm."""

from cdckit.sources.postgres.catalog import PUBLICATION, QUEUE, SPELLING, TRIGGERS, describing

_SETTINGS = "\n".join(
    f"SET {name} = {value if name == 'search_path' else repr(value)}" for name, value in SPELLING.items()
)
_QUEUE = ".".join(QUEUE)
_FUNCTIONS = "cdckit.name_targets(), cdckit.record_ddl(), cdckit.publish(oid[]), cdckit.describe(oid[])"

# Each with its event and its function. Those of one event fire in the order of their names.
_ARMED = {name: (event, "record_ddl") for event, name in TRIGGERS.items()}
_BEFORE_ALTER = {
    f"cdckit_before_alter_{number}": ("ddl_command_start WHEN TAG IN ('ALTER TABLE')", function)
    for number, function in enumerate(("name_targets", "record_ddl"), 1)
}

_TABLE = f"""\
CREATE TABLE IF NOT EXISTS {_QUEUE} (
  ddl_end_time timestamptz NOT NULL DEFAULT clock_timestamp(),
  id uuid NOT NULL DEFAULT gen_random_uuid(),
  data jsonb NOT NULL,
  PRIMARY KEY (ddl_end_time, id)
)"""

# Adding a table locks the publication until the transaction ends. Rather than make one CREATE TABLE wait for another's
# commit, its table is listed here, and is published by the next statement.
_WAITING = "cdckit.waiting"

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
  described jsonb; root regclass; member regclass; listed boolean; timeout text := current_setting('lock_timeout');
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
      BEGIN
        PERFORM set_config('lock_timeout', coalesce(nullif(current_setting('cdckit.patience', true), ''), '500'), true);
        EXECUTE format('ALTER PUBLICATION {PUBLICATION} ADD TABLE ONLY %s', root);
        PERFORM set_config('lock_timeout', timeout, true);
      EXCEPTION WHEN lock_not_available THEN
        INSERT INTO {_WAITING} VALUES (root);
        PERFORM set_config('cdckit.patience', '1', true);
        RAISE WARNING 'cdckit will publish % with a later DDL statement, as another transaction is in the way', root;
      END;
    END IF;
  END LOOP;
  PERFORM set_config('cdckit.publishing', '', true);
END $$"""

# Two statements cannot wait for their end: SET UNLOGGED is refused on a published table, and DETACH CONCURRENTLY
# takes effect at an earlier commit. At the start there is only their text, whose names go by the user's search path.
_PART = r"""(?:"[^"]*"|[^\s".,;()*/]+)+"""
_NAME = rf"({_PART}(?:\s*\.\s*{_PART})*)"
_UNLOGGING = rf"\mALTER\s+TABLE\s+(?:IF\s+EXISTS\s+)?(?:ONLY\M[\s(]*)?{_NAME}[^;]*\mSET\s+UNLOGGED\M"
_DETACHING = rf"\mDETACH\s+PARTITION\s+{_NAME}\s*\mCONCURRENTLY\M"
_NAME_TARGETS = f"""\
CREATE OR REPLACE FUNCTION cdckit.name_targets() RETURNS event_trigger LANGUAGE plpgsql AS $body$
DECLARE
  said text; kind text; pattern text;
BEGIN
  GET DIAGNOSTICS said = PG_CONTEXT;  -- which has the statement, if a function made it up
  said := pg_catalog.concat(said, ';', pg_catalog.current_query());
  FOR kind, pattern IN VALUES
      ('cdckit.unlogging', $re${_UNLOGGING}$re$),
      ('cdckit.detaching', $re${_DETACHING}$re$) LOOP
    PERFORM pg_catalog.set_config(kind, ARRAY(
      SELECT oid FROM pg_catalog.regexp_matches(said, pattern, 'gi') name, pg_catalog.pg_class
      WHERE said ~* 'unlogged|detach' AND oid OPERATOR(pg_catalog.=) pg_catalog.to_regclass(name[1])
        AND pg_catalog.pg_has_role(relowner, 'USAGE'))::text, true);
  END LOOP;
EXCEPTION WHEN OTHERS THEN
  RAISE WARNING 'cdckit could not read this statement: %', sqlerrm;
END $body$"""

_RECORD = """\
CREATE OR REPLACE FUNCTION cdckit.record_ddl() RETURNS event_trigger LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
  entry jsonb; touched oid[]; gone int8[]; queued record; member regclass;{counting}
  unlogging oid[] := nullif(current_setting('cdckit.unlogging', true), '');
  detaching oid[] := nullif(current_setting('cdckit.detaching', true), '');
BEGIN
  IF tg_event = 'table_rewrite' THEN
    SELECT jsonb_build_object('rewritten', oid::int8) INTO entry FROM pg_class
    WHERE oid = pg_event_trigger_table_rewrite_oid() AND relpersistence = 'p';{remember}
  ELSIF current_setting('cdckit.publishing', true) = 'on' THEN
    RETURN;
  ELSIF tg_event = 'ddl_command_start' THEN
    entry := (SELECT jsonb_build_object('detached', array_agg(relid::oid::int8))
      FROM unnest(detaching) part, pg_partition_tree(part) WHERE isleaf HAVING count(*) > 0);
    PERFORM set_config('cdckit.publishing', 'on', true);
    FOR member IN SELECT prrelid FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid
        WHERE pubname = '{publication}' AND prrelid = ANY (unlogging) LOOP
      EXECUTE format('ALTER PUBLICATION {publication} DROP TABLE ONLY %s', member);
      touched := touched || member::oid;
    END LOOP;
    PERFORM set_config('cdckit.publishing', '', true);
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
      SELECT object FROM reached WHERE class = 'pg_class'::regclass);
    -- What the start took out is looked at again, in case the text misled.
    touched := touched || CASE tg_tag WHEN 'ALTER TABLE' THEN unlogging || detaching END;{detached}
    entry := (SELECT jsonb_build_object('created', array_agg(objid::int8)) FROM pg_event_trigger_ddl_commands()
      WHERE command_tag = 'CREATE TABLE' AND schema_name <> 'pg_temp' AND NOT in_extension HAVING count(*) > 0);{count}
  END IF;
  touched := ARRAY(SELECT DISTINCT coalesce(pg_partition_root(oid)::oid, oid) FROM pg_class
    WHERE oid = ANY (touched) AND relkind IN ('r', 'p') AND relpersistence <> 't');
  IF entry IS NULL AND touched = '{{}}' THEN
    RETURN;
  ELSIF tg_tag NOT LIKE '% PUBLICATION' AND tg_event <> 'ddl_command_start' THEN
    IF current_setting('transaction_isolation') = 'read committed' THEN
      WITH retried AS (DELETE FROM {waiting} WHERE name IN (SELECT name FROM {waiting} FOR UPDATE SKIP LOCKED)
        RETURNING name) SELECT touched || array_agg(name::oid) INTO touched FROM retried;
    END IF;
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
    -- An UPDATE would read the table, which makes serializable transactions conflict.
    INSERT INTO {_QUEUE} VALUES (queued.ddl_end_time, queued.id, queued.data - 'query')
    ON CONFLICT (ddl_end_time, id) DO UPDATE SET data = excluded.data;"""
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
        waiting=_WAITING,
        blank=_BLANK * (not yugabyte),  # whose stream may stop at an update of a row that is not yet committed
        detached="" if yugabyte else _DETACHED,
        counting=" rewritten oid; total int8; counts jsonb := '{}';" * yugabyte,
        remember=_REMEMBER * yugabyte,
        count=_COUNT * yugabyte,
    )
    describe = _DESCRIBE.format(settings=_SETTINGS, query=describing("c.oid = ANY (tables)", yugabyte=yugabyte))
    # Whoever could dump the database before must still be able to.
    grants = [f"GRANT USAGE ON SCHEMA {QUEUE[0]} TO PUBLIC", f"GRANT SELECT ON {_QUEUE}, {_WAITING} TO PUBLIC"]
    waiting = f"CREATE {'UNLOGGED ' * (not yugabyte)}TABLE IF NOT EXISTS {_WAITING} (name regclass)"
    functions = [describe, _PUBLISH, _NAME_TARGETS, record, f"REVOKE ALL ON FUNCTION {_FUNCTIONS} FROM PUBLIC"]
    return [_TABLE, waiting, *functions, *grants * (not yugabyte)]


def arming(*, yugabyte: bool) -> list[str]:
    """ALWAYS makes them fire for sessions that have set session_replication_role too."""
    return [
        statement
        for name, (event, function) in (_ARMED if yugabyte else _ARMED | _BEFORE_ALTER).items()
        for statement in (
            f"CREATE EVENT TRIGGER {name} ON {event} EXECUTE FUNCTION cdckit.{function}()",
            f"ALTER EVENT TRIGGER {name} ENABLE ALWAYS",
        )
    ]


def disarming() -> list[str]:
    return [f"DROP EVENT TRIGGER IF EXISTS {name}" for name in _ARMED | _BEFORE_ALTER]


def removing() -> list[str]:
    return [
        f"DROP FUNCTION IF EXISTS {_FUNCTIONS}",
        f"DROP TABLE IF EXISTS {_QUEUE}, {_WAITING}",
        f"DROP SCHEMA IF EXISTS {QUEUE[0]}",
    ]
