package service

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/sink"
	"github.com/auditrelay/auditrelay/internal/survey"
)

const (
	// shownLetters is small, because a letter is read with its record.
	shownLetters = 5
	// surveysAtOnce keeps a config with many sinks from opening as many pools.
	surveysAtOnce = 4
)

// SurveySinks finds out how every sink stands. It changes nothing, and needs no
// running copy. One sink's trouble is in its Problem or its Err, and does not hide the others.
func (s *Service) SurveySinks(ctx context.Context) ([]survey.Sink, error) {
	cluster, err := kafka.New(s.Config.Name, s.Config.Kafka)
	if err != nil {
		return nil, err
	}
	defer cluster.Close()
	sinks := make([]survey.Sink, len(s.Config.Sinks))
	var g errgroup.Group
	g.SetLimit(surveysAtOnce)
	for i, cfg := range s.Config.Sinks {
		g.Go(func() error {
			opened, err := s.openSink(cfg, new(meter))
			if err != nil {
				sinks[i] = survey.Sink{Name: cfg.Name, Topics: []string{}, Tables: []string{}, Problem: problemOf("config", err)}
				return nil
			}
			defer opened.Close()
			v := (&sinkSurveyor{cfg: cfg, sink: opened, cluster: cluster}).survey(ctx)
			if cfg.Mode == config.ModeMirror && v.Err == nil && v.Problem == nil && isLeftBehind(v.Lag, v.Copies) {
				v.Problem, v.Err = missedDeletes(ctx, opened, cluster)
			}
			sinks[i] = v
			return nil
		})
	}
	return sinks, g.Wait()
}

// isLeftBehind reports whether records wait, and no copy is known to run that could say why.
func isLeftBehind(lag *survey.Lag, copies *int) bool {
	return lag != nil && lag.Records > 0 && (copies == nil || *copies == 0)
}

func missedDeletes(ctx context.Context, mirror *sink.Sink, cluster *kafka.Cluster) (*health.Finding, error) {
	err := mirror.MissedDeletes(ctx, cluster)
	if health.Halts(err) {
		return problemOf("offsets", err), nil
	}
	return nil, err
}

// sinkSurveyor surveys one sink, once or again and again.
type sinkSurveyor struct {
	cfg     config.Sink
	sink    *sink.Sink
	cluster *kafka.Cluster

	parked survey.SinkLetters // when the oldest were last read
	readAt time.Time
}

func (s *sinkSurveyor) survey(ctx context.Context) survey.Sink {
	v := survey.Sink{Name: s.cfg.Name, Topics: []string{}, Tables: []string{}}
	if s.cfg.Partitions == nil {
		copies, err := s.sink.Copies(ctx, s.cluster)
		if v.Err = err; err != nil {
			return v
		}
		v.Copies = &copies
	}
	measure := s.measure
	if s.cfg.Mode == config.ModeMerge {
		measure = s.measureTables
	}
	if v.Err = measure(ctx, &v); v.Err == nil {
		// After the lag, so that a lag of 0 comes with all that was parked on the way.
		v.DeadLetters, v.Err = s.letters(ctx)
	}
	return v
}

// letters counts them each time, but seldom reads the oldest again: more letters
// do not change those.
func (s *sinkSurveyor) letters(ctx context.Context) (*survey.SinkLetters, error) {
	count, err := s.sink.Parked(ctx)
	if err != nil {
		return nil, err
	}
	parked := &survey.SinkLetters{Count: int(count), Oldest: []survey.SinkLetter{}}
	if count == 0 {
		return parked, nil
	}
	if was := s.parked; parked.Count >= was.Count && len(was.Oldest) == min(parked.Count, shownLetters) && time.Since(s.readAt) < slowSurvey {
		parked.Oldest = was.Oldest
		return parked, nil
	}
	letters, err := s.sink.OldestLetters(ctx, shownLetters)
	if err != nil {
		return nil, err
	}
	for _, l := range letters {
		parked.Oldest = append(parked.Oldest, survey.SinkLetter{
			At: l.At.UTC(), Topic: l.Topic, Partition: l.Partition, Offset: l.Offset, Reason: l.Reason, Superseded: l.Superseded,
		})
	}
	s.parked, s.readAt = *parked, time.Now()
	return parked, nil
}
