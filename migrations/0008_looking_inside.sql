-- Set while the pods of a failed run are kept for a shell: the outcome, and until when.
ALTER TABLE runs ADD COLUMN hold jsonb;

-- A row for each open session. A crash may empty the table, since a session that has begun needs its row only to be
-- counted.
CREATE UNLOGGED TABLE sessions (
    id               uuid PRIMARY KEY,
    owner            text NOT NULL,
    cluster          text NOT NULL,
    -- What the executor is told. It is null once the executor has taken the session up.
    offer            jsonb,
    -- How another replica reaches the one that holds the session. The certificate is a digest, and null without TLS.
    peer_address     text NOT NULL,
    peer_certificate bytea,
    ticket           text NOT NULL,
    -- The holder keeps putting this off, so the rows of a replica that has died lapse.
    expires_at       timestamptz NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0);

-- What the agent has measured of one pod.
CREATE TABLE task_statistics (
    job_id  text COLLATE "C" NOT NULL,
    attempt integer NOT NULL,
    pod_uid text NOT NULL,
    totals  jsonb NOT NULL,
    -- Hours of CPUs, GiB and GPUs, for adding up. The last is null without figures of GPUs.
    used    float8[] NOT NULL,
    -- JSON, compressed with zstd.
    curve   bytea NOT NULL,
    PRIMARY KEY (job_id, attempt, pod_uid),
    FOREIGN KEY (job_id, attempt) REFERENCES runs ON DELETE CASCADE
) WITH (autovacuum_vacuum_scale_factor = 0.02);
ALTER TABLE task_statistics ALTER curve SET STORAGE EXTERNAL;

-- The sum of the run's `used`. It is null if nothing was measured.
ALTER TABLE usage ADD COLUMN used float8[];

CREATE FUNCTION used_by(job text, run integer) RETURNS float8[] LANGUAGE sql STABLE AS $$
    SELECT ARRAY[sum(used[1]), sum(used[2]), sum(used[3])]
    FROM task_statistics WHERE job_id = job COLLATE "C" AND attempt = run HAVING count(*) > 0
$$;

CREATE TABLE job_metrics (
    job_id text COLLATE "C" PRIMARY KEY REFERENCES jobs ON DELETE CASCADE,
    -- The latest value of each metric, for sorting. It is null if it is not finite.
    latest jsonb NOT NULL,
    -- JSON, compressed with zstd.
    book   bytea NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0.02);
ALTER TABLE job_metrics ALTER book SET STORAGE EXTERNAL;

-- This is no column of `runs`, since a log batch must not wait for a report's lock on that row.
CREATE TABLE run_progress (
    job_id  text COLLATE "C" NOT NULL,
    attempt integer NOT NULL,
    detail  jsonb NOT NULL,
    PRIMARY KEY (job_id, attempt),
    FOREIGN KEY (job_id, attempt) REFERENCES runs ON DELETE CASCADE
) WITH (fillfactor = 70, autovacuum_vacuum_scale_factor = 0.02);
