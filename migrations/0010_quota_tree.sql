CREATE TABLE cohorts (
    name       text PRIMARY KEY,
    definition jsonb NOT NULL
);
CREATE CONSTRAINT TRIGGER revise AFTER INSERT OR UPDATE OR DELETE ON cohorts INITIALLY DEFERRED FOR EACH ROW
    EXECUTE FUNCTION revise();

CREATE TABLE maintenance_windows (
    name       text PRIMARY KEY,
    definition jsonb NOT NULL
);

-- The warnings about budgets that have been given, so that each is given once in a period.
CREATE TABLE budget_warnings (
    subject   text NOT NULL,
    renews_at timestamptz NOT NULL,
    PRIMARY KEY (subject, renews_at)
);
