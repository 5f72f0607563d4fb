-- Jobs' code, outputs and checkpoints.

CREATE TABLE blobs (
    digest     text COLLATE "C" PRIMARY KEY,
    size       integer NOT NULL,
    -- The bytes are either here, or in the object of this key in S3.
    content    bytea,
    object_key text,
    CHECK (num_nulls(content, object_key) = 1)
);
-- Weights hardly compress, and trying takes longer than writing them.
ALTER TABLE blobs ALTER content SET STORAGE EXTERNAL;

-- How much each user holds. Whoever adds a reference to a user's blobs shares the lock on this row, and the
-- collector of orphans takes it alone.
CREATE TABLE storage_use (
    owner text COLLATE "C" PRIMARY KEY,
    bytes bigint NOT NULL
);

-- The blobs that each user has sent, or that their jobs have written. Only these can they refer to.
CREATE TABLE blob_holders (
    owner          text COLLATE "C" NOT NULL REFERENCES storage_use ON UPDATE CASCADE,
    digest         text COLLATE "C" NOT NULL REFERENCES blobs,
    -- Set from its upload until something refers to it.
    arriving_since timestamptz,
    PRIMARY KEY (owner, digest)
);
CREATE INDEX blob_holders_by_digest ON blob_holders (digest);

-- Objects in S3 that no blob has. One is listed before it is written, so that none is ever forgotten.
CREATE TABLE stray_objects (
    key          text PRIMARY KEY,
    remove_after timestamptz NOT NULL
);

CREATE TABLE snapshots (
    id      text COLLATE "C" PRIMARY KEY,
    owner   text COLLATE "C" NOT NULL REFERENCES storage_use ON UPDATE CASCADE,
    -- Its files, links and state in git, as JSON compressed with zstd.
    tree    bytea NOT NULL,
    blobs   text[] NOT NULL,
    used_at timestamptz NOT NULL DEFAULT now()
);
ALTER TABLE snapshots ALTER tree SET STORAGE EXTERNAL, ALTER blobs SET STORAGE EXTERNAL;
CREATE INDEX snapshots_by_owner ON snapshots (owner);

CREATE TABLE job_code (
    job_id   text COLLATE "C" PRIMARY KEY REFERENCES jobs ON DELETE CASCADE,
    snapshot text COLLATE "C" NOT NULL REFERENCES snapshots
);
CREATE INDEX job_code_by_snapshot ON job_code (snapshot);

-- A trigger keeps this out of the one statement that stores all jobs, most of which have no code.
CREATE FUNCTION note_job_code() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO job_code VALUES (NEW.job_id, NEW.spec ->> 'code');
    RETURN NULL;
END $$;
CREATE TRIGGER job_holds_its_code AFTER INSERT ON job_specs FOR EACH ROW
    WHEN (NEW.spec ? 'code') EXECUTE FUNCTION note_job_code();

CREATE TABLE results (
    job_id     text COLLATE "C" NOT NULL REFERENCES jobs ON DELETE CASCADE,
    kind       text NOT NULL CHECK (kind IN ('output', 'checkpoint')),
    path       text COLLATE "C" NOT NULL,
    task       text COLLATE "C" NOT NULL,
    owner      text COLLATE "C" NOT NULL,
    attempt    integer NOT NULL,
    size       bigint NOT NULL,
    executable boolean NOT NULL,
    blobs      text[] NOT NULL,
    -- In nanoseconds, by the clock of the node that wrote it.
    changed_at bigint NOT NULL,
    stored_at  timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (job_id, kind, path, task)
);
CREATE INDEX results_by_owner ON results (owner);

-- The objects in S3 that hold the logs of jobs that have ended. A chunk that has moved keeps its row, whose data then
-- says where it is.
CREATE TABLE log_objects (
    key    text PRIMARY KEY,
    job_id text COLLATE "C" REFERENCES jobs ON DELETE SET NULL,
    -- The day of its chunks' partition.
    day    date NOT NULL
);
CREATE INDEX log_objects_by_job ON log_objects (job_id);
CREATE INDEX log_objects_by_day ON log_objects (day);
