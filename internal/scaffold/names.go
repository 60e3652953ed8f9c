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

// These guesses match too much rather than too little. A column that is left out by
// mistake costs the removal of a #, and one that is published cannot be called back.
var (
	// Short words must stand alone: pin is a secret, and shipping is not.
	secretName = regexp.MustCompile(`passw(or)?d|passphrase|passcode|secret|token|credential|` +
		`(api|private|access|signing|encryption|session)_?key|` +
		`(card|cc|account)_?(number|num|no)(_|$)|(recovery|reset|verification|security)_?(code|answer)|(hash|salt)$|` +
		`(^|_)(pass|pwd?|hash|digest|salt|pin|t?otp|ssn|cv[vc]|iban)(_|$)`)
	// CREDITCARD and userpwd have no word breaks, so these are sought with none.
	secretRun = regexp.MustCompile(`(credit|debit|payment)card|cardnbr|pwd|psw|socialsec|socsec|securitystamp|cv[vc]\d?$|` +
		`(^|cust|customer|emp|employee|user)ssn|[^a]ssn$|iban$|(user|admin|login|db|card)(pass|pin)$|` +
		`(pin|otp)(code|num)|passport(n[uo]|id|$)|^taxid|nationalid`)

	// These find what is personal in numbers, dates and enums. Text has to be plainText.
	personalName = regexp.MustCompile(`(^|_)(` +
		`tel|cell|fax|addr\d?|zip|city|town|ip(v[46])?|dob|born|age|sex|lat|lng|lon|geo|cc|card|pan|vat|` +
		`login|contact|billing|ship_?to|bill_?to|device|cookie|session|referr?er|internal|private)(_|$)`)
	personalRun = regexp.MustCompile(`phone|mobile|msisdn|address|street|postal|postcode|zipcode|housenumber|ipaddr|` +
		`(client|remote|user|last|login|signup|source)ip$|birth|gender|latitude|longitude|last(4|four|digits)|fingerprint|` +
		`bank|routing|sortcode|taxn|insurance|licen[cs]e|creditscore|salary|wage|diagnos|religio|ethnic|nationality`)
	peopleTable = regexp.MustCompile(`(^|_)(user|customer|client|person|people|account|profile|member|employee|staff|contact|patient|` +
		`student|buyer|seller|subscriber|guest|address|payment|card)(e?s)?$`)
	// plainText is all the text that is published. Its group is what stands before the plain word.
	plainText = regexp.MustCompile(`^(?:(.+)_)?(?:title|headline|description|summary|sku|slug|status|state|type|kind|category|currency|` +
		`language|locale|brand|model|colou?r|size|unit|condition|channel|method)$`)
	// freeType can hold anything, and quantityType is published as a string but holds no words.
	freeType     = regexp.MustCompile(`(^|\.)(jsonb?|xml|hstore|tsvector)(\[\])?$`)
	quantityType = regexp.MustCompile(`^(numeric|money|interval|time)\b`)
)

func looksSecret(name string) bool {
	name = snake(name)
	return secretName.MatchString(name) || secretRun.MatchString(strings.ReplaceAll(name, "_", ""))
}

func looksPersonal(name string) bool {
	name = snake(name)
	return personalName.MatchString(name) || personalRun.MatchString(strings.ReplaceAll(name, "_", ""))
}

// sensitiveTable says why a table's rows may not be fit to publish, or returns "".
func sensitiveTable(t *entity.Table) string {
	switch {
	case looksSecret(t.Name.Name):
		return "its name suggests secrets"
	case peopleTable.MatchString(snake(t.Name.Name)):
		return "its name suggests personal data"
	default:
		return ""
	}
}

// isPlainText allows only the table's own name before a plain word: order_status in orders, but not marital_status.
func isPlainText(t *entity.Table, c *entity.Column) bool {
	match := plainText.FindStringSubmatch(snake(c.Name))
	return match != nil && strings.Contains(snake(t.Name.Name), match[1])
}

// sensitiveColumn says why a column is not an ordinary one, or returns "". No list of private names is
// complete, and any table can have to do with people, so for text it goes by what is known to be harmless.
func sensitiveColumn(t *entity.Table, c *entity.Column) string {
	kind := c.Type.Kind
	refers := slices.ContainsFunc(t.ForeignKeys, func(fk entity.ForeignKey) bool { return slices.Contains(fk.Columns, c.Name) })
	isID := (kind == row.Long || kind == row.UUID) && (refers || slices.Contains(t.PrimaryKey, c.Name))
	isText := (kind == row.String || kind == row.Array) && c.Labels == nil && !c.Fine && !quantityType.MatchString(c.SQLType)
	switch {
	case looksSecret(c.Name):
		return "looks like a secret"
	case kind == row.Bool, isID:
		return ""
	case looksPersonal(c.Name):
		return "looks like personal or internal data"
	case kind == row.Bytes, freeType.MatchString(c.SQLType):
		return "its type can hold anything"
	case sensitiveTable(t) != "" && kind != row.Timestamp && kind != row.LocalTimestamp:
		return "the table's name suggests private data"
	case isText && !isPlainText(t, c):
		return "text can be personal"
	default:
		return ""
	}
}
