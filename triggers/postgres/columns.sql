{{- /*
The function through which an entity's triggers find their columns. It is not
immutable at all, but saying so makes the server call it only when it plans.
*/}}
{{.Marker}}{"version":{{version}}}
-- Returns the present names of some columns of a table, given those that they had
-- at the install. It returns NULL while an audit row could not be written.
DECLARE
  notes jsonb := obj_description({{literal (qualified .Own.Missed)}}::regclass, 'pg_class');
BEGIN
  IF EXISTS (SELECT FROM unnest(ARRAY[{{literal (qualified .Audit.Table)}}, {{literal (qualified .Audit.Queue)}}]) own
      WHERE NOT has_table_privilege(own, 'INSERT') OR row_security_active(own))
{{- if .Sequence.Name}}
    -- A restored schema has its sequences at the start, until its rows have been loaded.
    OR pg_sequence_last_value({{literal (qualified .Sequence)}}) IS NULL
{{- end}}
  THEN
    RETURN NULL;
  END IF;
  -- Oids and column numbers mean nothing in a restored database.
  IF notes->>'oid' <> {{literal (qualified .Own.Missed)}}::regclass::oid::text THEN
    RETURN names;
  END IF;
  -- A query of pg_attribute would answer as of the writer's snapshot, which may be older than a migration.
  RETURN ARRAY(
    SELECT coalesce((
      SELECT CASE WHEN has_column_privilege(relation, number, 'SELECT') IS NOT NULL
        THEN (pg_identify_object_as_address('pg_class'::regclass, relation, number)).object_names[3] END
      FROM jsonb_each(notes->'tables') t, CAST(t.value->>'id' AS oid) relation, CAST(t.value->'numbers'->>n.name AS smallint) number
      WHERE ARRAY[t.value->'name'->>'Schema', t.value->'name'->>'Name'] = watched LIMIT 1), n.name)
    FROM unnest(names) WITH ORDINALITY n (name, ord) ORDER BY n.ord);
END
