-- Whether a job that ended at this time, or has not ended, belongs to the queue that has this name now.
-- A queue can be deleted only once its jobs have ended, so the jobs of an earlier queue ended before this one was made.
CREATE FUNCTION is_of_present_queue(queue_name text, ended_at timestamptz) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT ended_at IS NULL
        OR EXISTS (SELECT FROM queues WHERE name = queue_name COLLATE "default" AND created_at <= ended_at)
$$;

-- The time of the statement, and not of its transaction, which may have begun before the earlier holder of the name went.
ALTER TABLE queues ALTER created_at SET DEFAULT clock_timestamp();
ALTER TABLE users ALTER created_at SET DEFAULT clock_timestamp();

-- A volume that was opened to a queue that has been deleted is not open to a new queue of that name.
CREATE FUNCTION close_volumes_to_deleted_queue() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    -- An empty list would open the volume to all queues, so the last name is replaced by one that no queue can have.
    UPDATE volumes SET definition = jsonb_set(definition, '{queues}',
        coalesce(nullif((definition -> 'queues') - OLD.name, '[]'), jsonb_build_array(OLD.name || '.deleted')))
    WHERE definition -> 'queues' ? OLD.name;
    RETURN NULL;
END $$;
CREATE TRIGGER close_volumes AFTER DELETE ON queues FOR EACH ROW EXECUTE FUNCTION close_volumes_to_deleted_queue();
