package console

import (
	"math"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/auditrelay/auditrelay/internal/flow"
)

const (
	sampleInterval = time.Second
	// keptSamples makes five minutes, in 5 kB a stage.
	keptSamples = 300
	// rateSamples evens out stages that work in batches.
	rateSamples = 5
	// trendPoints, of rateSamples each, make the two minutes that the overview draws.
	trendPoints = 24
)

// number is a measurement, or NaN for none.
type number float32

// MarshalJSON implements json.Marshaler.
func (n number) MarshalJSON() ([]byte, error) {
	if math.IsNaN(float64(n)) {
		return []byte("null"), nil
	}
	return strconv.AppendFloat(nil, float64(n), 'g', 4, 32), nil
}

// sample is one interval of one stage. All but the lag are per second.
type sample struct {
	read, written, databaseSeconds, lagSeconds number
}

// track is one stage's past.
type track struct {
	work    flow.Work // when it was last sampled
	samples []sample  // oldest first
}

type trackID struct {
	flowID, stage string
}

func flowID(f flow.View) string { return f.Kind + ":" + f.Name }

// history is the last minutes of every stage.
type history struct {
	mu     sync.Mutex
	at     time.Time
	tracks map[trackID]*track
}

func newHistory() *history { return &history{tracks: map[trackID]*track{}} }

func (h *history) add(now time.Time, flows []flow.View) {
	h.mu.Lock()
	defer h.mu.Unlock()
	seconds := max(now.Sub(h.at), time.Millisecond).Seconds()
	h.at = now
	for _, f := range flows {
		for _, stage := range f.Stages {
			id := trackID{flowID(f), stage.Kind}
			if t := h.tracks[id]; t != nil {
				t.add(stage, seconds)
			} else {
				h.tracks[id] = &track{work: stage.Work, samples: make([]sample, 0, keptSamples)}
			}
		}
	}
}

func (t *track) add(stage flow.Stage, seconds float64) {
	now, was := stage.Work, t.work
	s := sample{
		read:            number(float64(now.Read-was.Read) / seconds),
		written:         number(float64(now.Written-was.Written) / seconds),
		databaseSeconds: number((now.DatabaseTime - was.DatabaseTime).Seconds() / seconds),
		lagSeconds:      number(math.NaN()),
	}
	if stage.Lag != nil {
		s.lagSeconds = number(stage.Lag.Seconds)
	}
	if len(t.samples) == keptSamples {
		t.samples = t.samples[:copy(t.samples, t.samples[1:])]
	}
	t.work, t.samples = now, append(t.samples, s)
}

// samples returns a copy of the samples of one of a flow's stages.
func (h *history) samples(f flow.View, stage int) []sample {
	h.mu.Lock()
	defer h.mu.Unlock()
	if t := h.tracks[trackID{flowID(f), f.Stages[stage].Kind}]; t != nil {
		return slices.Clone(t.samples)
	}
	return nil
}

// rates returns the records that each stage of a flow writes in a second.
func (h *history) rates(f flow.View) []number {
	rates := make([]number, len(f.Stages))
	for i := range rates {
		rates[i] = lastRate(h.samples(f, i))
	}
	return rates
}

func lastRate(samples []sample) (rate number) {
	recent := samples[max(0, len(samples)-rateSamples):]
	for _, s := range recent {
		rate += s.written / number(len(recent))
	}
	return rate
}

// trend returns the recent rates of one stage, the oldest first.
func (h *history) trend(f flow.View, stage int) []number {
	rates := []number{}
	samples := h.samples(f, stage)
	for end := len(samples); end > 0 && len(rates) < trendPoints; end -= rateSamples {
		rates = append(rates, lastRate(samples[:end]))
	}
	slices.Reverse(rates)
	return rates
}

// series is a track as the charts take it.
type series struct {
	Read            []number `json:"read"`
	Written         []number `json:"written"`
	DatabaseSeconds []number `json:"databaseSeconds"`
	LagSeconds      []number `json:"lagSeconds"`
}

func (h *history) series(f flow.View) []series {
	all := make([]series, len(f.Stages))
	for i := range all {
		to := &all[i]
		for _, s := range h.samples(f, i) {
			to.Read, to.Written = append(to.Read, s.read), append(to.Written, s.written)
			to.DatabaseSeconds, to.LagSeconds = append(to.DatabaseSeconds, s.databaseSeconds), append(to.LagSeconds, s.lagSeconds)
		}
	}
	return all
}
