-- The number of waiting jobs is the sum of these rows, so that nobody has to count the jobs. Rows are only added, so
-- no writer waits, and the server replaces them with their sum now and then.
CREATE TABLE waiting_tally (
    change bigint NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0);

CREATE OR REPLACE FUNCTION after_new_jobs() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    owners text[];
    live_queues text[];
    waiting bigint;
BEGIN
    SELECT array_agg(DISTINCT owner), array_agg(DISTINCT queue) FILTER (WHERE finished_at IS NULL),
           count(*) FILTER (WHERE state = 'queued')
    INTO owners, live_queues, waiting FROM added;
    PERFORM hold_references(owners, live_queues);
    IF live_queues IS NOT NULL THEN
        INSERT INTO changes (kind, keys) VALUES ('line', live_queues);
        INSERT INTO waiting_tally VALUES (waiting);
    END IF;
    RETURN NULL;
END $$;

-- NEW is null for a job that is deleted.
CREATE FUNCTION tally_waiting() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO waiting_tally VALUES (CASE WHEN NEW.state = 'queued' THEN 1 ELSE -1 END);
    RETURN NULL;
END $$;
CREATE TRIGGER tally_change AFTER UPDATE OF state ON jobs FOR EACH ROW
    WHEN ((OLD.state = 'queued') <> (NEW.state = 'queued')) EXECUTE FUNCTION tally_waiting();
CREATE TRIGGER tally_deletion AFTER DELETE ON jobs FOR EACH ROW
    WHEN (OLD.state = 'queued') EXECUTE FUNCTION tally_waiting();

-- Making the triggers has locked writers out, so this count stays true.
INSERT INTO waiting_tally SELECT count(*) FROM jobs WHERE state = 'queued';

-- Not every PostgreSQL has this extension, or lets the server's role add it. A search by name works without it.
DO $$ BEGIN
    CREATE EXTENSION IF NOT EXISTS pg_trgm;
    CREATE INDEX jobs_by_name ON jobs USING gin (lower(name) gin_trgm_ops);
EXCEPTION WHEN insufficient_privilege OR feature_not_supported OR undefined_file OR undefined_object THEN
    RAISE WARNING 'searches by name have no index: %', SQLERRM;
END $$;
