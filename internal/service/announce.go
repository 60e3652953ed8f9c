package service

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/auditrelay/auditrelay/internal/flow"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/retry"
)

const (
	noticeInterval = time.Second
	// noticeDelay keeps an ordinary start and a brief outage from being announced.
	noticeDelay = 5 * time.Second
	// noticeLinger bridges the moments in which a stopped stage is tried again, and seems to run.
	noticeLinger = flow.StopPause
)

// announce tells `status` of this instance's stages that are not ready, until the context ends.
// While all are ready it does not connect.
func (r *Runner) announce(ctx context.Context) {
	board := noticeBoard{instance: kafka.Instance(), notices: map[string]postedNotice{}}
	note := func() []byte { return flow.EncodeNotices(board.update(r.Views(), time.Now())) }
	for retry.Sleep(ctx, noticeInterval) == nil {
		if note() == nil {
			continue
		}
		// A failure is not logged, because the stages meet the same one and `status` does too.
		if cluster, err := r.env.Kafka(); err == nil {
			_ = cluster.Announce(ctx, flow.NoticeGroup(cluster.Name), note)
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
	flow.Notice
	seen time.Time
}

// update returns the notices, those of stopped stages first.
func (b noticeBoard) update(views []flow.View, now time.Time) []flow.Notice {
	for _, f := range views {
		for _, s := range f.Stages {
			r := s.Report
			if r == nil || r.Ready() || r.State != health.Stopped && now.Sub(r.Since) < noticeDelay {
				continue
			}
			key := f.Ref + " " + s.Kind
			posted := b.notices[key]
			// The text of one outage varies from try to try, but a new fix is news.
			was := posted.Report
			if was.State != r.State || was.Fix != r.Fix || r.State == health.Stopped && was.Reason != r.Reason {
				posted.Notice = flow.Notice{Instance: b.instance, Flow: f.Ref, Stage: s.Kind, Report: *r}
			}
			posted.seen = now
			b.notices[key] = posted
		}
	}
	maps.DeleteFunc(b.notices, func(_ string, p postedNotice) bool { return now.Sub(p.seen) > noticeLinger })
	var stopped, others []flow.Notice
	for _, key := range slices.Sorted(maps.Keys(b.notices)) {
		if n := b.notices[key].Notice; n.Report.State == health.Stopped {
			stopped = append(stopped, n)
		} else {
			others = append(others, n)
		}
	}
	return append(stopped, others...)
}
