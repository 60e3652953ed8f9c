CREATE EXTENSION hstore;
CREATE TYPE mood AS ENUM ('sad', 'glad');
CREATE TABLE kinds (id int PRIMARY KEY, flag boolean, small smallint, big bigint, single real, double float8,
  price numeric(12,2), amount numeric, day date, clock3 time(3), clock time, clocktz timetz, at3 timestamp(3), at timestamp, attz timestamptz,
  span interval, name text, raw bytea, doc jsonb, token uuid, mood mood, bits bit(10), varbits varbit, tags text[], prices numeric(6,2)[], days date[], attrs hstore, address inet);
INSERT INTO kinds VALUES (1, true, -7, 9007199254740993, 1.1, 2.5e-300, -1234567890.05, 123456789012345678901234567890.000000000123, '2024-02-29', '12:30:01.123', '23:59:59.999999', '12:00:00.5+02',
  '2024-02-29 12:30:01.123', '1969-12-31 23:59:59.999999', '2024-02-29 12:30:01.123456+05:30', '3 days 04:05:06.000007', E'é "q"\n😀', '\x00ff10', '{"a": [1, null]}',
  '6f9619ff-8b86-d011-b42d-00c04fc964ff', 'glad', B'1000000011', B'101', '{a,NULL,"b c"}', '{1.50,-0.01}', '{2024-02-29}', 'a=>1', '10.0.0.1');
INSERT INTO kinds (id) VALUES (2);
CREATE TABLE pages (id int PRIMARY KEY, n int NOT NULL, body text, raw bytea, doc jsonb, tags text[], counts int[], bigs bigint[], tokens uuid[], attrs hstore) WITH (toast_tuple_target = 128);
DO $$ DECLARE c text; BEGIN FOREACH c IN ARRAY '{body,raw,doc,tags,counts,bigs,tokens,attrs}'::text[] LOOP EXECUTE format('ALTER TABLE pages ALTER %I SET STORAGE EXTERNAL', c); END LOOP; END $$;
CREATE FUNCTION page(id int) RETURNS pages LANGUAGE sql AS $$ SELECT id, 0, repeat('x', 2100), '\x01'::bytea || repeat('y', 40)::bytea, jsonb_build_object('k', repeat('z', 40)), array_fill('t'::text, '{9}'), array_fill(7, '{12}'), array_fill(8::bigint, '{6}'),
  array_fill('6f9619ff-8b86-d011-b42d-00c04fc964ff'::uuid, '{3}'), hstore('k', repeat('v', 40)) $$;
INSERT INTO pages SELECT * FROM page(1);
CREATE TABLE orders (shop text, id bigint, code text NOT NULL, total numeric(8,2), PRIMARY KEY (shop, id));
INSERT INTO orders VALUES ('a', 1, 'a1', 1.10), ('a', 2, 'a2', 2.20), ('b', 1, 'b1', 3.30);
CREATE TABLE notes (code text, body text); ALTER TABLE notes REPLICA IDENTITY FULL;
CREATE TABLE odd (id int PRIMARY KEY, amount numeric, price numeric(8,2), double float8, day date, at timestamp, attz timestamptz);
CREATE TABLE moved (LIKE pages INCLUDING ALL) WITH (toast_tuple_target = 128);
CREATE TABLE rare (id int PRIMARY KEY, n int, filler text, floats float8[], prices numeric[], days date[], flags boolean[], docs jsonb[], raws bytea[], smalls smallint[], ats timestamp[], bits varbit, amount numeric, x xml) WITH (toast_tuple_target = 128);
DO $$ DECLARE c text; BEGIN FOREACH c IN ARRAY '{filler,floats,prices,days,flags,docs,raws,smalls,ats,bits,amount,x}'::text[] LOOP EXECUTE format('ALTER TABLE rare ALTER %I SET STORAGE EXTERNAL', c); END LOOP; END $$;

-- The connector took its snapshot here.

INSERT INTO kinds SELECT (jsonb_populate_record(k, '{"id": 3, "amount": -0.5, "price": 0, "clock": "24:00:00"}')).* FROM kinds k WHERE id = 1;
INSERT INTO kinds (id, day, at3, at, attz) VALUES (4, 'infinity', 'infinity', 'infinity', 'infinity'), (5, '-infinity', '-infinity', '-infinity', '-infinity');
INSERT INTO pages SELECT * FROM page(2);
UPDATE pages SET n = 1;
UPDATE pages SET body = repeat('w', 2100), n = 2 WHERE id = 2;
UPDATE pages SET raw = NULL, n = 3 WHERE id = 2;
INSERT INTO orders VALUES ('b', 2, 'b2', 4.40);
UPDATE orders SET total = 9.99 WHERE code = 'a1';
DELETE FROM orders WHERE code = 'a2';
UPDATE orders SET id = 7 WHERE code = 'b1';
ALTER TABLE orders ADD placed date;
INSERT INTO orders VALUES ('c', 1, 'c1', NULL, '2024-01-02');
INSERT INTO notes VALUES ('a', 'one'), ('b', 'two'), ('c', 'three');
UPDATE notes SET code = 'd' WHERE code = 'c';
DELETE FROM notes WHERE code = 'a';
INSERT INTO moved SELECT * FROM page(1);
UPDATE moved SET id = 2;
INSERT INTO odd VALUES (1, 'NaN', 'NaN', 'NaN', '0044-03-15 BC', '12024-01-01', '0044-03-15 BC'), (2, 'Infinity', 1, '-Infinity', NULL, NULL, NULL);
TRUNCATE odd;
INSERT INTO rare VALUES (1, 0, repeat('x', 2100), array_fill(1.5::float8, '{6}'), array_fill(1.5, '{6}'), array_fill('2024-01-01'::date, '{12}'), array_fill(true, '{40}'), array_fill('{"a":1}'::jsonb, '{4}'), array_fill('\x0102'::bytea, '{8}'), array_fill(1::smallint, '{20}'), array_fill('2024-01-01'::timestamp, '{6}'), repeat('10', 200)::varbit, repeat('12', 60)::numeric, ('<a>' || repeat('x', 60) || '</a>')::xml);
UPDATE rare SET n = 1;
