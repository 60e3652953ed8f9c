package query

import (
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/flow"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/processor"
	"github.com/auditrelay/auditrelay/internal/processor/compile"
	"github.com/auditrelay/auditrelay/internal/streamsql"
)

// Topics lists the topics that a query reads, the stream first. It needs no config.
func Topics(statement string) ([]string, error) {
	s, err := streamsql.Parse(statement)
	if err == nil && s.Into.Text != "" {
		err = streamsql.Errorf(s.Into.Pos, "an ad hoc query writes no topic").
			WithFix("remove INSERT INTO, or put the statement under processors in the config")
	}
	if err != nil {
		return nil, processor.Locate(err, statement)
	}
	return compile.Topics(s), nil
}

// Inputs reads each topic as the first processor that declares it does, except where --column or --key-format says otherwise.
func Inputs(topics []string, processors []config.Processor, columns, keyFormats []string) ([]config.Input, error) {
	var declaring config.Processor
	for _, p := range processors {
		declaring.Inputs = append(declaring.Inputs, p.Inputs...)
	}
	var inputs []config.Input
	for _, topic := range topics {
		inputs = append(inputs, declaring.Input(topic))
	}
	named := func(flag, text string) (*config.Input, string, error) {
		topic, rest, qualified := strings.Cut(text, ":")
		if !qualified {
			topic, rest = topics[0], text
		}
		if at := slices.Index(topics, topic); at >= 0 {
			return &inputs[at], rest, nil
		}
		return nil, "", health.Usagef("%s: the statement does not read topic %s", flag, topic).
			WithFix("name one of: %s", strings.Join(topics, ", "))
	}
	declared := map[string][]config.Pair{}
	for _, text := range columns {
		in, column, err := named("--column", text)
		if err != nil {
			return nil, err
		}
		name, kind, _ := strings.Cut(column, "=")
		if name == "" || kind == "" {
			return nil, health.Usagef("--column: %q is not a field and a type", text).WithFix("write it like --column id=bigint")
		}
		declared[in.Topic] = append(declared[in.Topic], config.Pair{From: name, To: kind})
		in.Format = config.FormatJSON
		in.Columns = declared[in.Topic]
	}
	formats := []config.Format{config.FormatAvro, config.FormatJSON, config.FormatString, config.FormatLong, config.FormatInt}
	for _, text := range keyFormats {
		in, format, err := named("--key-format", text)
		if err != nil {
			return nil, err
		}
		in.KeyFormat = config.Format(format)
		if !slices.Contains(formats, in.KeyFormat) {
			return nil, health.Usagef("--key-format cannot be %q", format).WithFix("give avro, json, string, int or long")
		}
	}
	return inputs, nil
}

// SharedStateURL returns the processors' url, unless they have several or it is the source's.
func SharedStateURL(env *flow.Env) string {
	processors := env.Config.Processors
	if len(processors) == 0 || slices.ContainsFunc(processors, func(p config.Processor) bool { return p.URL != processors[0].URL }) {
		return ""
	}
	if cfg, err := env.Load(config.SourceSection); err == nil && sameDatabase(cfg.Source.URL, processors[0].URL) {
		return ""
	}
	return processors[0].URL
}

func sameDatabase(one, other string) bool {
	a, errA := pgconn.ParseConfig(one)
	b, errB := pgconn.ParseConfig(other)
	return errA == nil && errB == nil && a.Host == b.Host && a.Port == b.Port && a.Database == b.Database
}
