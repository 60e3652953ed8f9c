package service

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/processor"
	"github.com/auditrelay/auditrelay/internal/sink"
	"github.com/auditrelay/auditrelay/internal/survey"
)

// SurveyProcessors is SurveySinks for processors.
func (s *Service) SurveyProcessors(ctx context.Context) ([]survey.Processor, error) {
	cluster, err := kafka.New(s.Config.Name, s.Config.Kafka)
	if err != nil {
		return nil, err
	}
	defer cluster.Close()
	all := make([]survey.Processor, len(s.Config.Processors))
	var g errgroup.Group
	g.SetLimit(surveysAtOnce)
	for i, cfg := range s.Config.Processors {
		g.Go(func() error {
			p, err := s.Processor(cfg.Name)
			if err != nil {
				all[i] = survey.Processor{Name: cfg.Name, Inputs: []survey.Input{}, Problem: problemOf("statement", err)}
				return nil
			}
			defer p.Close()
			v := s.surveyProcessor(ctx, p, cluster)
			for in := 1; in < len(v.Inputs) && v.Err == nil && v.Problem == nil; in++ { // the first is the stream
				if v.State != string(processor.Absent) && isLeftBehind(v.Inputs[in].Lag, v.Inputs[in].Copies) {
					v.Problem, v.Err = s.missedJoinedDeletes(ctx, p, cluster, in)
				}
			}
			// An instance that publishes asks the registry itself, and announces what it finds.
			if v.Err == nil && v.Problem == nil && *v.Publisher.Copies == 0 {
				v.Problem, v.Err = schemaProblem(ctx, p, cluster)
			}
			all[i] = v
			return nil
		})
	}
	return all, g.Wait()
}

func schemaProblem(ctx context.Context, p *processor.Processor, cluster *kafka.Cluster) (*health.Finding, error) {
	job, err := p.Attach(ctx, cluster)
	if job == nil {
		return nil, err
	}
	if err := lostSchema(ctx, job, cluster); err != nil {
		return problemOf("schemas", err), nil
	}
	return nil, nil
}

func (s *Service) missedJoinedDeletes(
	ctx context.Context, p *processor.Processor, cluster *kafka.Cluster, input int,
) (*health.Finding, error) {
	job, err := p.Attach(ctx, cluster)
	if job == nil {
		return nil, err
	}
	tap, err := s.Tap(job, job.Inputs[input])
	if err != nil {
		return nil, err
	}
	defer tap.Close()
	return missedDeletes(ctx, tap, cluster)
}

func problemOf(check string, err error) *health.Finding {
	return &health.Finding{Check: check, Level: health.Problem, Message: err.Error(), Fix: health.FixOf(err)}
}

func (s *Service) surveyProcessor(ctx context.Context, p *processor.Processor, cluster *kafka.Cluster) survey.Processor {
	o := p.Outline()
	v := survey.Processor{Name: p.Name(), Window: o.Window, Topic: o.Output.Name, Schema: o.Schema}
	for _, in := range o.Inputs {
		v.Inputs = append(v.Inputs, survey.Input{Name: in.Name, Topic: in.Topic})
	}
	if v.Err = countCopies(ctx, cluster, o, &v); v.Err != nil {
		return v
	}
	ledger, err := p.Ledger(ctx, shownLetters)
	if v.Err = err; err != nil {
		return v
	}
	v.State, v.DeadLetters = string(ledger.Standing), lettersOf(ledger)
	v.Publisher.Lag = &survey.Lag{Records: ledger.Unpublished, Seconds: ledger.Waiting.Seconds()}
	if !ledger.Horizon.IsZero() {
		v.ClosedThrough = &ledger.Horizon
	}
	if ledger.Standing == processor.Changed { // its offsets may be those of other topics
		v.Problem = problemOf("state", p.ErrChanged())
		return v
	}
	positions, err := s.positions(ctx, p, cluster, ledger)
	for i := 0; i < len(v.Inputs) && err == nil; i++ {
		err = measureInput(ctx, cluster, positions, &v, &v.Inputs[i])
	}
	v.Err = err
	return v
}

