CREATE TABLE "auditrelay_fraud".windows AS SELECT id, pane AS start, pane AS finish, sum(a1) AS a1, sum(a2) AS a2, max(a3) AS a3 FROM (SELECT sha256(convert_to(ROW(0, g1)::text, 'UTF8')) AS id, * FROM (
    SELECT 0::bigint AS pane, (currency)::text AS g1, sum((amount)) AS a1, count((amount)) AS a2, max((amount)) AS a3, (array_agg("cc_payments"."currency"))[1] AS s1
    FROM (SELECT c1::text AS "currency", c2::numeric(12,2) AS "amount" FROM (SELECT NULL::bigint AS pane, NULL::text AS c1, NULL::numeric AS c2) input) "cc_payments"
    WHERE true
    GROUP BY 1, 2) gathered) fresh GROUP BY id, pane WITH NO DATA;

ALTER TABLE "auditrelay_fraud".windows ADD PRIMARY KEY (id, start), SET (fillfactor = 70);

CREATE TABLE "auditrelay_fraud".outbox (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, made_at timestamptz NOT NULL DEFAULT clock_timestamp(), retracted boolean, k1 text, v1 text, v2 numeric(38,8), v3 numeric(12,2))
  WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000, autovacuum_vacuum_cost_delay = 0, vacuum_truncate = false);

WITH fresh AS MATERIALIZED (
  SELECT sha256(convert_to(ROW(0, g1)::text, 'UTF8')) AS id, * FROM (
    SELECT 0::bigint AS pane, (currency)::text AS g1, sum((amount)) AS a1, count((amount)) AS a2, max((amount)) AS a3, (array_agg("cc_payments"."currency"))[1] AS s1
    FROM (SELECT c1::text AS "currency", c2::numeric(12,2) AS "amount" FROM input) "cc_payments"
    WHERE true
    GROUP BY 1, 2) gathered),
parts AS MATERIALIZED (
  SELECT id, pane AS start, pane AS finish, a1, a2, a3 FROM fresh),
old AS MATERIALIZED (
  SELECT w.* FROM (SELECT DISTINCT id, start FROM parts) p, LATERAL (SELECT * FROM "auditrelay_fraud".windows w WHERE w.id = p.id AND w.start = p.start OFFSET 0) w),
new AS MATERIALIZED (
  SELECT id, start, finish, sum(a1) AS a1, sum(a2) AS a2, max(a3) AS a3 FROM (TABLE parts UNION ALL TABLE old) both_ GROUP BY id, start, finish),
stored AS (
  INSERT INTO "auditrelay_fraud".windows SELECT id, start, finish, a1, a2, a3 FROM new
  ON CONFLICT (id, start) DO UPDATE SET finish = excluded.finish, a1 = excluded.a1, a2 = excluded.a2, a3 = excluded.a3),
changes AS MATERIALIZED (
  SELECT *, timestamptz 'epoch' + start / 86400000000 * interval '24 hours' + start % 86400000000 * interval '1 microsecond' AS window_start, timestamptz 'epoch' + finish / 86400000000 * interval '24 hours' + finish % 86400000000 * interval '1 microsecond' AS window_end
  FROM (SELECT false AS retracted, * FROM new) windows
  FULL JOIN (SELECT DISTINCT ON (id) id, g1, s1 FROM fresh) groups USING (id))
INSERT INTO "auditrelay_fraud".outbox (retracted, k1, v1, v2, v3)
SELECT DISTINCT ON ("#w".start, "#w".id) "#w".retracted, "#w".g1, result.*
FROM changes "#w", LATERAL (SELECT (currency)::text, ((round("#w".a1::numeric, 27) / nullif("#w".a2, 0))::numeric(38,8)), ("#w".a3::numeric(12,2)) FROM (SELECT "#w".s1 AS "currency") "cc_payments") result
ORDER BY "#w".start, "#w".id, "#w".retracted;
