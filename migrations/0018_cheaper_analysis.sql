-- Sorting samples of these values takes two thirds of the time of an ANALYZE, and no plan depends on the result.
ALTER TABLE jobs
    ALTER reason SET STATISTICS 0,
    ALTER requests SET STATISTICS 0,
    ALTER amounts SET STATISTICS 0,
    ALTER demand SET STATISTICS 0;
ALTER TABLE job_specs
    ALTER spec SET STATISTICS 0,
    ALTER warnings SET STATISTICS 0,
    ALTER request_digest SET STATISTICS 0;
ALTER TABLE events ALTER reason SET STATISTICS 0;
