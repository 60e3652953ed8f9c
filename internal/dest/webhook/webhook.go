// Package webhook posts a sink's records to an HTTP service, signed as Standard Webhooks says.
//
// One Write is one request (request.go), whose reply decides whether the sink goes on, waits, parks or stops (reply.go).
// A receiver stores nothing for us, so offsets and dead letters go to a compacted topic of the sink's
// own (store.go), in the format that ledger.go and letters.go describe.
package webhook

import (
	"context"
	"net/url"
	"slices"

	"github.com/auditrelay/auditrelay/internal/auth"
	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
)

// Driver returns the webhook as a destination.
func Driver() dest.Driver {
	return dest.Driver{
		Replica: open, CheckURL: checkURL, Place: "webhook", ConfigKeys: []string{"secret", "headers", "tls"},
		BatchRecords: maxRecords, BatchBytes: 512 << 10, // Many servers refuse a body of over 1 MB.
	}
}

// webhook is a receiver together with what its sink has stored.
type webhook struct {
	*store
	receiver *receiver
}

func open(opts dest.ReplicaOptions) (dest.JSONReplica, error) {
	own := kafka.JournalSpec(opts.Service, opts.Sink.Name).Name
	taken := slices.Contains(opts.Sink.Topics, own)
	for _, e := range opts.Service.Entities {
		taken = taken || own == e.Topics.Audit || own == e.Topics.Public || own == e.Topics.DeadLetters
	}
	if taken {
		return nil, health.Usagef("the sink keeps its offsets in topic %s, which the config also uses for records", own).
			WithFix("give the sink another name")
	}
	r, err := newReceiver(opts.Sink)
	if err != nil {
		return nil, err
	}
	return &webhook{newStore(opts.Service, opts.Sink.Name), r}, nil
}

func (w *webhook) Close() {
	w.receiver.transport.CloseIdleConnections()
	w.store.Close()
}

func (w *webhook) Place(string) string { return string(w.receiver.origin) }

// MaxRecords implements dest.Paced.
func (w *webhook) MaxRecords() int { return w.receiver.pace.records() }

func (w *webhook) Prepare(context.Context, string) error {
	_, _, err := w.receiver.signer()
	return err
}

// Write checks the batch before its request and again after it, since Kafka has no compare-and-set.
// An instance that loses the race all the same can only put an offset back, and so repeat records.
func (w *webhook) Write(ctx context.Context, b dest.Batch) error {
	if len(b.Records) == 0 {
		return w.commit(ctx, b, nil)
	}
	if err := w.receiver.pause.Wait(ctx, shortPause); err != nil {
		return err
	}
	seeks, err := w.begin(ctx, b)
	if err != nil {
		return err
	}
	if err := w.receiver.deliver(ctx, b.Records); err != nil {
		return err
	}
	return w.commit(ctx, b, seeks)
}

func (w *webhook) Check(ctx context.Context) (found health.Findings) {
	r := w.receiver
	_, _, err := r.signer()
	found.Add("secret", err)
	if r.tls.InsecureSkipVerify {
		found.Warn("encryption", "remove insecure_skip_verify, and set tls.ca_file if a private authority signed the certificate",
			"the certificate of %s is not verified, so anyone on the way can read the records", r.origin)
	}
	if r.isProxied() {
		found.Skip("destination", "", "%s is reached through a proxy", r.origin)
	} else if found.Add("destination", r.connect(ctx)) {
		found.Pass("destination", "%s takes connections; no request was sent", r.origin)
	}
	return append(found, kafka.CheckJournal(ctx, w.service, w.sink)...)
}

func checkURL(found *health.Findings, address string) {
	if u, err := url.Parse(address); err == nil && u.Scheme == "http" && !auth.IsLocal(u.Hostname()) {
		found.Warn("encryption", "write https:// in the sink's url", "records go to %s unencrypted", originOf(u))
	}
}
