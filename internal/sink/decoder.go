package sink

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/record"
	"github.com/auditrelay/auditrelay/internal/registry"
)

var errNoKey = health.Parkf("the record has no key to store its value under")

// decoder turns records into JSON, for a destination that has no SQL. It is not safe for concurrent use.
type decoder struct {
	*direct
	search record.SearchFunc
	reader record.Reader
	// keyFormats has what was found for each topic. It is stored with the offsets, so that a restart cannot decide otherwise.
	keyFormats map[string]config.Format
	text       []byte // that the JSON is added to
}

func (d *direct) newDecoder(cluster *kafka.Cluster, stored Cursors) *decoder {
	return &decoder{direct: d, search: cluster.First, reader: record.Reader{Registry: d.registry}, keyFormats: stored.KeyFormats()}
}

// KeyFormats returns the format that has been found for each topic's keys. It goes by the
// lowest partition, so that instances which began with different keys come to agree.
func (c Cursors) KeyFormats() map[string]config.Format {
	formats := map[string]config.Format{}
	for _, p := range slices.SortedFunc(maps.Keys(c), kafka.Partition.Compare) {
		formats[p.Topic] = cmp.Or(formats[p.Topic], c[p].KeyFormat)
	}
	return formats
}

// decode returns a Park error for a bad record.
func (d *decoder) decode(ctx context.Context, r *kgo.Record) (dest.Record, error) {
	out, err := d.decodeKey(ctx, r)
	if err != nil {
		return out, err
	}
	d.reader.Origin.Key = false
	start := len(d.text)
	d.text, out.Schema, err = d.reader.AppendJSON(ctx, d.text, d.cfg.Format, r.Value)
	out.Value = d.added(start)
	return out, err
}

func (d *decoder) decodeKey(ctx context.Context, r *kgo.Record) (dest.Record, error) {
	out := dest.Record{Topic: r.Topic, Partition: r.Partition, Offset: r.Offset}
	d.reader.Origin = registry.Origin{Topic: r.Topic, Key: true, Time: r.Timestamp, Parked: r.Timestamp.IsZero()}
	format, err := d.keyFormat(ctx, r)
	if err != nil {
		return out, err
	}
	start := len(d.text)
	d.text, _, err = d.reader.AppendJSON(ctx, d.text, format, r.Key)
	out.Key = d.added(start)
	switch {
	case err != nil:
	case d.readable == nil: // Only what stores values needs IDs.
	case out.Key == nil:
		return out, errNoKey
	default:
		out.ID, err = d.reader.ID(out.Key)
	}
	if err != nil {
		return out, fmt.Errorf("key: %w", err)
	}
	return out, nil
}

// added returns the text from start on, or nil if there is none.
func (d *decoder) added(start int) []byte {
	if len(d.text) == start {
		return nil
	}
	return slices.Clip(d.text[start:])
}

// keyFormat never reads a key in another way than the topic's others, since two keys could then have one ID.
func (d *decoder) keyFormat(ctx context.Context, r *kgo.Record) (format config.Format, err error) {
	if d.cfg.KeyFormat != "" || r.Key == nil {
		return d.cfg.KeyFormat, nil
	}
	if format = d.keyFormats[r.Topic]; format == "" {
		if format, _, err = record.FindKeyFormat(ctx, d.registry, r.Topic, r, d.search); err != nil {
			return "", err
		}
	}
	const fix = "set the sink's key_format to " + record.KeyFormatChoices
	switch {
	case format == record.FormatUnknown && record.KeyNamesSchema(d.registry, r): // The registry may be lagging.
		return "", health.Waitf("%w", record.KeyFormatError(r, record.ReasonUnknownFormat)).
			WithFix("let auditrelay read subject %s-key if there is one, or "+fix, r.Topic)
	case format == record.FormatUnknown:
		return "", record.KeyFormatError(r, record.ReasonUnknownFormat).WithFix(fix)
	case record.KeyFits(d.registry, format, r), format == config.FormatJSON && record.IsJSONObject(r.Key):
		d.keyFormats[r.Topic] = format
		return format, nil
	default:
		return "", record.KeyFormatError(r, "is not written as the topic's other keys are").WithFix(fix)
	}
}

// withSchemaNames returns a record in which the names of schemas have moved from the
// headers to the key and the value, since a dead letter keeps no headers.
func withSchemaNames(r *kgo.Record) *kgo.Record {
	key, value := registry.SchemaHeader(r, registry.KeySchemaHeader), registry.SchemaHeader(r, registry.ValueSchemaHeader)
	if key == nil && value == nil {
		return r
	}
	named := *r
	named.Headers = nil
	if r.Key != nil {
		named.Key = slices.Concat(key, r.Key)
	}
	if r.Value != nil {
		named.Value = slices.Concat(value, r.Value)
	}
	return &named
}
