CREATE TABLE "auditrelay_fraud".windows AS SELECT id, pane AS start, pane AS finish, sum(a1) AS a1, sum(a2) AS a2 FROM (SELECT sha256(convert_to(ROW(0, g1)::text, 'UTF8')) AS id, * FROM (
    SELECT "p"."#4" AS pane, ("p"."currency")::text AS g1, sum(("p"."amount")) AS a1, count(*) AS a2, (array_agg("p"."currency"))[1] AS s1
    FROM (SELECT c1::text AS "creditcardid", c4::text AS "currency", c5::numeric(12,2) AS "amount", pane AS "#4" FROM (SELECT NULL::bigint AS pane, NULL::text AS c1, NULL::bigint AS c2, NULL::timestamp with time zone AS c3, NULL::text AS c4, NULL::numeric AS c5) input) "p"
    JOIN (SELECT c2::text AS "_key", c3::boolean AS "blocked" FROM (SELECT NULL::bigint AS pane, NULL::bytea AS c1, NULL::text AS c2, NULL::boolean AS c3) input) "c" ON ("p"."creditcardid" = "c"."_key")
    WHERE ("c"."blocked")
    GROUP BY 1, 2) gathered) fresh GROUP BY id, pane WITH NO DATA;

ALTER TABLE "auditrelay_fraud".windows ADD PRIMARY KEY (id, start), SET (fillfactor = 70);

CREATE INDEX ON "auditrelay_fraud".windows (finish);

CREATE TABLE "auditrelay_fraud".outbox (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, made_at timestamptz NOT NULL DEFAULT clock_timestamp(), retracted boolean, k1 text, k2 timestamp with time zone, v1 text, v2 numeric(38,2), v3 bigint, v4 timestamp with time zone, v5 timestamp with time zone)
  WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000, autovacuum_vacuum_cost_delay = 0, vacuum_truncate = false);

CREATE TABLE "auditrelay_fraud".table1 (c1 bytea, c2 text, c3 boolean, PRIMARY KEY (c1));

CREATE INDEX ON "auditrelay_fraud".table1 ((c2::text));

WITH fresh AS MATERIALIZED (
  SELECT sha256(convert_to(ROW(0, g1)::text, 'UTF8')) AS id, * FROM (
    SELECT "p"."#4" AS pane, ("p"."currency")::text AS g1, sum(("p"."amount")) AS a1, count(*) AS a2, (array_agg("p"."currency"))[1] AS s1
    FROM (SELECT c1::text AS "creditcardid", c4::text AS "currency", c5::numeric(12,2) AS "amount", pane AS "#4" FROM input) "p"
    JOIN (SELECT c2::text AS "_key", c3::boolean AS "blocked" FROM "auditrelay_fraud".table1) "c" ON ("p"."creditcardid" = "c"."_key")
    WHERE ("c"."blocked")
    GROUP BY 1, 2) gathered),
parts AS MATERIALIZED (
  SELECT id, start, start + 60000000 AS finish, a1, a2
  FROM fresh, generate_series(pane - (pane % 60000000 + 60000000) % 60000000, pane - 60000000 + 1, -60000000) start),
old AS MATERIALIZED (
  SELECT w.* FROM (SELECT DISTINCT id, start FROM parts) p, LATERAL (SELECT * FROM "auditrelay_fraud".windows w WHERE w.id = p.id AND w.start = p.start OFFSET 0) w),
new AS MATERIALIZED (
  SELECT id, start, finish, sum(a1) AS a1, sum(a2) AS a2 FROM (TABLE parts UNION ALL TABLE old) both_ GROUP BY id, start, finish),
stored AS (
  INSERT INTO "auditrelay_fraud".windows SELECT id, start, finish, a1, a2 FROM new
  ON CONFLICT (id, start) DO UPDATE SET finish = excluded.finish, a1 = excluded.a1, a2 = excluded.a2),
changes AS MATERIALIZED (
  SELECT *, timestamptz 'epoch' + start / 86400000000 * interval '24 hours' + start % 86400000000 * interval '1 microsecond' AS window_start, timestamptz 'epoch' + finish / 86400000000 * interval '24 hours' + finish % 86400000000 * interval '1 microsecond' AS window_end
  FROM (SELECT false AS retracted, * FROM new) windows
  FULL JOIN (SELECT DISTINCT ON (id) id, g1, s1 FROM fresh) groups USING (id))
INSERT INTO "auditrelay_fraud".outbox (retracted, k1, k2, v1, v2, v3, v4, v5)
SELECT DISTINCT ON ("#w".start, "#w".id) "#w".retracted, "#w".g1, "#w".window_start, result.*
FROM changes "#w", LATERAL (SELECT ("p"."currency")::text, ("#w".a1::numeric(38,2)), ("#w".a2::bigint)::bigint, ("#w".window_start), ("#w".window_end) FROM (SELECT "#w".s1 AS "currency") "p", (SELECT ) "c") result
ORDER BY "#w".start, "#w".id, "#w".retracted;
