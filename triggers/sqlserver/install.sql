-- Audit triggers for {{.Name}}, version {{version}}. Written by `auditrelay triggers print`.
--
-- READ THIS FIRST. With any trigger on a table, INSERT, UPDATE, DELETE and MERGE with
-- OUTPUT but no INTO fail on it, with error 334. EF Core 7 and later write such
-- statements by default: declare the trigger in the model, or turn UseSqlOutputClause
-- off, and deploy that first.
{{- range .Entities}}{{if .AdoptsIdentity}}
--
-- {{comment .Audit.Table}} has an IDENTITY column, so @@IDENTITY will return an audit id
-- after a write to a watched table. SCOPE_IDENTITY() is not affected.
{{- end}}{{end}}
--
-- Writes go on when a table or column is renamed, dropped or retyped. If that leaves
-- a trigger unable to log, auditrelay says so, and repairs the topic after a new script.
-- But drop the triggers before you make a column that they name text, ntext, image or
-- encrypted, or change the columns of an audit table: those changes would fail writes.
--
-- Run it in the application's database as a db_owner, with `sqlcmd -b` or SSMS. It
-- is one transaction, so it applies whole or not at all, and it can be run again.
-- It locks a table only to change a trigger on it, and gives up rather than keep the
-- application waiting: on a lock timeout (error 1222), run it again.
{{template "begin" .}}

  -- Triggers {{if not .Prune}}of these entities {{end}}that the config no longer calls for.
{{- template "drop" .}}
{{- if .Triggers}}

  -- The triggers run as this user, so a writer needs no rights on what they read and write.
  IF DATABASE_PRINCIPAL_ID({{literal .User}}) IS NULL
    EXEC ({{literal (print "CREATE USER " (ident .User) " WITHOUT LOGIN")}});
{{- range .Entities}}{{if .Triggers}}{{template "entity" .}}{{end}}{{end}}

  -- All that the triggers' user may do. A grant can lock its table, so it is made only once.
  GRANT VIEW DEFINITION TO {{ident .User}};
{{- range .Entities}}{{if .Triggers}}{{range .Targets}}
  IF NOT EXISTS (SELECT 1 FROM sys.database_permissions WHERE grantee_principal_id = DATABASE_PRINCIPAL_ID({{literal $.User}})
      AND class = 1 AND major_id = {{objectID .}} AND permission_name = 'INSERT' AND state = 'G')
    GRANT INSERT ON OBJECT::{{qualified .}} TO {{ident $.User}};
{{- end}}{{end}}{{end}}
{{- end}}
{{- if .Role}}

  -- What auditrelay's user needs in this database.
  GRANT VIEW DEFINITION TO {{ident .Role}};
{{- range .Grants}}
  GRANT {{.Privilege}} ON OBJECT::{{.Object}} TO {{ident $.Role}};
{{- end}}
{{- end}}
{{template "end"}}
{{- if not .Role}}

-- The user that auditrelay connects as needs these grants. Set source.role to
-- have this script make them.
--   GRANT VIEW DEFINITION TO the_user;
{{- range .Grants}}
--   GRANT {{.Privilege}} ON OBJECT::{{comment .Object}} TO the_user;
{{- end}}
{{- end}}

-- auditrelay must also see which transactions are open. This script does not grant that.
--   SQL Server, in master:  GRANT VIEW SERVER STATE TO the_login;
--   Azure SQL Database:     GRANT VIEW DATABASE STATE TO the_user;
{{define "entity"}}

  -- Entity {{.Name}}.
  IF SCHEMA_ID({{literal .Audit.Table.Schema}}) IS NULL
    EXEC ({{literal (print "CREATE SCHEMA " (ident .Audit.Table.Schema))}});
{{- if .Sequence.Name}}

  -- One row for each changed {{.Name}}. A sequence numbers it, since an IDENTITY would
  -- change the application's @@IDENTITY. Its first value is used up here, so that
  -- current_value is always one that has been handed out.
  IF {{objectID .Sequence}} IS NULL
  BEGIN
    CREATE SEQUENCE {{qualified .Sequence}} AS bigint START WITH 0 INCREMENT BY 1 MINVALUE 0 NO CYCLE;
    EXEC ({{literal (print "DECLARE @first bigint = NEXT VALUE FOR " (qualified .Sequence))}});
  END;
  IF {{objectID .Audit.Table}} IS NULL
  BEGIN
    CREATE TABLE {{qualified .Audit.Table}} (
      {{ident .Audit.ID}} bigint NOT NULL DEFAULT (NEXT VALUE FOR {{qualified .Sequence}}),
{{- range .AuditColumns}}
      {{.}} NOT NULL,
{{- end}}
      {{ident .Audit.Date}} datetimeoffset(6) NOT NULL DEFAULT (SYSDATETIMEOFFSET()),
      PRIMARY KEY CLUSTERED ({{ident .Audit.ID}}) WITH (ALLOW_PAGE_LOCKS = OFF)
    );
    -- With row locks alone, one large write holds up no other writer and no poll.
    ALTER TABLE {{qualified .Audit.Table}} SET (LOCK_ESCALATION = DISABLE);
  END;
{{- end}}

  -- Changes that need a join to find their {{.Name}}. auditrelay does that join
  -- after commit, and deletes the entry.
  IF {{objectID .QueueSequence}} IS NULL
  BEGIN
    CREATE SEQUENCE {{qualified .QueueSequence}} AS bigint START WITH 0 INCREMENT BY 1 MINVALUE 0 NO CYCLE;
    EXEC ({{literal (print "DECLARE @first bigint = NEXT VALUE FOR " (qualified .QueueSequence))}});
  END;
  -- Writes that found no queue have left no trace. Making the triggers again waits for
  -- those that are still open, so that the repair sees them.
  SET @renew = CASE WHEN {{objectID .Audit.Queue}} IS NULL THEN 1 ELSE 0 END;
  IF @renew = 1
  BEGIN
    CREATE TABLE {{qualified .Audit.Queue}} (
      id bigint NOT NULL DEFAULT (NEXT VALUE FOR {{qualified .QueueSequence}}),
      route nvarchar(4000) COLLATE {{exact}} NOT NULL,
      vals nvarchar(max) COLLATE {{exact}} NULL,
      progress nvarchar(max) COLLATE {{exact}} NULL,
      PRIMARY KEY CLUSTERED (id) WITH (ALLOW_PAGE_LOCKS = OFF)
    );
    ALTER TABLE {{qualified .Audit.Queue}} SET (LOCK_ESCALATION = DISABLE);
  END;
{{- range .Triggers}}

  -- Table {{comment .Table.Name}}.
  SET @sql = {{literal .Body}};
  IF @renew = 1 OR NOT EXISTS (SELECT 1 FROM sys.triggers t JOIN sys.sql_modules m ON m.object_id = t.object_id
      WHERE t.parent_id = {{objectID .Table.Name}} AND t.name = {{literal .Name.Name}} AND t.is_disabled = 0
        AND REPLACE(m.[definition], CHAR(13), '') COLLATE {{exact}} = REPLACE(@sql, CHAR(13), ''))
  BEGIN
    DROP TRIGGER IF EXISTS {{qualified .Name}};
    EXEC (@sql);
  END;
{{- end}}
{{- end -}}

