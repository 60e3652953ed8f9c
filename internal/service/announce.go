package service

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/retry"
	"github.com/auditrelay/auditrelay/internal/survey"
)

const (
	noticeInterval = time.Second
	// noticeDelay keeps an ordinary start and a brief outage from being announced.
	noticeDelay = 5 * time.Second
	// noticeLinger bridges the moments in which a stopped stage is tried again, and seems to run.
	noticeLinger = stopPause
)

// announce tells `status` of this instance's stages that are not ready, until the context ends.
// While all are ready it does not connect.
func (r *Runner) announce(ctx context.Context) {
	host, _ := os.Hostname() // it only helps an operator to find us
	board := noticeBoard{instance: fmt.Sprintf("%s:%d", host, os.Getpid()), notices: map[string]postedNotice{}}
	note := func() []byte { return survey.EncodeNotices(board.update(r.Flows(), time.Now())) }
	cfg := r.service.Config
	for retry.Sleep(ctx, noticeInterval) == nil {
		if note() == nil {
			continue
		}
		// A failure is not logged, because the stages meet the same one and `status` does too.
		if cluster, err := kafka.New(cfg.Name, cfg.Kafka); err == nil {
			_ = cluster.Announce(ctx, survey.NoticeGroup(cfg.Name), note)
			cluster.Close()
		}
	}
}

// noticeBoard keeps the notices steady, since each change makes their group rebalance.
type noticeBoard struct {
	instance string
	notices  map[string]postedNotice // by flow and stage
}

type postedNotice struct {
	survey.Notice
	seen time.Time
}

// update returns the notices, those of stopped stages first.
func (b noticeBoard) update(flows []Flow, now time.Time) []survey.Notice {
	for _, f := range flows {
		for _, s := range f.Stages {
			r := s.Report
			if r == nil || r.Ready() || r.State != health.Stopped && now.Sub(r.Since) < noticeDelay {
				continue
			}
			key := f.ref() + " " + s.Kind
			posted := b.notices[key]
			// The text of one outage varies from try to try, but a new fix is news.
			was := posted.Report
			if was.State != r.State || was.Fix != r.Fix || r.State == health.Stopped && was.Reason != r.Reason {
				posted.Notice = survey.Notice{Instance: b.instance, Flow: f.ref(), Stage: s.Kind, Report: *r}
			}
			posted.seen = now
			b.notices[key] = posted
		}
	}
	maps.DeleteFunc(b.notices, func(_ string, p postedNotice) bool { return now.Sub(p.seen) > noticeLinger })
	var stopped, others []survey.Notice
	for _, key := range slices.Sorted(maps.Keys(b.notices)) {
		if n := b.notices[key].Notice; n.Report.State == health.Stopped {
			stopped = append(stopped, n)
		} else {
			others = append(others, n)
		}
	}
	return append(stopped, others...)
}
