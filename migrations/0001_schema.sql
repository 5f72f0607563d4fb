-- One row. The id marks this installation's objects in a cluster.
CREATE TABLE installation (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    id       text NOT NULL DEFAULT replace(gen_random_uuid()::text, '-', ''),
    -- Changes with everything that servers keep in memory: rights, queues, pools, flavours and volumes.
    revision uuid NOT NULL DEFAULT gen_random_uuid()
);
INSERT INTO installation DEFAULT VALUES;

CREATE TABLE users (
    name          text PRIMARY KEY,
    kind          text NOT NULL CHECK (kind IN ('person', 'bot', 'sso')),
    -- The issuer and its id for the person, so that a name that is given out again opens nobody else's account.
    subject       text CHECK ((kind = 'sso') = (subject IS NOT NULL)),
    password_hash text CHECK (kind = 'person' OR password_hash IS NULL),
    admin         boolean NOT NULL,
    groups        text[] NOT NULL,
    disabled      boolean NOT NULL DEFAULT false,
    created_at    timestamptz NOT NULL DEFAULT now()
);

CREATE TABLE tokens (
    id           uuid PRIMARY KEY,
    user_name    text NOT NULL REFERENCES users ON DELETE CASCADE,
    name         text NOT NULL,
    kind         text NOT NULL CHECK (kind IN ('login', 'api')),
    -- SHA-256 is enough, since a token is 256 random bits.
    digest       bytea NOT NULL UNIQUE,
    created_at   timestamptz NOT NULL DEFAULT now(),
    expires_at   timestamptz,
    last_used_at timestamptz
);
CREATE INDEX tokens_by_user ON tokens (user_name);

-- Kept here so that the limit holds across replicas.
CREATE TABLE login_attempts (
    subject   text PRIMARY KEY,
    attempts  integer NOT NULL,
    resets_at timestamptz NOT NULL
);

-- Shared by jobs and the audit trail, so that the two merge in order.
CREATE SEQUENCE job_numbers;

-- A job is its own record of who submitted it, and is copied here when it is deleted.
CREATE TABLE audit (
    id     bigint PRIMARY KEY DEFAULT nextval('job_numbers'),
    time   timestamptz NOT NULL DEFAULT now(),
    actor  text NOT NULL,
    action text NOT NULL,
    target text NOT NULL,
    detail jsonb NOT NULL
);
CREATE INDEX audit_by_target ON audit (target, id);
CREATE INDEX audit_by_time ON audit USING brin (time);

-- Shared by all clusters, so that one made again under an old name never repeats a fence.
CREATE SEQUENCE fences;

CREATE TABLE clusters (
    name           text PRIMARY KEY,
    settings       jsonb NOT NULL,
    revision       integer NOT NULL DEFAULT 1,
    -- How it is reached: an encrypted kubeconfig, the digest of its executor's token, or with neither, as the server is
    -- set up.
    kubeconfig     bytea,
    token_digest   bytea UNIQUE,
    info           jsonb NOT NULL DEFAULT '{}',
    -- By kind, in seconds before seen_at.
    synced         jsonb NOT NULL DEFAULT '{}',
    -- Null where the executor cannot know them.
    nodes          jsonb,
    capacity       jsonb,
    executor       uuid,
    fence          bigint NOT NULL DEFAULT nextval('fences'),
    -- The fence under which the nodes were last reported.
    reported_fence bigint,
    held_until     timestamptz,
    seen_at        timestamptz,
    healthy_at     timestamptz NOT NULL DEFAULT now(),
    created_at     timestamptz NOT NULL DEFAULT now(),
    updated_at     timestamptz NOT NULL DEFAULT now(),
    CHECK (num_nonnulls(kubeconfig, token_digest) <= 1),
    -- As part of a key, the fence cannot change while a report holds FOR KEY SHARE, yet renewals pass.
    UNIQUE (name, fence)
);

CREATE TABLE queues (
    name       text PRIMARY KEY,
    definition jsonb NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    updated_at timestamptz NOT NULL DEFAULT now()
);

CREATE TABLE pools (
    name       text PRIMARY KEY,
    definition jsonb NOT NULL
);

CREATE TABLE flavours (
    name       text PRIMARY KEY,
    resources  jsonb NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    updated_at timestamptz NOT NULL DEFAULT now()
);

