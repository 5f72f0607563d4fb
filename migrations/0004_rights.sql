-- When a queue or a user with this name was last deleted. Both can be deleted only once their jobs have ended, so whatever
-- ended before this time belongs to an earlier holder of the name.
CREATE TABLE deleted_names (
    kind       text NOT NULL CHECK (kind IN ('queues', 'users')),
    name       text NOT NULL,
    deleted_at timestamptz NOT NULL,
    PRIMARY KEY (kind, name)
);

CREATE FUNCTION note_deleted_name() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO deleted_names VALUES (TG_TABLE_NAME, OLD.name, clock_timestamp())
    ON CONFLICT (kind, name) DO UPDATE SET deleted_at = excluded.deleted_at;
    RETURN NULL;
END $$;
-- These run at commit, by when every job of the queue or user has been seen to have ended.
CREATE CONSTRAINT TRIGGER note_deleted_name AFTER DELETE ON queues INITIALLY DEFERRED FOR EACH ROW
    EXECUTE FUNCTION note_deleted_name();
CREATE CONSTRAINT TRIGGER note_deleted_name AFTER DELETE ON users INITIALLY DEFERRED FOR EACH ROW
    EXECUTE FUNCTION note_deleted_name();

-- Version 0.1.0 kept no such record. A name was deleted if something ended under it before its present holder was made, or
-- if it has no holder.
INSERT INTO deleted_names
SELECT 'queues', used.name, coalesce(created_at, now())
FROM (SELECT queue AS name, min(ended_at) AS first_end
      FROM (SELECT queue, ended_at FROM usage UNION ALL SELECT queue COLLATE "default", finished_at FROM jobs) ends
      GROUP BY queue) used
     LEFT JOIN queues USING (name)
WHERE first_end < coalesce(created_at, 'infinity');
INSERT INTO deleted_names
SELECT 'users', used.name, coalesce(created_at, now())
FROM (SELECT owner AS name, min(ended_at) AS first_end FROM usage GROUP BY owner) used LEFT JOIN users USING (name)
WHERE first_end < coalesce(created_at, 'infinity');

-- Whether a job that ended at this time, or has not ended, belongs to the queue that has this name now.
CREATE FUNCTION is_of_present_queue(queue_name text, ended_at timestamptz) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT NOT EXISTS (SELECT FROM deleted_names
                       WHERE kind = 'queues' AND name = queue_name COLLATE "default" AND deleted_at >= ended_at)
$$;

-- A volume that was opened to a queue that has been deleted is not open to a new queue of that name.
CREATE FUNCTION close_volumes_to(queue_name text) RETURNS void LANGUAGE sql AS $$
    -- An empty list would open the volume to all queues, so the last name is replaced by one that no queue can have.
    UPDATE volumes SET definition = jsonb_set(definition, '{queues}',
        coalesce(nullif((definition -> 'queues') - queue_name, '[]'), jsonb_build_array(queue_name || '.deleted')))
    WHERE definition -> 'queues' ? queue_name
$$;

CREATE FUNCTION close_volumes_to_deleted_queue() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM close_volumes_to(OLD.name);
    RETURN NULL;
END $$;
CREATE TRIGGER close_volumes AFTER DELETE ON queues FOR EACH ROW EXECUTE FUNCTION close_volumes_to_deleted_queue();

-- Version 0.1.0 left the names of deleted queues in volumes. A name that no queue has had yet stays.
SELECT close_volumes_to(name)
FROM (SELECT name FROM deleted_names WHERE kind = 'queues'
      UNION SELECT target FROM audit WHERE action = 'queue.delete'
      EXCEPT SELECT name FROM queues) gone;
