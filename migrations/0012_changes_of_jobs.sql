-- With `longest_seconds`, this gives the timeout. It is null for Kubernetes' default.
ALTER TABLE jobs ADD COLUMN grace_seconds bigint;
CREATE INDEX jobs_put_off ON jobs (not_before) WHERE state = 'queued' AND not_before IS NOT NULL;

CREATE OR REPLACE FUNCTION after_new_jobs() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    owners text[];
    live_queues text[];
BEGIN
    SELECT array_agg(DISTINCT owner), array_agg(DISTINCT queue) FILTER (WHERE finished_at IS NULL)
    INTO owners, live_queues FROM added;
    PERFORM hold_references(owners, live_queues);
    INSERT INTO changes (kind, keys) SELECT 'line', live_queues WHERE live_queues IS NOT NULL;
    RETURN NULL;
END $$;

CREATE OR REPLACE FUNCTION note_changed_job() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF 'queued' IN (OLD.state, NEW.state) THEN
        INSERT INTO changes (kind, keys) VALUES ('line', ARRAY[OLD.queue, NEW.queue]);
    ELSIF (NEW.priority, NEW.shape) <> (OLD.priority, OLD.shape) THEN
        INSERT INTO changes (kind, keys) VALUES ('run', ARRAY[NEW.id]);
    END IF;
    RETURN NULL;
END $$;

-- Version 0.1.0 schedules the queues that these two tables name, and knows neither the term nor the quota tree. So the
-- tables stay, for its statements, and are kept empty.
CREATE FUNCTION drop_row() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RETURN NULL; END $$;
CREATE TRIGGER stay_empty BEFORE INSERT ON agenda FOR EACH ROW EXECUTE FUNCTION drop_row();
CREATE TRIGGER stay_empty BEFORE INSERT ON contenders FOR EACH ROW EXECUTE FUNCTION drop_row();
DELETE FROM agenda;
DELETE FROM contenders;