func countCopies(ctx context.Context, cluster *kafka.Cluster, o processor.Outline, v *survey.Processor) error {
	for i, in := range o.Inputs {
		copies, err := cluster.Members(ctx, in.Tap.Group)
		if err != nil {
			return err
		}
		v.Inputs[i].Copies = &copies
	}
	leader, copies, err := cluster.Leader(ctx, o.ID)
	if err == nil {
		v.Publisher.Leader, v.Publisher.Copies = leader, &copies
	}
	return err
}

func lettersOf(ledger processor.Ledger) *survey.ProcessorLetters {
	parked := &survey.ProcessorLetters{
		Bad: ledger.Count(processor.BadRecord), Late: ledger.Count(processor.LateRecord), Results: ledger.Count(processor.RefusedResult),
		Oldest: []survey.ProcessorLetter{},
	}
	parked.Count = parked.Bad + parked.Late + parked.Results
	for _, l := range ledger.Oldest {
		parked.Oldest = append(parked.Oldest, DescribeLetter(l))
	}
	return parked
}

// DescribeLetter leaves out a letter's bytes.
func DescribeLetter(l processor.Letter) survey.ProcessorLetter {
	return survey.ProcessorLetter{Kind: string(l.Kind), Input: l.Input, SinkLetter: survey.SinkLetter{
		At: l.At.UTC(), Topic: l.Topic, Partition: l.Partition, Offset: l.Offset, Reason: l.Reason, Superseded: l.Superseded,
	}}
}

func measureInput(ctx context.Context, cluster *kafka.Cluster, positions []InputPosition, v *survey.Processor, in *survey.Input) error {
	unread, beyond := map[kafka.Partition]kafka.Unread{}, false
	for _, p := range positions {
		if p.Input == in.Name {
			unread[partitionOf(p.Position)] = kafka.Unread{From: max(p.Next, p.Start), End: p.End}
			v.Problem, beyond = cmp.Or(v.Problem, outOfRange(p.Position)), beyond || p.Next > p.End
		}
	}
	if in.Missing = len(unread) == 0; in.Missing || beyond {
		return nil
	}
	backlogs, err := cluster.Backlogs(ctx, unread)
	if err != nil {
		return err
	}
	var all kafka.Backlog
	for _, b := range backlogs {
		all.Add(b)
	}
	in.Lag = new(survey.LagOf(all))
	return nil
}

// InputPosition is how far one of a processor's inputs has come in one partition.
type InputPosition struct {
	Input string `json:"input"`
	sink.Position
}

// positions lists the partitions that exist. Kafka is asked after the ledger was
// read, so no offset in it seems to be past an end.
func (s *Service) positions(ctx context.Context, p *processor.Processor, cluster *kafka.Cluster, ledger processor.Ledger) ([]InputPosition, error) {
	o := p.Outline()
	found, err := cluster.Find(ctx, kafka.Subscription{Topics: o.Topics()})
	if err != nil {
		return nil, err
	}
	extents, err := cluster.Extents(ctx, slices.Collect(maps.Keys(found)))
	if err != nil {
		return nil, err
	}
	cfg, _ := s.Config.Processor(p.Name()) // p was made from it
	positions := []InputPosition{}
	for i, in := range o.Inputs {
		for _, partition := range slices.SortedFunc(maps.Keys(extents), kafka.Partition.Compare) {
			if partition.Topic != in.Topic {
				continue
			}
			extent := extents[partition]
			next, stored := ledger.Next[in.Name][partition]
			if i == 0 && cfg.Latest && ledger.Standing == processor.Absent {
				next = extent.Stable
			} else if !stored {
				next = extent.Start
			}
			positions = append(positions, InputPosition{in.Name, sink.Position{
				Topic: in.Topic, Partition: partition.Number, Stored: stored, Next: next, Start: extent.Start, End: extent.End, Lag: max(0, extent.End-next),
			}})
		}
	}
	return positions, nil
}
