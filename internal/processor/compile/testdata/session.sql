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
old AS MATERIALIZED (
  SELECT DISTINCT ON (w.id, w.start) w.* FROM fresh f, LATERAL (SELECT * FROM "auditrelay_fraud".windows w WHERE w.id = f.id AND w.start <= f.pane + 600000000 ORDER BY w.start DESC LIMIT 2 OFFSET 0) w
  WHERE w.finish >= f.pane - 600000000),
marked AS (
  SELECT *, start - 600000000 > max(finish) OVER (PARTITION BY id ORDER BY start, finish ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS opens
  FROM (SELECT id, pane AS start, pane AS finish, a1, a2, a3 FROM fresh UNION ALL TABLE old) both_),
new AS MATERIALIZED (
  SELECT id, min(start) AS start, max(finish) AS finish, sum(a1) AS a1, sum(a2) AS a2, max(a3) AS a3
  FROM (SELECT *, count(*) FILTER (WHERE opens) OVER (PARTITION BY id ORDER BY start, finish) AS session FROM marked) numbered
  GROUP BY id, session),
merged AS (
  DELETE FROM "auditrelay_fraud".windows WHERE ctid = ANY (ARRAY(
    SELECT w.ctid FROM (SELECT id, start FROM old EXCEPT SELECT id, start FROM new) gone,
    LATERAL (SELECT ctid FROM "auditrelay_fraud".windows w WHERE w.id = gone.id AND w.start = gone.start OFFSET 0) w))),
stored AS (
  INSERT INTO "auditrelay_fraud".windows SELECT id, start, finish, a1, a2, a3 FROM new
  ON CONFLICT (id, start) DO UPDATE SET finish = excluded.finish, a1 = excluded.a1, a2 = excluded.a2, a3 = excluded.a3),
changes AS MATERIALIZED (
  SELECT *, timestamptz 'epoch' + start / 86400000000 * interval '24 hours' + start % 86400000000 * interval '1 microsecond' AS window_start, timestamptz 'epoch' + finish / 86400000000 * interval '24 hours' + finish % 86400000000 * interval '1 microsecond' AS window_end
  FROM (SELECT false AS retracted, * FROM new UNION ALL SELECT true, * FROM old) windows
  FULL JOIN (SELECT DISTINCT ON (id) id, g1, s1 FROM fresh) groups USING (id))
INSERT INTO "auditrelay_fraud".outbox (retracted, k1, k2, v1, v2, v3, v4, v5)
SELECT DISTINCT ON ("#w".start, "#w".id) "#w".retracted, "#w".g1, "#w".window_start, result.*
FROM changes "#w", LATERAL (SELECT (currency)::text, ((round("#w".a1::numeric, 27) / nullif("#w".a2, 0))::numeric(38,8)), ("#w".a3::numeric(12,2)), ("#w".window_start), ("#w".window_end) FROM (SELECT "#w".s1 AS "currency") "cc_payments") result
ORDER BY "#w".start, "#w".id, "#w".retracted;