{{define "begin"}}
SET ANSI_NULLS ON;
SET QUOTED_IDENTIFIER ON;
SET NOCOUNT ON;
SET XACT_ABORT ON;
SET LOCK_TIMEOUT 200;
SET DEADLOCK_PRIORITY -10;
DECLARE @marker nvarchar(100) = {{literal .Marker}};
DECLARE @sql nvarchar(max){{if .Triggers}}, @renew bit{{end}};
BEGIN TRY
  BEGIN TRANSACTION;
  IF EXISTS (SELECT 1 FROM sys.triggers t JOIN sys.sql_modules m ON m.object_id = t.object_id
      WHERE {{template "chosen" .}}
      AND TRY_CONVERT(int, REPLACE(
        SUBSTRING(m.[definition], CHARINDEX('{"version":', m.[definition]) + 11, 2), ',', '')) > {{version}})
    THROW 50000, N'the installed triggers come from a newer auditrelay than this script', 1;
{{- end -}}

{{define "drop"}}
  WHILE 1 = 1
  BEGIN
    SET @sql = (
      SELECT TOP (1) N'DROP TRIGGER ' + QUOTENAME(OBJECT_SCHEMA_NAME(t.parent_id)) + N'.' + QUOTENAME(t.name)
      FROM sys.triggers t JOIN sys.sql_modules m ON m.object_id = t.object_id
      WHERE {{template "chosen" .}}
{{- range .Triggers}}
        AND NOT (t.name = {{literal .Name.Name}} AND t.parent_id = ISNULL({{objectID .Table.Name}}, 0))
{{- end}});
    IF @sql IS NULL BREAK;
    EXEC (@sql);
  END;
{{- end -}}

{{define "end"}}  COMMIT TRANSACTION;
END TRY
BEGIN CATCH
  IF @@TRANCOUNT > 0 ROLLBACK TRANSACTION;
  THROW;
END CATCH;
{{- end -}}

{{- /*
The triggers that this script may drop. Version 1 has no entity line, and is known by
its name: config_entity_table_digest. The table is checked against the definition, since
the entities ad and ad_tag start alike. A name that was cut short has a longer digest,
and only the start of the table.
*/ -}}
{{define "chosen"}}t.parent_class = 1 AND CHARINDEX(@marker, m.[definition] COLLATE {{exact}}) > 0
{{- if .Prune}}{{else if not .Names}} AND 1 = 0{{else}} AND EXISTS (
        SELECT 1 FROM (VALUES {{range $i, $name := .Names}}{{if $i}},
          {{end}}({{literal (entityLine $name)}}, {{literal (lower (print $.Name "_" $name "_"))}}){{end}}) e (line, prefix)
        CROSS APPLY (SELECT LEFT(t.name, LEN(t.name) - CHARINDEX('_', REVERSE(t.name))) AS stem) n
        WHERE CHARINDEX(e.line, m.[definition] COLLATE {{exact}}) > 0
          OR CHARINDEX('-- entity: ', m.[definition]) = 0 AND LEFT(n.stem, LEN(e.prefix)) = e.prefix
            AND CHARINDEX('].[' + REPLACE(SUBSTRING(n.stem, LEN(e.prefix) + 1, 128), ']', ']]')
              + CASE WHEN LEN(t.name) - LEN(n.stem) = 7 THEN '] after insert' ELSE '' END, LOWER(m.[definition] COLLATE {{exact}})) > 0)
{{- end}}
{{- end -}}
