package triggers

import (
	"embed"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"text/template"

	"github.com/auditrelay/auditrelay/internal/entity"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/sqltext"
	"github.com/auditrelay/auditrelay/internal/tsql"
)

//go:embed sqlserver/*.sql
var sqlServerFiles embed.FS

var sqlServerTemplates = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("").Funcs(template.FuncMap{
		"ident": tsql.Ident, "qualified": tsql.Qualified, "literal": tsql.Literal, "objectID": tsql.ObjectID,
		"exact": func() string { return tsql.Exact }, "comment": comment, "literals": sqltext.TSQL.Literals,
		"entityLine": entityLine, "lower": strings.ToLower, "typeName": func() string { return tsql.TypeName },
		"version": func() int { return version },
	}).ParseFS(sqlServerFiles, "sqlserver/*.sql"))
})

// SQLServer writes scripts for SQL Server.
type SQLServer struct {
	Name string // prefixes the triggers
	Role string // the user or role that gets the grants; if "" they are listed in a comment
}

// User is the database user, with no login, that the triggers run as. As their
// caller they could not see whether the audit table exists, and as their owner they
// would fail every write once a restore has left dbo without its login.
func (s SQLServer) User() string { return s.Name + "_triggers" }

// sqlServerScript is what the install and uninstall templates see.
type sqlServerScript struct {
	SQLServer
	Marker   string
	Names    []string // of the entities whose triggers the script may drop
	Prune    bool     // it may drop those of any entity
	Entities []sqlServerEntity
	Triggers []SQLServerTrigger
	Grants   []Grant
}

type sqlServerEntity struct {
	*entity.Entity
	Triggers                []SQLServerTrigger
	Sequence, QueueSequence entity.TableName // Sequence is zero for an IDENTITY
}

// InstallScript returns a script that makes the database match the entities. It is one
// batch with no GO, so that any tool can run it, and one transaction.
func (s SQLServer) InstallScript(entities []*entity.Entity, prune bool) (string, error) {
	script := sqlServerScript{SQLServer: s, Marker: marker(s.Name), Prune: prune}
	for _, e := range entities {
		watch, err := s.Watch(e)
		if err == nil {
			err = s.CheckAuditKey(e)
		}
		if err != nil {
			return "", fmt.Errorf("entity %s: %w", e.Name, err)
		}
		script.Names = append(script.Names, e.Name)
		script.Triggers = append(script.Triggers, watch...)
		script.Entities = append(script.Entities, sqlServerEntity{e, watch, sequenceOf(e), SQLServerQueueSequence(e)})
		script.Grants = addGrants(script.Grants, s.Grants(e)...)
	}
	return script.render("install.sql")
}

// SQLServerQueueSequence names the sequence that numbers an entity's queue.
func SQLServerQueueSequence(e *entity.Entity) entity.TableName {
	return entity.TableName{Schema: e.Audit.Queue.Schema, Name: entity.Shorten(e.Audit.Queue.Name + "_seq")}
}

// UninstallScript returns a script that removes the triggers of the named entities.
func (s SQLServer) UninstallScript(entities []string) (string, error) {
	return sqlServerScript{SQLServer: s, Marker: marker(s.Name), Names: entities}.render("uninstall.sql")
}

// sqlcmdSyntax matches what sqlcmd may act on even inside a quoted name: a
// variable, and a line that is one of its commands.
var sqlcmdSyntax = regexp.MustCompile(`(?im)\$\(.*|^\s*(:|!!|(go|exit|quit|reset|ed)\b).*`)

func (s sqlServerScript) render(name string) (string, error) {
	text, err := execute(sqlServerTemplates(), name, s)
	if found := sqlcmdSyntax.FindString(text); found != "" {
		return "", health.Usagef("a name puts %.60q in the script, which sqlcmd would take for a command of its own", found).
			WithFix("rename that table, column or field, or write your own triggers and set triggers: external")
	}
	return text, err
}

// Grants returns the least that a user needs on tables to run an entity. It also
// needs to see definitions and locks; the script says how.
func (SQLServer) Grants(e *entity.Entity) []Grant {
	var grants []Grant
	for _, g := range Grants(e) {
		if g.Kind == "TABLE" {
			name, _ := entity.ParseTableName(g.Object) // Grants has quoted it, so it is valid
			grants = append(grants, Grant{Privilege: g.Privilege, Kind: "OBJECT", Object: tsql.Qualified(name)})
		}
	}
	return grants
}

// AdoptsIdentity reports whether the triggers will change @@IDENTITY.
func (e sqlServerEntity) AdoptsIdentity() bool {
	return len(e.Triggers) > 0 && e.Audit.Existing != nil &&
		slices.ContainsFunc(e.Audit.Existing.Columns, func(c *entity.Column) bool { return c.Identity })
}

// Targets returns the tables that the triggers write to.
func (e sqlServerEntity) Targets() []entity.TableName {
	return []entity.TableName{e.Audit.Table, e.Audit.Queue}
}

// AuditColumns declares the key columns of a new audit table.
func (e sqlServerEntity) AuditColumns() []string {
	var columns []string
	for i, c := range e.KeyColumns {
		// Unicode, so that the database's code page cannot lose a character.
		kind := tsql.Type(c)
		if strings.HasPrefix(kind, "varchar") {
			kind = "n" + kind
		}
		columns = append(columns, tsql.Ident(e.Audit.Key[i])+" "+kind)
	}
	return columns
}
