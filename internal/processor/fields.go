package processor

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/processor/compile"
	"github.com/auditrelay/auditrelay/internal/record"
	"github.com/auditrelay/auditrelay/internal/registry"
	"github.com/auditrelay/auditrelay/internal/row"
	"github.com/auditrelay/auditrelay/internal/streamsql"
)

// catalog has the fields of a statement's topics, by their names. It is stored with the state.
type catalog map[string]*compile.Topic

// compile takes the fields of topics from known, and adds those that it has to look up.
func (p *Processor) compile(ctx context.Context, cluster *kafka.Cluster, known catalog) (*compile.Plan, error) {
	f := &fieldFinder{p: p, cluster: cluster, known: known, unproven: map[string]*kgo.Record{}}
	opts := compile.Options{Schema: p.Schema, Time: p.cfg.Time, TimeUnit: p.cfg.TimeUnit, Describe: p.describe, Topic: f.topic}
	plan, err := compile.Compile(ctx, p.Statement, opts)
	if err != nil {
		return nil, Locate(err, p.cfg.SQL)
	}
	for _, in := range p.cfg.Inputs {
		if !slices.Contains(p.Topics, in.Topic) {
			return nil, health.Usagef("inputs has the topic %s, which the statement does not read", in.Topic).
				WithFix("name a topic there as the statement does")
		}
	}
	for i, in := range plan.Inputs {
		if err := p.checkKeyFormat(in, f.unproven[in.Topic], i > 0); err != nil {
			return nil, err
		}
		if !p.isQuery() {
			in.Sink.Group = p.Group(i)
		}
	}
	return plan, nil
}

func (p *Processor) describe(ctx context.Context, query string) (columns []pgconn.FieldDescription, _ error) {
	err := p.Transact(ctx, func(conn *pgx.Conn) error {
		described, err := conn.PgConn().Prepare(ctx, "", query, nil)
		if err == nil {
			columns = described.Fields
		}
		return err
	})
	return columns, err
}

// fieldFinder learns the fields of topics from the registry, their first records and the config.
type fieldFinder struct {
	p        *Processor
	cluster  *kafka.Cluster
	known    catalog
	unproven map[string]*kgo.Record // by topic, a record whose key's format nothing has shown
}

func (f *fieldFinder) topic(ctx context.Context, name streamsql.Name) (*compile.Topic, error) {
	if topic := f.known[name.Text]; topic != nil {
		return topic, nil
	}
	found, err := f.cluster.Find(ctx, kafka.Subscription{Topics: []string{name.Text}})
	if err != nil {
		return nil, err
	}
	if len(found) == 0 {
		return nil, f.p.await(streamsql.Errorf(name.Pos, "topic %s does not exist", name.Text).
			WithFix("create it, or correct the name; case matters"))
	}
	topic, in := new(compile.Topic), f.p.cfg.Input(name.Text)
	// Producers register the key's schema before the value's, so in this order neither is missed.
	if in.Format == config.FormatAvro {
		if err := f.findValue(ctx, name, topic); err != nil {
			return nil, err
		}
	}
	sample, err := f.findKey(ctx, in, topic)
	if err == nil && in.Format == config.FormatJSON {
		err = topic.Declare(ctx, f.p.describe, in)
	}
	if err != nil {
		return nil, err
	}
	if topic.KeyFormat == record.FormatUnknown {
		f.unproven[name.Text] = sample
	}
	f.known[name.Text] = topic
	return topic, nil
}

func (f *fieldFinder) findValue(ctx context.Context, name streamsql.Name, topic *compile.Topic) error {
	shapes, err := f.shapes(ctx, registry.Origin{Topic: name.Text}, nil)
	// A query that has no * may name only what every record has, such as _key.
	needsFields := !f.p.isQuery() || slices.ContainsFunc(f.p.Statement.Items, func(it streamsql.Item) bool { return it.Star })
	switch {
	case health.KindOf(err) == health.Park:
		example := fmt.Sprintf("inputs: {%s: {format: json, columns: {id: bigint}}}", name.Text)
		if f.p.isQuery() {
			example = "--column id=bigint"
		}
		return streamsql.Errorf(name.Pos, "topic %s has no registered schema, and its first record is not Avro: %v", name.Text, err).
			WithFix("for JSON, declare its fields, as in %s", example)
	case err == nil && len(shapes) == 0 && needsFields:
		return f.p.await(streamsql.Errorf(name.Pos, "topic %s has no schema and no record yet", name.Text).
			WithFix("register its schema or produce a record; for JSON, declare its fields under inputs"))
	}
	topic.Value, topic.ValueDefaults = compile.FieldsOf(shapes...), compile.DefaultsOf(shapes)
	return err
}

