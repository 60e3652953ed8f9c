package main

import (
	"context"
	"fmt"
	"runtime"
	"time"

	"github.com/auditrelay/auditrelay/bench/internal/report"
)

// filling is a contest in which a sink and a bare loader take turns to fill an index or a cache with the same ads.
type filling struct {
	*lab
	product         *product // its topic has the ads
	ads             int
	stage, bareName string
	share           float64 // of the bare loader's rate, which is the target

	bare, empty, check func(context.Context) error

	peak int64 // the sink's
}

func (f *filling) run(ctx context.Context) error {
	var rates, tops []float64
	const warmUps = 2 // OpenSearch is still being compiled in its second round.
	for i := range warmUps + f.runs {
		rate, err := f.turn(ctx, "auditrelay", f.sink)
		if err != nil {
			return err
		}
		top, err := f.turn(ctx, f.bareName, f.bare)
		if err != nil {
			return err
		}
		if i >= warmUps {
			rates = append(rates, rate)
			tops = append(tops, top)
		}
	}
	ours, top := median(rates), median(tops)
	f.report.Judge(report.Row{
		Measure: fmt.Sprintf("%s, %s ads with 15 child rows", f.stage, report.Count(f.ads)),
		Ours:    report.Rate(ours), Other: f.bareName + " " + report.Rate(top),
		Ratio: report.Percent(ours / top), Target: fmt.Sprintf("≥ %.0f%%", 100*f.share),
	}, ours >= f.share*top)
	memory := report.Row{Measure: f.stage + ", memory", Ours: report.Memory(f.peak), Target: "≤ " + report.Memory(sinkMemory)}
	f.report.Judge(memory, f.peak <= sinkMemory)
	f.reportDelivered(f.stage+", ads stored", f.ads, f.bareName)
	return nil
}

// turn times one load of the empty destination, and checks what it has stored.
func (f *filling) turn(ctx context.Context, who string, load func(context.Context) error) (float64, error) {
	if err := f.empty(ctx); err != nil {
		return 0, err
	}
	runtime.GC() // The garbage of the last check is not to be collected on a loader's time.
	start := time.Now()
	err := load(ctx)
	rate := float64(f.ads) / time.Since(start).Seconds()
	if err == nil {
		err = f.check(ctx)
	}
	if err != nil {
		return 0, fmt.Errorf("%s: %w", who, err)
	}
	f.sayf("  %s: %s", who, report.Rate(rate))
	return rate, nil
}

// sink starts from the oldest record, since its offsets went with what it had stored.
func (f *filling) sink(ctx context.Context) error {
	process, err := f.product.start(ctx, "run", "--only", "sink:"+sinkName, "--once")
	if err != nil {
		return err
	}
	if err := process.Wait(); err != nil {
		return err
	}
	f.peak = max(f.peak, process.Peak())
	f.sayf("  auditrelay's own CPU %s, peak %s", report.Time(process.CPU()), report.Memory(process.Peak()))
	return nil
}
