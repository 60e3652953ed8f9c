package sinkflow

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/flow"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/sink"
	"github.com/auditrelay/auditrelay/internal/sink/merge"
)

// ShownLetters is how many dead letters a report has. It is small, because a letter is read with its record.
const ShownLetters = 5

// report is how a sink stands, by what its destination holds. `status --json` prints it.
type report struct {
	Name          string       `json:"sink"`
	Verdict       flow.Verdict `json:"verdict"`
	Topics        []string     `json:"topics"` // those that it reads and that exist
	MissingTopics []string     `json:"missingTopics,omitempty"`
	Tables        []string     `json:"tables"` // or the indexes, the prefixes or the webhook
	// These three are nil if unknown. A sink with fixed partitions has no group, so its instances cannot be counted.
	Instances   *int      `json:"copies"`
	Lag         *flow.Lag `json:"lag"`
	DeadLetters *letters  `json:"deadLetters"`
	// Merge is nil unless the sink merges, and its tables are known.
	Merge *flow.Tables `json:"merge,omitempty"`
	// Problem says that the sink cannot be opened, or that a stored offset is not in its
	// partition. In a sink that merges, the latter stops one table, which says so.
	Problem *health.Finding `json:"problem"`
}

// letters counts what a sink has parked.
type letters struct {
	Count  int      `json:"count"`
	Oldest []Letter `json:"oldest"` // the first few
}

// Status implements flow.Flow.
func (s *Sink) Status(ctx context.Context, opts flow.StatusOptions) (flow.Status, error) {
	v, err := s.reportOnce(ctx, opts.Cluster)
	evidence := s.evidence(v)
	evidence.Unmeasured = err
	out := opts.Judge(evidence)
	v.Verdict = out.Verdict
	out.JSON = v
	if len(v.Topics) > 0 {
		out.Field("topics", "%s → %s", someNames(v.Topics), s.placesText(v.Tables))
	}
	if len(v.MissingTopics) > 0 || len(v.Topics) == 0 && v.Lag != nil {
		missing := cmp.Or(someNames(v.MissingTopics), "none matches the pattern")
		out.Field("topics", "missing: %s; `auditrelay doctor` says what to do", missing)
	}
	out.Field("sink", "%s; %s", v.Lag.Text("record"), flow.InstancesText(v.Instances))
	var parked *int
	if v.DeadLetters != nil {
		parked = &v.DeadLetters.Count
	}
	out.Letters(s.ref(), parked, "")
	if v.Merge != nil {
		v.Merge.List(&out, opts.Tables)
	}
	return out, nil
}

