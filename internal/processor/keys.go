package processor

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/record"
	"github.com/auditrelay/auditrelay/internal/registry"
	"github.com/auditrelay/auditrelay/internal/row"
)

// findKey learns the format and the fields of a topic's keys. Where those are unknown the key
// is text, and a key that turns out to be something else stops the processor.
func (f *finder) findKey(ctx context.Context, in config.Input, topic *topicFields) (err error) {
	var witness *kgo.Record
	format := in.KeyFormat
	if format == "" {
		if format, witness, err = record.FindKeyFormat(ctx, f.registry, in.Topic, nil, f.cluster.First); err != nil {
			return err
		}
		topic.KeyFormat = format
	}
	f.room = maxFields
	switch format {
	case record.FormatUnknown:
		topic.unproven = witness
	case config.FormatAvro:
		shapes, err := f.shapes(ctx, registry.Origin{Topic: in.Topic, Key: true}, witness)
		if err != nil && health.KindOf(err) != health.Park { // a sample that cannot be read is parked like any record
			return err
		}
		topic.Key, topic.KeyByValue, topic.KeyDefaults = f.fieldsOf(shapes), true, defaultsOf(shapes)
	case config.FormatJSON:
		if witness == nil {
			witness, err = f.cluster.First(ctx, in.Topic, kafka.HasValue)
		}
		topic.Key = jsonKeyFields(ctx, witness)
	default:
		topic.Key = f.fieldsOf([]*record.Shape{record.KeyShape(format)})
	}
	if len(topic.Key) == 0 {
		topic.Key = []field{{Type: row.Type{Kind: row.String}}}
	}
	return err
}

func jsonKeyFields(ctx context.Context, sample *kgo.Record) (fields []field) {
	if sample == nil {
		return nil
	}
	key, _ := new(record.Reader).Key(ctx, config.FormatJSON, sample.Key)
	for _, m := range key.Members {
		t := row.Type{Kind: m.Kind} // as Connect's schema says
		if m.Untyped || m.Kind == 0 {
			t.Kind = row.String
		}
		fields = append(fields, field{Name: string(m.Name), Type: t, Open: t.Kind == row.Record})
	}
	return fields
}

// checkKeys asks for a key_format before a state is made that depends on it.
// A joined table does so even if its key is not named, since Avro keys go by their values.
func (p *Processor) checkKeys(in *Input, unproven *kgo.Record, joined bool) error {
	if unproven == nil {
		return nil
	}
	named := slices.ContainsFunc(in.Tap.Takes, func(take dest.Take) bool { return take.From == dest.FromKey })
	problem := record.KeyFormatError(unproven, record.ReasonUnknownFormat)
	fix := health.Plain("set inputs." + in.Topic + ".key_format, or --key-format, to " + record.KeyFormatChoices)
	switch {
	case record.KeyNamesSchema(p.registry, unproven) && (named || joined): // the registry may only be lagging
		return health.Waitf("%w", problem).WithFix("let auditrelay read subject %s-key if there is one, or %s", in.Topic, fix)
	case named:
		return problem.WithFix("%s", fix)
	default:
		return nil
	}
}
