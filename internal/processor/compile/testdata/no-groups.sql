CREATE TABLE "auditrelay_fraud".outbox (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, made_at timestamptz NOT NULL DEFAULT clock_timestamp(), record_key bytea, record_time timestamp with time zone, record_partition bigint, v1 text, v2 boolean)
  WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000, autovacuum_vacuum_cost_delay = 0, vacuum_truncate = false);

CREATE TABLE "auditrelay_fraud".table1 (c1 bytea, c2 text, c3 boolean, PRIMARY KEY (c1));

CREATE INDEX ON "auditrelay_fraud".table1 ((c2::text));

WITH results AS (
  SELECT "large"."#3", "large"."_timestamp", "large"."_partition", (lower(currency))::text, (blocked)
  FROM (SELECT "cc_payments"."creditcardid" AS "creditcardid", "cc_payments"."currency" AS "currency", "cc_payments"."#4" AS "#3", "cc_payments"."_timestamp" AS "_timestamp", "cc_payments"."_partition" AS "_partition", "cc_payments"."_offset" AS "_offset" FROM (SELECT c1::numeric(12,2) AS "amount", c2::text AS "creditcardid", c3::text AS "currency", c4::bytea AS "#4", c5::timestamp with time zone AS "_timestamp", c6::bigint AS "_partition", c7::bigint AS "_offset" FROM input) "cc_payments" WHERE (amount > 100)) "large"
  LEFT JOIN (SELECT c2::text AS "_key", c3::boolean AS "blocked" FROM "auditrelay_fraud".table1) "c" ON ("c"."_key" = creditCardId)
  WHERE true
  ORDER BY "large"."_partition", "large"."_offset")
INSERT INTO "auditrelay_fraud".outbox (record_key, record_time, record_partition, v1, v2) SELECT * FROM results;
