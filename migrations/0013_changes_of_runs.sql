ALTER TABLE runs
    -- It was admitted although its budget was spent.
    ADD COLUMN is_over_budget boolean NOT NULL DEFAULT false,
    -- How many of its pods have finished for good, and the quota that they have given back.
    ADD COLUMN finished_pods  integer NOT NULL DEFAULT 0,
    ADD COLUMN given_back     jsonb;

CREATE FUNCTION after_new_runs() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO changes (kind, cluster, keys)
    SELECT 'run', cluster, array_agg(job_id) FROM added GROUP BY cluster
    UNION ALL
    SELECT 'line', NULL, array_agg(DISTINCT queue) FROM added HAVING count(*) > 0;
    RETURN NULL;
END $$;
CREATE TRIGGER after_insert AFTER INSERT ON runs REFERENCING NEW TABLE AS added EXECUTE FUNCTION after_new_runs();

CREATE FUNCTION note_changed_run() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO changes (kind, cluster, keys)
    VALUES ('run', CASE WHEN NEW.revision <> OLD.revision OR NEW.finished_at IS NOT NULL THEN NEW.cluster END, ARRAY[NEW.job_id]);
    RETURN NULL;
END $$;
CREATE TRIGGER note_change AFTER UPDATE ON runs FOR EACH ROW
    WHEN ((NEW.revision, NEW.started_at, NEW.finished_at, NEW.outcome IS NULL, NEW.hold IS NULL, NEW.finished_pods) IS DISTINCT FROM
          (OLD.revision, OLD.started_at, OLD.finished_at, OLD.outcome IS NULL, OLD.hold IS NULL, OLD.finished_pods))
    EXECUTE FUNCTION note_changed_run();

-- It is null in the records of version 0.1.0.
ALTER TABLE usage ADD COLUMN verdict text;

-- A run that the infrastructure has lost counts neither for turns nor against a budget.
CREATE FUNCTION is_charged(verdict text) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT verdict IS NULL OR verdict NOT IN ('interrupted', 'returned')
$$;

CREATE FUNCTION note_usage() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO changes (kind, detail) VALUES ('usage', jsonb_build_object(
        'queue', NEW.queue, 'owner', NEW.owner, 'amounts', NEW.amounts, 'admitted_at', NEW.admitted_at, 'ended_at', NEW.ended_at));
    RETURN NULL;
END $$;
CREATE TRIGGER note_change AFTER INSERT ON usage FOR EACH ROW WHEN (is_charged(NEW.verdict)) EXECUTE FUNCTION note_usage();
