CREATE TABLE "auditrelay_fraud".windows AS SELECT id, pane AS start, pane AS finish, sum(a1) AS a1, sum(a2) AS a2, max(a3) AS a3 FROM (SELECT sha256(convert_to(ROW(0, g1)::text, 'UTF8')) AS id, * FROM (
    SELECT "cc_payments"."#3" AS pane, (currency)::text AS g1, sum((amount)) AS a1, count((amount)) AS a2, max((amount)) AS a3, (array_agg("cc_payments"."currency"))[1] AS s1
    FROM (SELECT c3::text AS "currency", c4::numeric(12,2) AS "amount", pane AS "#3" FROM (SELECT NULL::bigint AS pane, NULL::bigint AS c1, NULL::timestamp with time zone AS c2, NULL::text AS c3, NULL::numeric AS c4) input) "cc_payments"
    WHERE true
    GROUP BY 1, 2) gathered) fresh GROUP BY id, pane WITH NO DATA;

ALTER TABLE "auditrelay_fraud".windows ADD PRIMARY KEY (id, start), SET (fillfactor = 70);

CREATE INDEX ON "auditrelay_fraud".windows (finish);

CREATE TABLE "auditrelay_fraud".outbox (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, made_at timestamptz NOT NULL DEFAULT clock_timestamp(), retracted boolean, k1 text, k2 timestamp with time zone, v1 text, v2 numeric(38,8), v3 numeric(12,2), v4 timestamp with time zone, v5 timestamp with time zone)
  WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000, autovacuum_vacuum_cost_delay = 0, vacuum_truncate = false);

WITH fresh AS MATERIALIZED (
  SELECT sha256(convert_to(ROW(0, g1)::text, 'UTF8')) AS id, * FROM (
    SELECT "cc_payments"."#3" AS pane, (currency)::text AS g1, sum((amount)) AS a1, count((amount)) AS a2, max((amount)) AS a3, (array_agg("cc_payments"."currency"))[1] AS s1
    FROM (SELECT c3::text AS "currency", c4::numeric(12,2) AS "amount", pane AS "#3" FROM input) "cc_payments"
    WHERE true
    GROUP BY 1, 2) gathered),
near AS MATERIALIZED (
  SELECT w.*, first, false AS changed FROM (SELECT id, min(pane) AS first, max(pane) AS last FROM fresh GROUP BY id) span,
  LATERAL (SELECT * FROM "auditrelay_fraud".windows w WHERE w.id = span.id AND w.start BETWEEN first - 60000000 AND last + 60000000 OFFSET 0) w),
ticks AS MATERIALIZED (
  SELECT id, start, finish, sum(a1) AS a1, sum(a2) AS a2, max(a3) AS a3, first, bool_or(changed) AS changed
  FROM (TABLE near UNION ALL SELECT id, pane, pane, a1, a2, a3, min(pane) OVER (PARTITION BY id), true FROM fresh) both_
  GROUP BY id, start, finish, first),
old AS (
  SELECT id, finish - 60000000 AS start, finish, sum(a1) AS a1, sum(a2) AS a2, max(a3) AS a3 FROM (
    SELECT id, start AS finish, sum(a1) OVER since AS a1, sum(a2) OVER since AS a2, max(a3) OVER since AS a3, start >= first AS wanted FROM near
    WINDOW since AS (PARTITION BY id, start - (start % 60000000 + 60000000) % 60000000 ORDER BY start)
    UNION ALL
    SELECT id, start + 60000000, sum(a1) OVER until AS a1, sum(a2) OVER until AS a2, max(a3) OVER until AS a3, opens FROM (
      SELECT id, start, a1, a2, a3, false AS opens FROM near UNION ALL SELECT id, start - 60000000, NULL, NULL, NULL, true FROM near WHERE start >= first) marks
    WINDOW until AS (PARTITION BY id, start - (start % 60000000 + 60000000) % 60000000 ORDER BY start DESC)) halves
  WHERE wanted GROUP BY id, finish),
new AS (
  SELECT id, finish - 60000000 AS start, finish, sum(a1) AS a1, sum(a2) AS a2, max(a3) AS a3 FROM (
    SELECT id, start AS finish, sum(a1) OVER since AS a1, sum(a2) OVER since AS a2, max(a3) OVER since AS a3, start >= first AS wanted FROM ticks
    WINDOW since AS (PARTITION BY id, start - (start % 60000000 + 60000000) % 60000000 ORDER BY start)
    UNION ALL
    SELECT id, start + 60000000, sum(a1) OVER until AS a1, sum(a2) OVER until AS a2, max(a3) OVER until AS a3, opens FROM (
      SELECT id, start, a1, a2, a3, false AS opens FROM ticks UNION ALL SELECT id, start - 60000000, NULL, NULL, NULL, true FROM ticks WHERE start >= first) marks
    WINDOW until AS (PARTITION BY id, start - (start % 60000000 + 60000000) % 60000000 ORDER BY start DESC)) halves
  WHERE wanted GROUP BY id, finish),
stored AS (
  INSERT INTO "auditrelay_fraud".windows SELECT id, start, finish, a1, a2, a3 FROM ticks WHERE changed
  ON CONFLICT (id, start) DO UPDATE SET finish = excluded.finish, a1 = excluded.a1, a2 = excluded.a2, a3 = excluded.a3),
changes AS MATERIALIZED (
  SELECT *, timestamptz 'epoch' + start / 86400000000 * interval '24 hours' + start % 86400000000 * interval '1 microsecond' AS window_start, timestamptz 'epoch' + finish / 86400000000 * interval '24 hours' + finish % 86400000000 * interval '1 microsecond' AS window_end
  FROM (SELECT false AS retracted, * FROM new) windows
  FULL JOIN (SELECT DISTINCT ON (id) id, g1, s1 FROM fresh) groups USING (id))
INSERT INTO "auditrelay_fraud".outbox (retracted, k1, k2, v1, v2, v3, v4, v5)
SELECT DISTINCT ON ("#w".start, "#w".id) "#w".retracted, "#w".g1, "#w".window_start, result.*
FROM changes "#w", LATERAL (SELECT (currency)::text, ((round("#w".a1::numeric, 27) / nullif("#w".a2, 0))::numeric(38,8)), ("#w".a3::numeric(12,2)), ("#w".window_start), ("#w".window_end) FROM (SELECT "#w".s1 AS "currency") "cc_payments") result
ORDER BY "#w".start, "#w".id, "#w".retracted;
