CREATE TABLE schedules (
    id            uuid PRIMARY KEY,
    name          text NOT NULL UNIQUE,
    owner         text NOT NULL REFERENCES users ON DELETE CASCADE,
    definition    jsonb NOT NULL,
    -- The earliest tick that has not been dealt with. It is null while the schedule is paused.
    next_at       timestamptz,
    -- One replica deals with that tick until this time. If it dies, another goes on afterwards.
    claimed_until timestamptz NOT NULL DEFAULT '-infinity',
    created_at    timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX schedules_due ON schedules (next_at);

-- The latest ticks of each schedule. Each has either made a job, or was skipped for a cause.
CREATE TABLE schedule_ticks (
    schedule uuid NOT NULL REFERENCES schedules ON DELETE CASCADE,
    time     timestamptz NOT NULL,
    job_id   text,
    skipped  text,
    PRIMARY KEY (schedule, time),
    CHECK (num_nonnulls(job_id, skipped) = 1)
);
