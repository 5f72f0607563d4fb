-- Running replicas lock clusters and runs in both orders, so no migration locks the two together.
-- How the run's pods decide its outcome. It is null for a run that an older executor or server recorded.
ALTER TABLE runs ADD COLUMN completion jsonb;
