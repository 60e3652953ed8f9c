package processor_test

import (
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/auditrelay/auditrelay/e2e/rig"
	"github.com/auditrelay/auditrelay/internal/dev/testenv"
)

// fillOutbox leaves the outbox at its bound, and three records unread.
func (l *lab) fillOutbox() (outbox string) {
	in, outbox := l.numbers(), l.Name+"_p.outbox"
	l.processor("INSERT INTO @out SELECT STREAM n FROM @in", "output: {partitions: 1}")
	l.once()
	l.Exec("INSERT INTO " + outbox + " (record_partition, v1) SELECT 0, n FROM generate_series(1, 100000) n")
	var records []*kgo.Record
	for i := range int64(3) {
		records = append(records, in.record(0, 0, nil, n(100_001+i)))
	}
	l.produce(records...)
	return outbox
}

func (l *lab) awaitAllInOrder() {
	out := l.Subscribe("out")
	testenv.Eventually(l.T, "the outbox is empty, and the stream is read", func() error {
		got := l.column("SELECT next_offset || ' ' || (SELECT count(*) FROM state.outbox) FROM state.offsets")
		return differ(got, []string{"3 0"})
	})
	results := out.All()
	for i, r := range results {
		if got := text(r.V["n"]); got != strconv.Itoa(i+1) {
			l.T.Fatalf("result %d is %s", i+1, got)
		}
	}
	l.same([]string{fmt.Sprint(len(results))}, "100003")
}

// A single broker ignores min.insync.replicas, so the publisher is made to fail at its other end.
func TestAFullOutboxHoldsTheStreamBack(t *testing.T) {
	l := newLab(t)
	outbox := l.fillOutbox()
	l.Exec(`CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN RAISE query_canceled USING MESSAGE = 'the cause'; END$$;
		CREATE TRIGGER refuse BEFORE DELETE ON ` + outbox + " EXECUTE FUNCTION refuse()")
	p := l.Start("run", "--listen", "127.0.0.1:0")
	testenv.Eventually(t, "the stream waits, and says why", func() error {
		_, stages := p.Ready()
		for _, s := range stages {
			says := strings.Contains(s.Reason, "the outbox is full") && strings.Contains(s.Reason, "the cause")
			if s.Stage == "processor:p" && s.State == "waiting" && says {
				return nil
			}
		}
		return fmt.Errorf("%+v", stages)
	})
	l.same(l.column("SELECT count(*)::text FROM state.outbox"), "100000")
	l.Exec("DROP TRIGGER refuse ON " + outbox)
	l.awaitAllInOrder()
	p.Stop()
}

func TestResultsThatKafkaRefusesHoldTheStreamBack(t *testing.T) {
	t.Parallel()
	brokers, err := kfake.NewCluster(kfake.NumBrokers(1))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(brokers.Close)
	r := rig.New(t)
	r.Brokers = brokers.ListenAddrs()
	l := labOn(r)
	l.fillOutbox()
	var mended, refused atomic.Bool
	brokers.ControlKey(kmsg.Produce.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		if brokers.KeepControl(); mended.Load() {
			return nil, nil, false
		}
		reply := request.ResponseKind().(*kmsg.ProduceResponse)
		for _, topic := range request.(*kmsg.ProduceRequest).Topics {
			answer := kmsg.ProduceResponseTopic{Topic: topic.Topic, TopicID: topic.TopicID}
			for _, p := range topic.Partitions {
				refusal := kmsg.ProduceResponseTopicPartition{Partition: p.Partition, ErrorCode: kerr.NotEnoughReplicas.Code}
				answer.Partitions = append(answer.Partitions, refusal)
			}
			reply.Topics = append(reply.Topics, answer)
		}
		refused.Store(true)
		return reply, nil, true
	})
	p := l.Start("run")
	p.AwaitLog("the outbox is full")
	testenv.Eventually(t, "the broker has refused results", func() error {
		return differ([]string{fmt.Sprint(refused.Load())}, []string{"true"})
	})
	l.same(l.column("SELECT count(*)::text FROM state.outbox"), "100000")
	mended.Store(true)
	l.awaitAllInOrder()
	p.Stop()
}

func TestOnceMakesRoomInAFullOutbox(t *testing.T) {
	l := newLab(t)
	outbox := l.fillOutbox()
	l.Exec(`CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS
		'BEGIN IF (SELECT count(*) FROM ` + outbox + `) >= 100000 THEN RAISE insufficient_privilege; END IF; RETURN NULL; END';
		CREATE TRIGGER refuse BEFORE INSERT ON ` + outbox + " EXECUTE FUNCTION refuse()")
	l.once()
	l.awaitAllInOrder()
}
