ALTER TABLE notes ADD written_at timestamptz NOT NULL DEFAULT now();
