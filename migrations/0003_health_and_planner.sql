-- One row, which every server updates now and then to learn whether the database takes writes.
CREATE TABLE write_probe (
    only_row   boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    written_at timestamptz NOT NULL DEFAULT now()
);
INSERT INTO write_probe DEFAULT VALUES;

-- About how many bytes of the server's memory a stored document takes. It follows `Size::estimate` and `Size::memory`.
CREATE FUNCTION footprint(document text) RETURNS bigint LANGUAGE sql IMMUTABLE STRICT AS $$
    SELECT octet_length(document)::bigint
         + 640::bigint * (octet_length(document) - octet_length(replace(document, '{', '')))
         + 96::bigint * (octet_length(document) - octet_length(replace(document, ',', '')))
$$;

-- Version 0.1.0 turned these two settings off for the role. Transactions now set what they need for themselves.
DO $$ BEGIN
    EXECUTE format('ALTER ROLE CURRENT_USER IN DATABASE %I RESET jit', current_database());
    EXECUTE format('ALTER ROLE CURRENT_USER IN DATABASE %I RESET enable_seqscan', current_database());
EXCEPTION WHEN insufficient_privilege THEN
    -- A role that may not change its settings could not turn them off either.
    NULL;
END $$;
