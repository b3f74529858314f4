-- backfills is here only to show that each row is changed once.
ALTER TABLE orders ADD mail text, ADD backfills integer NOT NULL DEFAULT 0;

-- Release 1 is still serving, and knows nothing of the new column.
CREATE FUNCTION orders_keep_mail() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  NEW.mail := lower(NEW.email);
  RETURN NEW;
END $$;
CREATE TRIGGER keep_mail BEFORE INSERT OR UPDATE OF email ON orders
  FOR EACH ROW EXECUTE FUNCTION orders_keep_mail();

-- pawl:background
UPDATE orders SET mail = lower(email), backfills = backfills + 1;
-- pawl:background
CREATE UNIQUE INDEX orders_mail ON orders (mail);
-- pawl:background
ALTER TABLE orders ALTER mail SET NOT NULL;