CREATE TABLE volumes (
    name       text PRIMARY KEY,
    definition jsonb NOT NULL
);

CREATE TABLE grants (
    id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    queue      text NOT NULL REFERENCES queues ON DELETE CASCADE,
    user_name  text REFERENCES users ON DELETE CASCADE,
    group_name text,
    role       text NOT NULL CHECK (role IN ('submit', 'view', 'manage')),
    created_at timestamptz NOT NULL DEFAULT now(),
    CHECK (num_nonnulls(user_name, group_name) = 1)
);
CREATE UNIQUE INDEX grants_once ON grants (coalesce(user_name, ''), coalesce(group_name, ''), queue, role);

CREATE TABLE secrets (
    user_name  text REFERENCES users ON DELETE CASCADE,
    queue      text REFERENCES queues ON DELETE CASCADE,
    name       text NOT NULL,
    sealed     bytea NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    updated_at timestamptz NOT NULL DEFAULT now(),
    CHECK (num_nonnulls(user_name, queue) = 1)
);
CREATE UNIQUE INDEX secrets_once ON secrets (coalesce(user_name, ''), coalesce(queue, ''), name);

-- It runs at commit, when the transaction holds all its other locks, so it cannot deadlock.
CREATE FUNCTION revise() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    UPDATE installation SET revision = gen_random_uuid();
    RETURN NULL;
END $$;
DO $$ DECLARE change text; BEGIN
    FOREACH change IN ARRAY ARRAY[
        'UPDATE OR DELETE ON users', 'UPDATE OF expires_at OR DELETE ON tokens', 'INSERT OR UPDATE OR DELETE ON grants',
        'INSERT OR UPDATE OR DELETE ON queues', 'INSERT OR UPDATE OR DELETE ON pools',
        'INSERT OR UPDATE OR DELETE ON flavours', 'INSERT OR UPDATE OR DELETE ON volumes'
    ] LOOP
        EXECUTE format('CREATE CONSTRAINT TRIGGER revise AFTER %s INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION revise()', change);
    END LOOP;
END $$;

-- The row that changes as a job moves. What is large and rarely changes is in job_specs.
CREATE TABLE jobs (
    id           text COLLATE "C" PRIMARY KEY,
    number       bigint NOT NULL UNIQUE,
    name         text NOT NULL,
    owner        text COLLATE "C" NOT NULL,
    queue        text COLLATE "C" NOT NULL,
    job_set      text COLLATE "C",
    state        text NOT NULL CHECK (state IN
        ('queued', 'starting', 'running', 'stopping', 'suspended', 'succeeded', 'failed', 'cancelled')),
    reason       jsonb NOT NULL,
    -- Set once someone has asked to cancel: the reason that the job will end with.
    cancellation jsonb,
    -- Set while someone wants it suspended: the reason that it has or will have.
    suspension   jsonb,
    priority     integer NOT NULL,
    preemptible  boolean NOT NULL DEFAULT true,
    -- Its timeout and grace period together.
    longest_seconds bigint,
    -- How many things it waits for before it may stand in line: other jobs, and its turn in an array.
    gates        integer NOT NULL DEFAULT 0,
    not_before   timestamptz,
    -- Set while it could run nowhere even if no other job did, so that it hides no job behind it. A digest of its
    -- needs: one job is looked at again for all that share it.
    parked_as    uuid,
    -- The first job of its array, if that has a limit, and whether the limit is one of its gates.
    array_id     text COLLATE "C",
    array_held   boolean NOT NULL DEFAULT false,
    -- Its end is yet to be passed on to jobs that wait for it.
    watched      boolean NOT NULL DEFAULT false,
    labels       jsonb NOT NULL,
    requests     jsonb NOT NULL,
    -- The same as CPUs, GiB and GPUs, for adding up.
    amounts      float8[] NOT NULL DEFAULT '{0,0,0}',
    -- What the scheduler needs to know of its kinds and pods.
    demand       jsonb NOT NULL,
    -- The same for jobs that the scheduler cannot tell apart but by their place in line.
    shape        bigint NOT NULL GENERATED ALWAYS AS (jsonb_hash_extended(demand, jsonb_hash_extended(requests,
                     hashtextextended(owner, coalesce(longest_seconds, 0) * 2 + preemptible::int)))) STORED,
    -- What retries have multiplied the spec's memory by. The columns above include it.
    memory_factor float8 NOT NULL DEFAULT 1,
    attempts     integer NOT NULL DEFAULT 0,
    -- The sequence of the latest event. It advances under this row's lock, so a job's events commit in order.
    events       integer NOT NULL DEFAULT 1,
    created_at   timestamptz NOT NULL DEFAULT now(),
    started_at   timestamptz,
    finished_at  timestamptz,
    CHECK ((state IN ('succeeded', 'failed', 'cancelled')) = (finished_at IS NOT NULL))
) WITH (fillfactor = 85, autovacuum_vacuum_scale_factor = 0.01, autovacuum_analyze_scale_factor = 0.02);
CREATE INDEX jobs_waiting ON jobs (queue, priority DESC, number) INCLUDE (not_before)
    WHERE state = 'queued' AND gates = 0 AND parked_as IS NULL;