// someNames keeps a pattern's many topics to one line.
func someNames(names []string) string {
	const most = 3
	if len(names) <= most {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
}

func (s *Sink) evidence(v *report) flow.Evidence {
	e := flow.Evidence{
		Flow: s.ref(), Problem: v.Problem, Missing: v.MissingTopics, Tables: v.Merge, Delay: s.cfg.Merge.Interval,
		Stages: []flow.Stage{{Kind: stage, Instances: v.Instances, Lag: v.Lag}},
	}
	if s.cfg.Pattern != "" && len(v.Topics) == 0 && v.Lag != nil {
		e.Missing = []string{s.cfg.Pattern}
	}
	if v.DeadLetters != nil {
		e.Parked = v.DeadLetters.Count
	}
	return e
}

// reportOnce returns what it has found, even with an error.
func (s *Sink) reportOnce(ctx context.Context, cluster *kafka.Cluster) (*report, error) {
	opened, err := s.open(nil)
	if err != nil {
		return &report{Name: s.cfg.Name, Topics: []string{}, Tables: []string{}, Problem: flow.ProblemOf("config", err)}, nil
	}
	defer opened.Close()
	v, err := (&reporter{sink: opened}).report(ctx, cluster)
	if s.cfg.Mode == config.ModeMirror && err == nil && v.Problem == nil && IsLeftBehind(v.Lag, v.Instances) {
		v.Problem, err = flow.SplitProblem("offsets", opened.MissedDeletes(ctx, cluster))
	}
	return v, err
}

// IsLeftBehind reports whether records wait, and no instance is known to run that could say why.
func IsLeftBehind(lag *flow.Lag, instances *int) bool {
	return lag != nil && lag.Records > 0 && (instances == nil || *instances == 0)
}

// reporter reports on one sink, once or again and again.
type reporter struct {
	sink *sink.Sink

	parked letters // as they were when the oldest were last read
	readAt time.Time
}

// report returns what it has found, even with an error.
func (s *reporter) report(ctx context.Context, cluster *kafka.Cluster) (v *report, err error) {
	v = &report{Name: s.sink.Config.Name, Topics: []string{}, Tables: []string{}}
	if s.sink.Config.Partitions == nil {
		instances, err := cluster.Members(ctx, s.sink.Group)
		if err != nil {
			return v, err
		}
		v.Instances = &instances
	}
	if err := s.measure(ctx, cluster, v); err != nil {
		return v, err
	}
	// The letters come after the lag, so that a lag of 0 comes with all that was parked on the way.
	v.DeadLetters, err = s.letters(ctx)
	return v, err
}

// letters counts them each time, but seldom reads the oldest again, since more letters do not change those.
func (s *reporter) letters(ctx context.Context) (*letters, error) {
	count, err := s.sink.Parked(ctx)
	if err != nil {
		return nil, err
	}
	parked := &letters{Count: int(count), Oldest: []Letter{}}
	if count == 0 {
		return parked, nil
	}
	was := s.parked
	if parked.Count >= was.Count && len(was.Oldest) == min(parked.Count, ShownLetters) && time.Since(s.readAt) < flow.SlowSurvey {
		parked.Oldest = was.Oldest
		return parked, nil
	}
	oldest, err := s.sink.Replica.Letters(ctx, 0, ShownLetters)
	if err != nil {
		return nil, err
	}
	for _, l := range oldest {
		parked.Oldest = append(parked.Oldest, LetterOf(l))
	}
	s.parked = *parked
	s.readAt = time.Now()
	return parked, nil
}

// measure takes the offsets from the destination. The group's are only a copy.
func (s *reporter) measure(ctx context.Context, cluster *kafka.Cluster, v *report) error {
	snapshot, err := s.sink.Snapshot(ctx, cluster)
	if err != nil {
		return err
	}
	v.Topics = append(v.Topics, sink.TopicsOf(snapshot.Partitions)...)
	exists := func(topic string) bool { return slices.Contains(v.Topics, topic) }
	v.MissingTopics = slices.DeleteFunc(slices.Clone(s.sink.Config.Topics), exists)
	byTable := map[string][]kafka.Partition{}
	for _, p := range snapshot.Partitions {
		table, err := s.sink.Mode.Table(p.Topic)
		if err != nil { // In a sink that merges, the topic's trouble says why.
			table = p.Topic
		} else if byTable[table] == nil {
			v.Tables = append(v.Tables, table)
		}
		byTable[table] = append(byTable[table], p)
	}
	if s.sink.Config.Mode == config.ModeMerge {
		return s.measureTables(ctx, snapshot, byTable, v)
	}
	for _, p := range snapshot.Positions() {
		v.Problem = cmp.Or(OutOfRange(p), v.Problem)
	}
	v.Lag, err = LagOf(ctx, cluster, snapshot.Positions())
	return err
}

// LagOf measures what follows some positions. It returns nil if one is past its
// partition's end, since the offsets then belong to another log.
func LagOf(ctx context.Context, cluster *kafka.Cluster, positions []sink.Position) (*flow.Lag, error) {
	unread := map[kafka.Partition]kafka.Unread{}
	for _, p := range positions {
		if p.Next > p.End {
			return nil, nil
		}
		unread[kafka.Partition{Topic: p.Topic, Number: p.Partition}] = kafka.Unread{From: max(p.Next, p.Start), End: p.End}
	}
	backlogs, err := cluster.Backlogs(ctx, unread)
	if err != nil {
		return nil, err
	}
	var all kafka.Backlog
	for _, b := range backlogs {
		all.Add(b)
	}
	return new(flow.LagOf(all)), nil
}

// measureTables ends measure for a sink that merges, where one table's trouble is its own.
// It asks the servers a few times, however many tables there are.
func (s *reporter) measureTables(ctx context.Context, snapshot *sink.Snapshot, byTable map[string][]kafka.Partition, v *report) error {
	notes, err := snapshot.Cluster.Notes(ctx, s.sink.Group)
	if err != nil {
		return err
	}
	unmerged := map[kafka.Partition]kafka.Unread{}
	for _, p := range snapshot.Partitions {
		at := snapshot.Position(p)
		unmerged[p] = kafka.Unread{From: max(snapshot.Applied(p), at.Start), End: at.End}
	}
	backlogs, err := snapshot.Cluster.Backlogs(ctx, unmerged)
	if err != nil {
		return err
	}
	v.Lag = new(flow.Lag)
	tables := []flow.Table{}
	for _, name := range slices.Sorted(maps.Keys(byTable)) {
		var trouble *health.Report
		for _, p := range byTable[name] {
			trouble = cmp.Or(trouble, merge.ReadTrouble(notes[p]))
		}
		t := tableOf(snapshot, name, byTable[name], backlogs, trouble)
		if t.Lag != nil {
			v.Lag.Add(*t.Lag)
		}
		tables = append(tables, t)
	}
	v.Merge = flow.NewTables(tables)
	return nil
}

func tableOf(snapshot *sink.Snapshot, name string, partitions []kafka.Partition,
	backlogs map[kafka.Partition]kafka.Backlog, trouble *health.Report,
) flow.Table {
	var all kafka.Backlog
	step, beyond := flow.StepLoad, false
	for _, partition := range partitions {
		p, merged, b := snapshot.Position(partition), snapshot.Applied(partition), backlogs[partition]
		if gone := min(p.Start, p.Next) - merged; gone > 0 { // staged, and no longer in Kafka
			b.Add(kafka.Backlog{Records: gone, Approximate: true})
		}
		before := all
		all.Add(b)
		if b.Records > 0 && (before.Records == 0 || all.Oldest.Before(before.Oldest)) {
			step = flow.StepLoad
			if merged < p.Next {
				step = flow.StepMerge
			}
		}
		if f := OutOfRange(p); f != nil && (trouble == nil || trouble.State != health.Stopped) {
			trouble = &health.Report{State: health.Stopped, Reason: f.Message, Fix: f.Fix}
		}
		beyond = beyond || p.Next > p.End
	}
	if beyond {
		return flow.NewTable(name, nil, step, trouble)
	}
	return flow.NewTable(name, new(flow.LagOf(all)), step, trouble)
}

// OutOfRange returns nil if the stored offset is in its partition.
func OutOfRange(p sink.Position) *health.Finding {
	if p.Start <= p.Next && p.Next <= p.End {
		return nil
	}
	return &health.Finding{
		Check: "offsets", Level: health.Problem, Fix: "`auditrelay doctor` gives the cause, and the command that goes on",
		Message: fmt.Sprintf("the stored offset %d is not in topic %s partition %d, which runs from %d to %d",
			p.Next, p.Topic, p.Partition, p.Start, p.End),
	}
}
