-- The job of another queue for which a run was preempted. The run's own reason does not name it, since only readers with
-- a role on that queue may know it.
CREATE TABLE preemptions (
    job_id    text COLLATE "C" NOT NULL,
    attempt   integer NOT NULL,
    for_job   text COLLATE "C" NOT NULL,
    for_queue text NOT NULL,
    PRIMARY KEY (job_id, attempt)
);

-- Version 0.1.0 wrote that job's id into the reason.
INSERT INTO preemptions
SELECT job_id, attempt, named[1], named[2]
FROM runs, regexp_match(outcome::text, 'Preempted for job ([^ ,]+), to give queue ([^ ]+) its share') AS named
WHERE named IS NOT NULL;

CREATE FUNCTION without_preemptor(document jsonb) RETURNS jsonb LANGUAGE sql AS $$
    SELECT regexp_replace(document::text, 'Preempted for job [^ ,]+, to give queue', 'Preempted to give queue', 'g')::jsonb
$$;
UPDATE jobs SET reason = without_preemptor(reason)
WHERE id IN (SELECT job_id FROM preemptions) AND reason <> without_preemptor(reason);
UPDATE runs SET outcome = without_preemptor(outcome) WHERE (job_id, attempt) IN (SELECT job_id, attempt FROM preemptions);
UPDATE events SET reason = without_preemptor(reason)
WHERE job_id IN (SELECT job_id FROM preemptions) AND reason <> without_preemptor(reason);
UPDATE webhook_calls SET body = without_preemptor(body) WHERE body <> without_preemptor(body);
DROP FUNCTION without_preemptor;

-- It comes last, since it holds up changes to runs until the migration commits.
ALTER TABLE preemptions ADD FOREIGN KEY (job_id, attempt) REFERENCES runs ON DELETE CASCADE;
