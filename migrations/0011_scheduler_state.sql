-- One row, which says which replica schedules.
CREATE TABLE scheduler_term (
    only_row        boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    holder          uuid,
    -- As a key, the fence cannot change while a commit holds FOR KEY SHARE, yet renewals pass.
    fence           bigint NOT NULL UNIQUE DEFAULT nextval('fences'),
    held_until      timestamptz NOT NULL DEFAULT 'epoch',
    -- When another replica last asked for the term.
    standby_seen_at timestamptz NOT NULL DEFAULT 'epoch'
);
INSERT INTO scheduler_term DEFAULT VALUES;

-- What has changed lately, for the replicas' schedulers and for executors. Rows are only added, so no writer waits.
CREATE TABLE changes (
    xid     xid8 NOT NULL DEFAULT pg_current_xact_id(),
    time    timestamptz NOT NULL DEFAULT clock_timestamp(),
    kind    text NOT NULL CHECK (kind IN ('setup', 'line', 'run', 'node', 'fault', 'usage')),
    -- It is set for nodes and their faults, and for changes to runs that the executor has to hear of.
    cluster text,
    -- The names of queues for `line`, the ids of jobs for `run`, and the names of nodes for `node`.
    keys    text[] NOT NULL DEFAULT '{}',
    -- The record, for `usage`.
    detail  jsonb
) WITH (autovacuum_vacuum_scale_factor = 0);
CREATE INDEX changes_by_transaction ON changes (xid);

-- A cursor says which transactions its holder has seen. They commit in any order, so no one number could say that.
CREATE FUNCTION change_cursor() RETURNS text LANGUAGE sql STABLE AS $$
    SELECT concat_ws(' ', pg_current_snapshot(), extract(epoch FROM now()), extract(epoch FROM pg_postmaster_start_time()))
$$;

-- Changes are kept for ten minutes. After a restart, a failover or a restore, transactions' numbers may be used again.
CREATE FUNCTION can_resume_from(seen text) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN seen ~ '^\d+:\d+:[\d,]* \d+\.?\d* \S+$'
                THEN split_part(seen, ' ', 2)::numeric > extract(epoch FROM now()) - 300
                     AND split_part(seen, ' ', 3) = extract(epoch FROM pg_postmaster_start_time())::text
                ELSE false END
$$;

CREATE FUNCTION changes_since(seen text) RETURNS SETOF changes LANGUAGE sql STABLE AS $$
    SELECT * FROM changes
    WHERE xid >= pg_snapshot_xmax(split_part(seen, ' ', 1)::pg_snapshot) AND xid < pg_snapshot_xmax(pg_current_snapshot())
    UNION ALL
    SELECT * FROM changes WHERE xid = ANY(ARRAY(SELECT pg_snapshot_xip(split_part(seen, ' ', 1)::pg_snapshot)))
$$;

CREATE FUNCTION note_changed_setup() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO changes (kind) VALUES ('setup');
    RETURN NULL;
END $$;
DROP TRIGGER note_change ON queues;
DROP FUNCTION note_changed_queue;
DO $$ DECLARE name text; BEGIN
    FOREACH name IN ARRAY ARRAY['queues', 'pools', 'cohorts', 'maintenance_windows'] LOOP
        EXECUTE format('CREATE TRIGGER note_change AFTER INSERT OR UPDATE OR DELETE ON %I EXECUTE FUNCTION note_changed_setup()', name);
    END LOOP;
END $$;
