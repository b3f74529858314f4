-- Migration 005: add_updated_at

ALTER TABLE __PREFIX__state ADD COLUMN IF NOT EXISTS updated_at timestamptz DEFAULT now();