CREATE INDEX jobs_parked ON jobs (parked_as) WHERE state = 'queued' AND parked_as IS NOT NULL;
CREATE INDEX jobs_waiting_by_shape ON jobs (queue, shape, priority DESC, number)
    WHERE state = 'queued' AND gates = 0 AND parked_as IS NULL;
CREATE INDEX jobs_to_pass_on ON jobs (id) WHERE watched AND finished_at IS NOT NULL;
CREATE INDEX jobs_by_array ON jobs (array_id, number) WHERE array_id IS NOT NULL AND finished_at IS NULL;
CREATE INDEX jobs_by_end ON jobs (finished_at) WHERE finished_at IS NOT NULL;
CREATE INDEX jobs_by_queue ON jobs (queue, number);
CREATE INDEX jobs_by_owner ON jobs (owner, number);
CREATE INDEX jobs_by_state ON jobs (state, number) WHERE state <> 'queued';
CREATE INDEX jobs_by_queue_and_state ON jobs (queue, state, number) WHERE state <> 'queued';
CREATE INDEX jobs_by_set ON jobs (job_set, number) WHERE job_set IS NOT NULL;
CREATE INDEX jobs_by_label ON jobs USING gin (labels) WHERE labels <> '{}';

CREATE FUNCTION refuse_leaving_final_state() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE EXCEPTION 'job % is % and cannot become %', OLD.id, OLD.state, NEW.state USING ERRCODE = 'check_violation';
END $$;
CREATE TRIGGER final_state_is_final BEFORE UPDATE OF state ON jobs FOR EACH ROW
    WHEN (OLD.finished_at IS NOT NULL AND NEW.state <> OLD.state) EXECUTE FUNCTION refuse_leaving_final_state();

-- The queues in which something has changed, or will at a known time. Rows are only added, so no writer waits.
CREATE TABLE agenda (
    queue  text NOT NULL,
    due_at timestamptz NOT NULL DEFAULT now()
) WITH (autovacuum_vacuum_scale_factor = 0);

-- The queues that wait for more than their own quota, which every pass of the scheduler looks at.
CREATE TABLE contenders (
    queue text PRIMARY KEY
);

CREATE FUNCTION note_changed_job() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO agenda VALUES (OLD.queue, now()) UNION VALUES (NEW.queue, now()) UNION SELECT NEW.queue, greatest(NEW.not_before, now());
    RETURN NULL;
END $$;
CREATE TRIGGER note_change AFTER UPDATE ON jobs FOR EACH ROW
    WHEN ((NEW.state <> OLD.state AND NEW.state NOT IN ('starting', 'running'))
          OR (NEW.queue, NEW.priority, NEW.gates = 0, NEW.parked_as, NEW.not_before, NEW.shape) IS DISTINCT FROM
             (OLD.queue, OLD.priority, OLD.gates = 0, OLD.parked_as, OLD.not_before, OLD.shape))
    EXECUTE FUNCTION note_changed_job();

CREATE FUNCTION note_changed_queue() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO agenda SELECT name FROM queues WHERE name = NEW.name OR definition ->> 'cohort' = OLD.definition ->> 'cohort';
    RETURN NULL;
END $$;
CREATE TRIGGER note_change AFTER INSERT OR UPDATE OR DELETE ON queues FOR EACH ROW EXECUTE FUNCTION note_changed_queue();

