package config

import (
	"strings"
	"time"
)

// Processor runs one statement of streaming SQL.
type Processor struct {
	Name   string
	URL    string // of the PostgreSQL that holds its state; "" unless ProcessorURLs were asked for
	SQL    string
	Latest bool // a new processor skips what its stream already holds
	Grace  time.Duration
	Time   string // the field that windows go by; "" for the record's time
	// TimeUnit is what that field counts, if it is a number; "" where none was given.
	TimeUnit TimeUnit
	Inputs   []Input
	Output   Output
	Park     bool // a bad record is set aside; otherwise it stops the processor
}

// Input says how to read one of a statement's topics, where that is not the default.
type Input struct {
	Topic     string
	Format    Format
	KeyFormat Format // "" to detect it
	Columns   []Pair // of JSON: a field, or a path with dots, and its type in PostgreSQL
}

// Output applies when a processor's topic is created.
type Output struct {
	Partitions        int
	ReplicationFactor int           // 0 for that of kafka.topics
	Retention         time.Duration // of results without GROUP BY; 0 for ever
}

// Input returns the settings of a topic, or else the defaults.
func (p Processor) Input(topic string) Input {
	for _, in := range p.Inputs {
		if in.Topic == topic {
			return in
		}
	}
	return Input{Topic: topic, Format: FormatAvro}
}

const exampleSQL = "INSERT INTO large SELECT STREAM * FROM orders WHERE total > 100"

func readProcessors(v value, withURLs bool) []Processor {
	const example = `processors: {large: {url: "${STATE_URL}", sql: ` + exampleSQL + `}}`
	taken := claims{}
	return readNamed(v, serviceName, "digits, _ and -", example, func(e entry) Processor {
		taken.claim(e.value, "name", strings.ToLower(strings.ReplaceAll(e.key, "-", "_")),
			"make the names differ in more than case, - and _")
		return readProcessor(e.key, e.value, withURLs)
	})
}

func readProcessor(name string, v value, withURL bool) Processor {
	m := v.fields("url", "url_file", "sql", "start", "grace", "time", "time_unit", "inputs", "output", "on_error")
	output := m.get("output").fields("partitions", "replication_factor", "retention")
	p := Processor{
		Name:   name,
		SQL:    m.get("sql").required("add the statement, as in sql: " + exampleSQL),
		Latest: m.get("start").choice("earliest", "latest") == "latest",
		Time:   m.get("time").filled(""),
		Output: Output{
			Partitions:        output.get("partitions").integer(6, 1, 10_000),
			ReplicationFactor: output.get("replication_factor").integer(0, 1, 100),
			Retention:         readRetention(output.get("retention")),
		},
		Park: m.get("on_error").choice("park", "stop") == "park",
	}
	unit := m.get("time_unit")
	p.TimeUnit = unit.timeUnit()
	if p.TimeUnit != "" && p.Time == "" {
		unit.fail("name the field with time, or remove the key", "is the unit of a field, and time names none")
	}
	if grace := m.get("grace"); strings.Trim(grace.word("some"), "mshd ") != "0" {
		p.Grace = grace.duration(10 * time.Minute)
	}
	p.Inputs = readEntries(m.get("inputs"), readInput)
	if withURL {
		url := m.orFile("url")
		var state Backend
		p.URL, state = readDestinationURL(url)
		if state.Name != "" && !state.Default {
			url.fail("write it like "+urlForm, "must name a PostgreSQL database")
		}
	}
	return p
}

func readInput(topic entry) Input {
	m := topic.fields("format", "key_format", "columns")
	in := Input{Topic: topic.key, Format: Format(m.get("format").choice("avro", "json"))}
	in.KeyFormat = Format(m.get("key_format").optionalChoice("avro", "json", "string", "long", "int"))
	columns := m.get("columns")
	for _, e := range columns.entries() {
		kind := e.required("give its type, as in amount: bigint")
		if strings.Count(kind, "(") > strings.Count(kind, ")") {
			e.fail(`put a type that has a comma in quotes, as in "numeric(12,2)"`, "is cut short")
		}
		in.Columns = append(in.Columns, Pair{e.key, kind})
	}
	switch {
	case in.Format == FormatJSON && in.Columns == nil:
		columns.fail(`declare the fields and their types, as in columns: {id: bigint, amount: "numeric(12,2)"}`,
			"is missing, and JSON has no schema")
	case in.Format != FormatJSON && in.Columns != nil:
		columns.fail("add format: json, or remove the key", "is only for format: json, since Avro has a schema")
	}
	return in
}

func readRetention(v value) time.Duration {
	if word := v.word("forever"); word == "forever" || word == "-1" {
		return 0
	}
	d := parseDuration(strings.TrimSpace(v.text("")))
	if d < time.Minute {
		v.reject("write it like 12h or 30d", "forever, or a duration of a minute or longer")
	}
	return d.Truncate(time.Millisecond)
}
