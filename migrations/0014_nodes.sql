-- It is false where the executor cannot know the nodes.
ALTER TABLE clusters ADD COLUMN knows_nodes boolean NOT NULL DEFAULT false;
CREATE TRIGGER note_change AFTER UPDATE OF settings OR DELETE ON clusters EXECUTE FUNCTION note_changed_setup();

CREATE TABLE nodes (
    cluster text NOT NULL REFERENCES clusters ON DELETE CASCADE,
    name    text COLLATE "C" NOT NULL,
    detail  jsonb NOT NULL,
    PRIMARY KEY (cluster, name)
) WITH (fillfactor = 70, autovacuum_vacuum_scale_factor = 0.05);

CREATE FUNCTION note_changed_nodes() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO changes (kind, cluster, keys) SELECT 'node', cluster, array_agg(name) FROM changed GROUP BY cluster;
    RETURN NULL;
END $$;
CREATE TRIGGER note_insert AFTER INSERT ON nodes REFERENCING NEW TABLE AS changed EXECUTE FUNCTION note_changed_nodes();
CREATE TRIGGER note_update AFTER UPDATE ON nodes REFERENCING NEW TABLE AS changed EXECUTE FUNCTION note_changed_nodes();
CREATE TRIGGER note_delete AFTER DELETE ON nodes REFERENCING OLD TABLE AS changed EXECUTE FUNCTION note_changed_nodes();

-- Stores a JSON list of nodes. One that has not changed is neither written nor locked.
CREATE FUNCTION put_nodes(cluster_name text, listed jsonb) RETURNS void LANGUAGE sql AS $$
    INSERT INTO nodes
    SELECT DISTINCT ON (node ->> 'name') cluster_name, node ->> 'name', node
    FROM jsonb_array_elements(listed) AS node
    WHERE node IS DISTINCT FROM (SELECT detail FROM nodes WHERE cluster = cluster_name AND name = node ->> 'name' COLLATE "C")
    ON CONFLICT (cluster, name) DO UPDATE SET detail = excluded.detail
$$;

CREATE FUNCTION replace_nodes(cluster_name text, listed jsonb) RETURNS void LANGUAGE sql AS $$
    -- IS NOT TRUE makes this a test and not a join, so that it gets a hash table.
    DELETE FROM nodes
    WHERE cluster = cluster_name AND (name IN (SELECT node ->> 'name' FROM jsonb_array_elements(listed) AS node)) IS NOT TRUE;
    SELECT put_nodes(cluster_name, listed);
$$;

-- Version 0.1.0 writes all nodes of a cluster into its column `nodes`.
CREATE FUNCTION move_nodes_to_rows() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM replace_nodes(NEW.name, NEW.nodes);
    NEW.knows_nodes = NEW.nodes IS NOT NULL;
    NEW.nodes = NULL;
    RETURN NEW;
END $$;
CREATE TRIGGER move_nodes BEFORE UPDATE OF nodes ON clusters FOR EACH ROW EXECUTE FUNCTION move_nodes_to_rows();
UPDATE clusters SET nodes = nodes;

-- The runs that have lately been lost on a node. It refers to nothing, so that a report takes no further lock.
CREATE TABLE node_faults (
    cluster text NOT NULL,
    node    text COLLATE "C" NOT NULL,
    owner   text NOT NULL,
    cause   text NOT NULL,
    time    timestamptz NOT NULL DEFAULT clock_timestamp()
);

CREATE TABLE nodes_set_aside (
    cluster text NOT NULL REFERENCES clusters ON DELETE CASCADE,
    node    text COLLATE "C" NOT NULL,
    until   timestamptz NOT NULL,
    reason  text NOT NULL,
    PRIMARY KEY (cluster, node)
);