-- The next functions do the work of foreign keys, once for each statement where those would for each row.
CREATE FUNCTION hold_references(owners text[], live_queues text[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF (SELECT count(*) FROM (SELECT FROM users WHERE name = ANY(owners) FOR KEY SHARE) held) < cardinality(owners)
       OR (SELECT count(*) FROM (SELECT FROM queues WHERE name = ANY(live_queues) FOR KEY SHARE) held) < cardinality(live_queues)
    THEN
        RAISE foreign_key_violation USING MESSAGE = 'a job names an owner or a queue that does not exist';
    END IF;
END $$ SET plan_cache_mode = force_generic_plan;

CREATE FUNCTION after_new_jobs() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    owners text[];
    live_queues text[];
BEGIN
    SELECT array_agg(DISTINCT owner), array_agg(DISTINCT queue) FILTER (WHERE finished_at IS NULL)
    INTO owners, live_queues FROM added;
    PERFORM hold_references(owners, live_queues);
    INSERT INTO agenda SELECT unnest(live_queues);
    RETURN NULL;
END $$;
CREATE TRIGGER after_insert AFTER INSERT ON jobs REFERENCING NEW TABLE AS added EXECUTE FUNCTION after_new_jobs();

CREATE FUNCTION after_moved_job() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM hold_references('{}', ARRAY[NEW.queue COLLATE "default"]);
    RETURN NULL;
END $$;
CREATE TRIGGER after_move AFTER UPDATE OF queue ON jobs FOR EACH ROW WHEN (NEW.queue <> OLD.queue)
    EXECUTE FUNCTION after_moved_job();

CREATE FUNCTION after_deleted_job() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM job_specs WHERE job_id = OLD.id;
    DELETE FROM events WHERE job_id = OLD.id;
    INSERT INTO audit VALUES (OLD.number, OLD.created_at, OLD.owner, 'job.submit', OLD.id, '{}');
    RETURN NULL;
END $$;
CREATE TRIGGER after_delete AFTER DELETE ON jobs FOR EACH ROW EXECUTE FUNCTION after_deleted_job();

-- Jobs that have ended outlive their queue, but not their owner.
CREATE FUNCTION refuse_if_in_use() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF (TG_TABLE_NAME = 'users' AND EXISTS (SELECT FROM jobs WHERE owner = OLD.name))
       OR (TG_TABLE_NAME = 'queues' AND EXISTS (SELECT FROM jobs WHERE queue = OLD.name AND finished_at IS NULL))
    THEN
        RAISE foreign_key_violation USING MESSAGE = format('%s still has jobs', OLD.name);
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER refuse_if_in_use AFTER DELETE ON users FOR EACH ROW EXECUTE FUNCTION refuse_if_in_use();
CREATE TRIGGER refuse_if_in_use AFTER DELETE ON queues FOR EACH ROW EXECUTE FUNCTION refuse_if_in_use();

CREATE TABLE job_specs (
    job_id          text COLLATE "C" PRIMARY KEY,
    spec            jsonb NOT NULL,
    warnings        text[] NOT NULL,
    rerun_of        text,
    -- For a job from PaddleFlow's API: the id that its client chose, and its members as that API shows them.
    alias           text,
    origin          jsonb,
    array_place     jsonb,
    -- A digest of the caller and their Idempotency-Key, one of what they sent, and this job's place in it.
    request_key     bytea,
    request_digest  bytea,
    request_index   integer NOT NULL
);
CREATE UNIQUE INDEX job_specs_by_alias ON job_specs (alias) WHERE alias IS NOT NULL;
CREATE UNIQUE INDEX job_specs_by_request ON job_specs (request_key, request_index) WHERE request_key IS NOT NULL;

-- A row goes when the awaited job's end has been passed on.
CREATE TABLE dependencies (
    job_id    text COLLATE "C" NOT NULL REFERENCES jobs ON DELETE CASCADE,
    awaited   text COLLATE "C" NOT NULL REFERENCES jobs,
    condition text NOT NULL CHECK (condition IN ('succeeded', 'ended')),
    PRIMARY KEY (job_id, awaited)
);
CREATE INDEX dependencies_by_awaited ON dependencies (awaited);

CREATE TABLE runs (
    job_id        text COLLATE "C" NOT NULL REFERENCES jobs ON DELETE CASCADE,
    attempt       integer NOT NULL,
    queue         text COLLATE "C" NOT NULL,
    cluster       text NOT NULL,
    namespace     text NOT NULL,
    pool          text NOT NULL,
    domains       jsonb NOT NULL,
    excludes_bad_nodes boolean NOT NULL,
    state         text NOT NULL CHECK (state IN
        ('leased', 'submitted', 'active', 'stopping', 'ended', 'invalid', 'failedSubmission', 'missing')),
    -- Grows when the executor has to hear of a change.
    revision      integer NOT NULL DEFAULT 1,
    objects       jsonb NOT NULL DEFAULT '[]',
    endpoints     jsonb NOT NULL DEFAULT '[]',
    released      boolean NOT NULL DEFAULT false,
    outcome       jsonb,
    logs_complete boolean,
    created_at    timestamptz NOT NULL DEFAULT now(),
    started_at    timestamptz,
    finished_at   timestamptz,
    PRIMARY KEY (job_id, attempt),
    CHECK ((state IN ('leased', 'submitted', 'active')) = (outcome IS NULL)),
    CHECK ((state IN ('leased', 'submitted', 'active', 'stopping')) = (finished_at IS NULL))
) WITH (fillfactor = 80, autovacuum_vacuum_scale_factor = 0.01);
CREATE UNIQUE INDEX runs_one_at_a_time ON runs (job_id) WHERE finished_at IS NULL;
CREATE INDEX runs_live_by_queue ON runs (queue) WHERE finished_at IS NULL;
CREATE INDEX runs_live ON runs (cluster, created_at) WHERE finished_at IS NULL;

-- A row for each run that has ended. It refers to nothing, so that it outlives jobs, queues and users.
CREATE TABLE usage (
    job_id      text COLLATE "C" NOT NULL,
    attempt     integer NOT NULL,
    queue       text NOT NULL,
    owner       text NOT NULL,
    labels      jsonb NOT NULL,
    amounts     float8[] NOT NULL,
    admitted_at timestamptz NOT NULL,
    ended_at    timestamptz NOT NULL
);
CREATE INDEX usage_by_end ON usage (ended_at);

CREATE TABLE tasks (
    job_id  text COLLATE "C" NOT NULL,
    attempt integer NOT NULL,
    uid     text NOT NULL,
    number  bigint GENERATED ALWAYS AS IDENTITY,
    detail  jsonb NOT NULL,
    PRIMARY KEY (job_id, attempt, uid),
    FOREIGN KEY (job_id, attempt) REFERENCES runs ON DELETE CASCADE
) WITH (fillfactor = 80, autovacuum_vacuum_scale_factor = 0.02);

CREATE TABLE events (
    job_id   text COLLATE "C" NOT NULL,
    sequence integer NOT NULL,
    type     text NOT NULL,
    state    text NOT NULL,
    attempt  integer NOT NULL,
    reason   jsonb NOT NULL,
    time     timestamptz NOT NULL DEFAULT clock_timestamp(),
    PRIMARY KEY (job_id, sequence)
) WITH (autovacuum_vacuum_scale_factor = 0.02);

-- Up to 1000 events that one statement wrote, which take their places in the feed of all events together.
CREATE TABLE feed_stretches (
    -- The order of writing, which is not the order of committing.
    written   bigint GENERATED ALWAYS AS IDENTITY,
    -- That of its last event. One writer at a time gives it after commit, so no reader skips one.
    position  bigint,
    size      integer NOT NULL,
    time      timestamptz NOT NULL DEFAULT clock_timestamp(),
    job_ids   text[] COLLATE "C" NOT NULL,
    sequences integer[] NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0.02);
ALTER TABLE feed_stretches ALTER job_ids SET STORAGE EXTERNAL;
CREATE UNIQUE INDEX feed_unplaced ON feed_stretches (written) WHERE position IS NULL;
CREATE UNIQUE INDEX feed_by_position ON feed_stretches (position) WHERE position IS NOT NULL;

CREATE FUNCTION after_new_events() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO feed_stretches (size, job_ids, sequences)
    SELECT count(*), array_agg(job_id), array_agg(sequence)
    FROM (SELECT job_id, sequence, (row_number() OVER () - 1) / 1000 AS part FROM added) numbered GROUP BY part ORDER BY part;
    RETURN NULL;
END $$;
CREATE TRIGGER after_insert AFTER INSERT ON events REFERENCING NEW TABLE AS added EXECUTE FUNCTION after_new_events();

-- The events after one position and up to another, each with its job. The limits keep the planner to lookups by key.
CREATE FUNCTION feed(after bigint, through bigint) RETURNS TABLE (place bigint, event events, job jobs)
LANGUAGE sql STABLE AS $$
    SELECT position - size + nth, e, j
    FROM feed_stretches, unnest(job_ids, sequences) WITH ORDINALITY AS listed (id, sequence, nth),
         LATERAL (SELECT events AS e FROM events WHERE job_id = listed.id AND sequence = listed.sequence LIMIT 1) event,
         LATERAL (SELECT jobs AS j FROM jobs WHERE id = listed.id LIMIT 1) job
    WHERE position > after AND position < through + 1000 AND position - size < through
      AND position - size + nth BETWEEN after + 1 AND through
$$;

CREATE TABLE event_feed (
    only_row        boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    head            bigint NOT NULL DEFAULT 0,
    -- Readers cannot resume from before this position.
    expired_through bigint NOT NULL DEFAULT 0
);
INSERT INTO event_feed DEFAULT VALUES;

CREATE TABLE webhooks (
    id         uuid PRIMARY KEY,
    owner      text NOT NULL REFERENCES users ON DELETE CASCADE,
    url        text NOT NULL,
    states     text[] NOT NULL,
    queue      text,
    job_owner  text,
    sealed     bytea NOT NULL,
    -- How far in the feed of events its calls have been made out.
    position   bigint NOT NULL,
    abandoned  bigint NOT NULL DEFAULT 0,
    last_error text,
    created_at timestamptz NOT NULL DEFAULT now()
);

-- A row goes when its call has succeeded or been given up on.
CREATE TABLE webhook_calls (
    id         uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    webhook    uuid NOT NULL REFERENCES webhooks ON DELETE CASCADE,
    position   bigint NOT NULL,
    body       jsonb NOT NULL,
    tries      integer NOT NULL DEFAULT 0,
    due_at     timestamptz NOT NULL DEFAULT now(),
    created_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX webhook_calls_due ON webhook_calls (webhook, due_at, position);

-- A job's log is one sequence of entries, numbered from 0 across all runs and containers.
CREATE TABLE job_logs (
    job_id     text COLLATE "C" PRIMARY KEY REFERENCES jobs ON DELETE CASCADE,
    -- The run being written, and how many of its batches are stored.
    attempt    integer NOT NULL DEFAULT 0,
    batches    bigint NOT NULL DEFAULT 0,
    entries    bigint NOT NULL DEFAULT 0,
    kept_bytes bigint NOT NULL DEFAULT 0,
    -- The size cap has removed the entries from cut_from up to cut_to.
    cut_from   bigint,
    cut_to     bigint,
    -- The last chunks, if they are small and yet to be merged: where they begin, how many, and how much text.
    loose_from   bigint NOT NULL DEFAULT 0,
    loose_chunks integer NOT NULL DEFAULT 0,
    loose_bytes  bigint NOT NULL DEFAULT 0
) WITH (fillfactor = 70, autovacuum_vacuum_scale_factor = 0.01);

CREATE TABLE log_streams (
    job_id      text COLLATE "C" NOT NULL,
    attempt     integer NOT NULL,
    number      integer NOT NULL,
    -- No entry of this stream has a lower number.
    first_entry bigint NOT NULL,
    has_gap     boolean NOT NULL,
    detail      jsonb NOT NULL,
    PRIMARY KEY (job_id, attempt, number),
    FOREIGN KEY (job_id, attempt) REFERENCES runs ON DELETE CASCADE
) WITH (fillfactor = 70, autovacuum_vacuum_scale_factor = 0.01);

-- A partition per day (UTC), made ahead of time and dropped by retention.
CREATE TABLE log_chunks (
    job_id      text COLLATE "C" NOT NULL,
    first_entry bigint NOT NULL,
    end_entry   bigint NOT NULL,
    day         date NOT NULL DEFAULT (now() AT TIME ZONE 'UTC')::date,
    attempt     integer NOT NULL,
    -- Nanoseconds since 1970.
    earliest    bigint NOT NULL,
    latest      bigint NOT NULL,
    text_bytes  integer NOT NULL,
    data        bytea NOT NULL,
    PRIMARY KEY (job_id, end_entry, day)
) PARTITION BY RANGE (day);
-- The data is compressed already.
ALTER TABLE log_chunks ALTER data SET STORAGE EXTERNAL;
