-- compare
IF EXISTS (SELECT 1 FROM (SELECT j.c0, SUBSTRING(@p3, j.c1, j.n1) AS c1, j.c2, j.c3, j.c4, j.c5, j.c6, j.c7
    FROM OPENJSON(@p2) WITH (c0 nvarchar(max) '$[0]', c1 int '$[1][0]', n1 int '$[1][1]', c2 nvarchar(max) '$[2]', c3 nvarchar(100) '$[3]', c4 nvarchar(100) '$[4]', c5 nvarchar(100) '$[5]', c6 nvarchar(max) '$[6]', c7 nvarchar(100) '$[7]') AS j) AS b
  WHERE CAST(CAST(CAST(b.c0 COLLATE Polish_CI_AS AS varchar(max)) AS nvarchar(max)) + N'.' AS varbinary(max)) <> CAST(CAST(b.c0 AS nvarchar(max)) + N'.' AS varbinary(max)))
  THROW 57302, N'the code page of column sku lacks a character of the value', 1;
SELECT CAST(b.c7 AS int), CASE WHEN t.[sku] IS NULL AND b.c0 IS NULL OR CAST(CAST(t.[sku] AS nvarchar(max)) + N'.' AS varbinary(max)) = CAST(CAST(b.c0 AS nvarchar(max)) + N'.' AS varbinary(max)) THEN '=' WHEN t.[sku] IS NULL THEN '0' ELSE 'x' END
  + CASE WHEN t.[hash] IS NULL AND b.c1 IS NULL OR CAST(t.[hash] AS varbinary(max)) = b.c1 AND DATALENGTH(t.[hash]) = DATALENGTH(b.c1) THEN '=' WHEN t.[hash] IS NULL THEN '0' ELSE 'x' END
  + CASE WHEN t.[shop] IS NULL AND b.c2 IS NULL OR CAST(CAST(RTRIM(t.[shop]) AS nvarchar(max)) + N'.' AS varbinary(max)) = CAST(CAST(RTRIM(b.c2) AS nvarchar(max)) + N'.' AS varbinary(max)) THEN '=' WHEN t.[shop] IS NULL THEN '0' ELSE 'x' END
  + CASE WHEN t.[at] IS NULL AND b.c3 IS NULL OR t.[at] = CAST(b.c3 + N' +00:00' AS datetimeoffset(3)) THEN '=' WHEN t.[at] IS NULL THEN '0' ELSE 'x' END
  + CASE WHEN t.[cash] IS NULL AND b.c4 IS NULL OR t.[cash] = CAST(b.c4 AS money) THEN '=' WHEN t.[cash] IS NULL THEN '0' ELSE 'x' END
  + CASE WHEN t.[old] IS NULL AND b.c5 IS NULL OR t.[old] = CAST(CAST(b.c5 AS datetime2(7)) AS datetime) THEN '=' WHEN t.[old] IS NULL THEN '0' ELSE 'x' END
  + CASE WHEN t.[doc] IS NULL AND b.c6 IS NULL OR CAST(CAST(t.[doc] AS nvarchar(max)) + N'.' AS varbinary(max)) = CAST(CAST(CAST(b.c6 AS xml) AS nvarchar(max)) + N'.' AS varbinary(max)) THEN '=' WHEN t.[doc] IS NULL THEN '0' ELSE 'x' END
  FROM (SELECT j.c0, SUBSTRING(@p3, j.c1, j.n1) AS c1, j.c2, j.c3, j.c4, j.c5, j.c6, j.c7
    FROM OPENJSON(@p2) WITH (c0 nvarchar(max) '$[0]', c1 int '$[1][0]', n1 int '$[1][1]', c2 nvarchar(max) '$[2]', c3 nvarchar(100) '$[3]', c4 nvarchar(100) '$[4]', c5 nvarchar(100) '$[5]', c6 nvarchar(max) '$[6]', c7 nvarchar(100) '$[7]') AS j) AS b
  JOIN [shop].[orders] AS t ON t.[sku] = CAST(b.c0 COLLATE Polish_CI_AS AS varchar(8)) AND CAST(CAST(t.[sku] AS nvarchar(max)) + N'.' AS varbinary(max)) = CAST(CAST(b.c0 AS nvarchar(max)) + N'.' AS varbinary(max))
  OPTION (LOOP JOIN, FORCE ORDER);
GO
-- first keys
SELECT TOP (10) CAST(t.[sku] AS nvarchar(max)), t.[hash], RTRIM(t.[shop]), CONVERT(nvarchar(50), CONVERT(datetime2(7), SWITCHOFFSET(t.[at], '+00:00')), 121), CONVERT(nvarchar(50), CONVERT(decimal(19, 4), t.[cash]))
  FROM [shop].[orders] AS t
  WHERE t.[sku] IS NOT NULL AND t.[hash] IS NOT NULL AND t.[shop] IS NOT NULL AND t.[at] IS NOT NULL AND t.[cash] IS NOT NULL
  ORDER BY t.[sku], t.[hash], t.[shop], t.[at], t.[cash];
GO
-- next keys
SELECT TOP (10) CAST(t.[sku] AS nvarchar(max)), t.[hash], RTRIM(t.[shop]), CONVERT(nvarchar(50), CONVERT(datetime2(7), SWITCHOFFSET(t.[at], '+00:00')), 121)
  FROM [shop].[orders] AS t CROSS JOIN (SELECT @p1 AS c0, @p2 AS c1, @p3 AS c2, @p4 AS c3) AS b
  WHERE t.[sku] IS NOT NULL AND t.[hash] IS NOT NULL AND t.[shop] IS NOT NULL AND t.[at] IS NOT NULL AND (t.[sku] > CAST(b.c0 COLLATE Polish_CI_AS AS varchar(8)) OR t.[sku] = CAST(b.c0 COLLATE Polish_CI_AS AS varchar(8)) AND t.[hash] > b.c1 OR t.[sku] = CAST(b.c0 COLLATE Polish_CI_AS AS varchar(8)) AND t.[hash] = b.c1 AND t.[shop] > CAST(b.c2 COLLATE Polish_CI_AS AS nchar(2)) OR t.[sku] = CAST(b.c0 COLLATE Polish_CI_AS AS varchar(8)) AND t.[hash] = b.c1 AND t.[shop] = CAST(b.c2 COLLATE Polish_CI_AS AS nchar(2)) AND t.[at] > CAST(b.c3 + N' +00:00' AS datetimeoffset(3)))
  ORDER BY t.[sku], t.[hash], t.[shop], t.[at];
GO
