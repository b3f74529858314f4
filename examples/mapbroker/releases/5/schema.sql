CREATE TABLE IF NOT EXISTS __PREFIX__state (
    channel      TEXT NOT NULL,
    key          TEXT NOT NULL,
    data         __DATA_TYPE__ NOT NULL,
    revision     BIGINT NOT NULL,
    author       TEXT,
    updated_at   TIMESTAMPTZ DEFAULT now(),
    PRIMARY KEY (channel, key)
);

CREATE SEQUENCE IF NOT EXISTS __PREFIX__revision;

-- The nodes give this a partition for each day.
CREATE TABLE IF NOT EXISTS __PREFIX__history (
    published_at TIMESTAMPTZ NOT NULL DEFAULT now(),
    channel      TEXT NOT NULL,
    key          TEXT NOT NULL,
    revision     BIGINT NOT NULL
) PARTITION BY RANGE (published_at);

-- pawl fills this with a row for each shard.
CREATE TABLE IF NOT EXISTS __PREFIX__shard_lock (
    shard_id INTEGER PRIMARY KEY
);

CREATE OR REPLACE FUNCTION __PREFIX__publish(
    p_shard   INTEGER,
    p_channel TEXT,
    p_key     TEXT,
    p_data    __DATA_TYPE__,
    p_author  TEXT DEFAULT NULL
) RETURNS BIGINT LANGUAGE plpgsql AS $$
DECLARE
    v_revision BIGINT;
BEGIN
    -- A channel's publishers take turns, so its revisions commit in order.
    PERFORM FROM __PREFIX__shard_lock WHERE shard_id = p_shard FOR UPDATE;
    IF NOT FOUND THEN
        RAISE EXCEPTION 'there is no shard %', p_shard;
    END IF;
    v_revision := nextval('__PREFIX__revision');

    INSERT INTO __PREFIX__state (channel, key, data, revision, author)
    VALUES (p_channel, p_key, p_data, v_revision, p_author)
    ON CONFLICT (channel, key) DO UPDATE SET
        data = excluded.data,
        revision = excluded.revision,
        author = excluded.author,
        updated_at = excluded.updated_at;
    INSERT INTO __PREFIX__history (channel, key, revision) VALUES (p_channel, p_key, v_revision);
    RETURN v_revision;
END
$$;

CREATE OR REPLACE FUNCTION __PREFIX__read(p_channel TEXT, p_key TEXT)
RETURNS TABLE (data __DATA_TYPE__, revision BIGINT) LANGUAGE sql STABLE AS $$
    SELECT data, revision FROM __PREFIX__state WHERE channel = p_channel AND key = p_key
$$;
