-- Each user has at most one row here for mail and one for Slack, so that notifications share the webhooks' queue of
-- calls. Such a row's position is past every event, since its calls are not made from the feed row by row.
ALTER TABLE webhooks ADD COLUMN channel text CHECK (channel IN ('email', 'slack'));
CREATE UNIQUE INDEX webhooks_by_channel ON webhooks (owner, channel) WHERE channel IS NOT NULL;

CREATE TABLE notification_settings (
    owner     text PRIMARY KEY REFERENCES users ON DELETE CASCADE,
    email     text,
    occasions text[] NOT NULL
);

-- How far in the feed of events notifications have been made out.
CREATE TABLE notification_cursor (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    position bigint NOT NULL
);
INSERT INTO notification_cursor (position) SELECT head FROM event_feed;

-- What has lately been notified of, so that nothing is told twice and no user is flooded.
CREATE TABLE notified (
    subject text PRIMARY KEY,
    owner   text NOT NULL,
    time    timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX notified_by_owner ON notified (owner, time);
