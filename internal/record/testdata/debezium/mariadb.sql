CREATE DATABASE shop CHARACTER SET utf8mb4; USE shop;
CREATE TABLE items (id int unsigned PRIMARY KEY, big bigint unsigned, flag boolean, one bit(1), bits bit(10), price decimal(10,3), made year, day date, clock time(6), at datetime, at6 datetime(6), stamp timestamp(3) NULL, size enum('s','m'), colours set('red','blue'), doc json, raw blob, name varchar(20));
SET time_zone='+00:00';
INSERT INTO items VALUES (1, 18446744073709551615, true, 1, b'1000000011', -12.345, 2024, '2024-02-29', '12:30:01.000002', '2024-02-29 12:30:01', '2024-02-29 12:30:01.123456', '2024-02-29 12:30:01.123', 'm', 'red,blue', '{"a": 1}', x'00ff', 'é');
INSERT INTO items (id) VALUES (2), (3);

-- The connector took its snapshot here.

USE shop; UPDATE items SET name = 'new' WHERE id = 1; DELETE FROM items WHERE id = 2; UPDATE items SET id = 4 WHERE id = 3;