// findKey learns the format and the fields of a topic's keys, and returns the record that it went by, if any.
// Where they are unknown the key is text, and a key that turns out to be something else stops the processor.
func (f *fieldFinder) findKey(ctx context.Context, in config.Input, topic *compile.Topic) (sample *kgo.Record, err error) {
	if in.KeyFormat == "" {
		if topic.KeyFormat, sample, err = record.FindKeyFormat(ctx, f.p.registry, in.Topic, nil, f.cluster.First); err != nil {
			return nil, err
		}
	}
	switch format := cmp.Or(in.KeyFormat, topic.KeyFormat); format {
	case record.FormatUnknown:
	case config.FormatAvro:
		shapes, err := f.shapes(ctx, registry.Origin{Topic: in.Topic, Key: true}, sample)
		if err != nil && health.KindOf(err) != health.Park { // A sample that cannot be read is parked like any record.
			return nil, err
		}
		topic.Key, topic.KeyDefaults = compile.FieldsOf(shapes...), compile.DefaultsOf(shapes)
		topic.KeyByValue = true
	case config.FormatJSON:
		if sample == nil {
			sample, err = f.cluster.First(ctx, in.Topic, kafka.HasValue)
		}
		topic.Key = jsonKeyFields(ctx, sample)
	default:
		topic.Key = compile.FieldsOf(record.KeyShape(format))
	}
	if len(topic.Key) == 0 {
		topic.Key = []compile.Field{{Type: row.Type{Kind: row.String}}}
	}
	return sample, err
}

func jsonKeyFields(ctx context.Context, sample *kgo.Record) (fields []compile.Field) {
	if sample == nil {
		return nil
	}
	key, _ := new(record.Reader).Key(ctx, config.FormatJSON, sample.Key)
	for _, m := range key.Members {
		t := row.Type{Kind: m.Kind} // as Connect's schema says
		if m.Untyped || m.Kind == 0 {
			t.Kind = row.String
		}
		fields = append(fields, compile.Field{Name: string(m.Name), Type: t, Open: t.Kind == row.Record})
	}
	return fields
}

// shapes returns those of the newest schema of a topic's keys or values, or
// else those of a sample, which by default is the topic's first record.
func (f *fieldFinder) shapes(ctx context.Context, from registry.Origin, sample *kgo.Record) ([]*record.Shape, error) {
	reader := record.Reader{Registry: f.p.registry, Origin: from}
	shapes, err := reader.LatestShapes(ctx, from.Subject(), nil)
	if shapes != nil || err != nil {
		return shapes, err
	}
	if sample == nil {
		sample, err = f.cluster.First(ctx, from.Topic, kafka.HasValue)
		if sample == nil {
			return nil, err
		}
	}
	b := slices.Concat(registry.SchemaHeader(sample, registry.ValueSchemaHeader), sample.Value)
	if from.Key {
		b = slices.Concat(registry.SchemaHeader(sample, registry.KeySchemaHeader), sample.Key)
	}
	if shapes, err = reader.Branches(ctx, b); err != nil {
		return nil, err
	}
	// The fields are stored for good, so the registry is asked again before its 404 is believed.
	if newest, err := reader.LatestShapes(ctx, from.Subject(), b); newest != nil || err != nil {
		return newest, err
	}
	return shapes, nil
}

// checkKeyFormat asks for a key_format before a state is made that depends on it.
// A joined table does so even if its key is not named, since Avro keys go by their values.
func (p *Processor) checkKeyFormat(in *compile.Input, unproven *kgo.Record, joined bool) error {
	if unproven == nil {
		return nil
	}
	named := slices.ContainsFunc(in.Sink.Takes, func(take dest.Take) bool { return take.From == dest.FromKey })
	problem := record.KeyFormatError(unproven, record.ReasonUnknownFormat)
	fix := health.Plain("set inputs." + in.Topic + ".key_format, or --key-format, to " + record.KeyFormatChoices)
	switch {
	case record.KeyNamesSchema(p.registry, unproven) && (named || joined): // The registry may only be lagging.
		return health.Waitf("%w", problem).WithFix("let auditrelay read subject %s-key if there is one, or %s", in.Topic, fix)
	case named:
		return problem.WithFix("%s", fix)
	default:
		return nil
	}
}

// MissingInputError says that a statement cannot be compiled only because a topic or its schema is
// still to come, as it is before the stage that writes it has first run.
type MissingInputError string

func (e MissingInputError) Error() string { return string(e) }

// await makes a processor wait for an input that is missing. An ad hoc query fails at once.
func (p *Processor) await(missing *streamsql.Error) error {
	if p.isQuery() {
		return missing
	}
	return health.Waitf("%w", MissingInputError(missing.In(p.cfg.SQL))).WithFix("%s", missing.Fix)
}
