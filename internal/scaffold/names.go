package scaffold

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/auditrelay/auditrelay/internal/entity"
	"github.com/auditrelay/auditrelay/internal/row"
)

const maxEntityName = 40

var (
	legalEntityName = regexp.MustCompile(`^[A-Za-z]\w{0,39}$`)
	notASCIIWord    = regexp.MustCompile(`\W+`)
	notWord         = regexp.MustCompile(`[^\pL\pN_]+`)
	wordBreak       = regexp.MustCompile(`(\p{Ll})(\p{Lu})`)
	idSuffix        = regexp.MustCompile(`(?:_[iI][dD]|I[dD])$`)

	logName = regexp.MustCompile(`(^|_)(logs?|events?|sessions?|visits?|views?|clicks?|archives?|backup|bak|old|tmp)$|` +
		`(history|audit\d*)$`)
	timestampName = regexp.MustCompile(`^(last_?)?(created?|updated?|modified|inserted|added)(_?(at|on|date|time))?$`)
	busyName      = regexp.MustCompile(`^last_?(login|seen|activ|visit|sign|access)|_count$`)
	positionName  = regexp.MustCompile(`^(position|pos|ordinal|rank|seq|sequence|(sort|display)_?order|line_?(no|number))$`)
	ourTable      = regexp.MustCompile(`(?i)audit\d*(queue)?$`)
)

// snake spells passwordHash and "Password Hash" alike, for the guesses below.
func snake(name string) string {
	return strings.ToLower(notWord.ReplaceAllString(wordBreak.ReplaceAllString(name, "${1}_$2"), "_"))
}

func looksLikeLog(name string) bool  { return logName.MatchString(snake(name)) }
func isBookkeeping(name string) bool { return timestampName.MatchString(snake(name)) }
func changesOften(name string) bool {
	name = snake(name)
	return busyName.MatchString(name) || isBookkeeping(name) && (strings.Contains(name, "update") || strings.Contains(name, "modified"))
}

func isPosition(c *entity.Column) bool {
	return c.Type.Kind == row.Long && positionName.MatchString(snake(c.Name)) && !notASCIIWord.MatchString(c.Name)
}

// isOurs recognises audit tables and their queues, of any entity.
func isOurs(t *entity.Table) bool {
	m := ourTable.FindStringSubmatch(t.Name.Name)
	return m != nil && (m[1] != "" ||
		slices.ContainsFunc(t.Columns, func(c *entity.Column) bool { return strings.EqualFold(c.Name, "auditDate") }))
}

func entityName(table string) string {
	name := strings.TrimLeft(notASCIIWord.ReplaceAllString(table, "_"), "_0123456789")
	name = strings.TrimRight(name[:min(len(name), maxEntityName)], "_")
	if name == "" || name == "auditrelay_state" { // its topic would be the state topic
		return "entity"
	}
	return name
}

func fieldName(name string) string {
	return cmp.Or(strings.Trim(notWord.ReplaceAllString(name, "_"), "_"), "related")
}

func withoutID(column string) string { return cmp.Or(idSuffix.ReplaceAllString(column, ""), column) }

// childName shortens ad_image under ad, or under ads, to image.
func childName(table, parent string) string {
	for _, prefix := range []string{parent + "_", strings.TrimSuffix(parent, "s") + "_"} {
		if rest, ok := strings.CutPrefix(table, prefix); ok && rest != "" {
			return fieldName(rest)
		}
	}
	return fieldName(table)
}

// lookupName prefers the column's name, which tells a buyer from a seller.
func lookupName(r reference) string {
	if len(r.columns) > 1 || strings.EqualFold(r.columns[0], "id") || strings.EqualFold(r.columns[0], r.to.Name.Name+"id") {
		return fieldName(r.to.Name.Name)
	}
	return fieldName(withoutID(r.columns[0]))
}

// freeName ignores case, as the tables that subscribers copy fields to may.
func freeName(name string, many bool, taken []string) string {
	suffix := "_record"
	if many {
		suffix = "_list"
	}
	free := name
	for n := 1; slices.ContainsFunc(taken, func(t string) bool { return strings.EqualFold(t, free) }); n++ {
		free = name + suffix
		if n > 1 {
			free += fmt.Sprint(n)
		}
	}
	return free
}
