-- Why calls of the cluster's executor fail. The note lapses by itself unless the failure is seen again.
ALTER TABLE clusters
    ADD COLUMN failure       text,
    ADD COLUMN failing_since timestamptz,
    ADD COLUMN failing_until timestamptz;

-- Pieces of executors' messages that are too large for one request. If a crash empties the table, they are sent again.
CREATE UNLOGGED TABLE message_parts (
    cluster    text NOT NULL REFERENCES clusters ON DELETE CASCADE,
    message    uuid NOT NULL,
    number     integer NOT NULL,
    bytes      bytea NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (cluster, message, number)
);
-- A part is read once, a moment after it is written, so compressing it would only cost time.
ALTER TABLE message_parts ALTER COLUMN bytes SET STORAGE EXTERNAL;
