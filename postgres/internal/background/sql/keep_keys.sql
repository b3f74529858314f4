-- Runs the UPDATE in "statement" for the batch that "condition" selects, and fails if a trigger moves a row out of it.
DECLARE
  all_stay bool;
BEGIN
  EXECUTE format('WITH pawl_changed (stays) AS (%s RETURNING %s) SELECT bool_and(stays) FROM pawl_changed',
    statement, condition) INTO all_stay;
  IF NOT all_stay THEN
    RAISE 'a trigger changes the key by which the batches go, so a row could be changed twice'
      USING HINT = 'Disable that trigger until the work is done.';
  END IF;
END;
