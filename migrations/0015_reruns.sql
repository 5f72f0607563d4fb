CREATE INDEX job_specs_by_original ON job_specs (rerun_of) WHERE rerun_of IS NOT NULL;

CREATE FUNCTION has_rerun_in_set(original text, owner text, job_set text) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT EXISTS (SELECT FROM job_specs JOIN jobs ON id = job_id
                   WHERE rerun_of = $1 COLLATE "default" AND jobs.owner = $2 AND jobs.job_set = $3)
$$;

-- A job that has not succeeded no longer counts in its set once it has been rerun there. This function is simple
-- enough to be inlined, so that the other is called only for such jobs.
CREATE FUNCTION is_superseded(id text, state text, owner text, job_set text) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT $2 IN ('failed', 'cancelled') AND has_rerun_in_set($1, $3, $4)
$$;
