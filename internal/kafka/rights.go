package kafka

import (
	"context"
	"errors"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/health"
)

const rightsCheck = "acls"

// Writer is a transactional id, with the consumer group of the stage that uses it.
type Writer struct {
	ID, Group string
}

// CheckRights finds the ACLs that an entity lacks. It changes nothing.
func (c *Cluster) CheckRights(ctx context.Context, topics Topics, writers ...Writer) health.Findings {
	return c.CheckProcessorRights(ctx, nil, []Topic{topics.Audit, topics.Public, topics.DeadLetters, topics.State}, writers)
}

// CheckProcessorRights is CheckRights for a stage that also has topics which it only reads.
func (c *Cluster) CheckProcessorRights(ctx context.Context, read []string, written []Topic, writers []Writer) health.Findings {
	var found health.Findings
	for _, name := range read {
		found.Add(rightsCheck, c.do(ctx, func(ctx context.Context) error { return c.checkTopic(ctx, &found, name, false) }))
	}
	for _, t := range written {
		if t.Partitions > 0 {
			found.Add(rightsCheck, c.do(ctx, func(ctx context.Context) error { return c.checkTopic(ctx, &found, t.Name, true) }))
		}
	}
	for _, w := range writers {
		found.Add(rightsCheck, c.do(ctx, func(ctx context.Context) error { return c.checkWriter(ctx, &found, w) }))
	}
	found.Pass(rightsCheck, "may use its groups, its transactional ids and the topics that exist")
	return found
}

func (c *Cluster) checkTopic(ctx context.Context, found *health.Findings, topic string, written bool) error {
	details, err := c.admin.ListTopics(kadm.WithAuthorizedOps(ctx), topic)
	if errors.Is(err, kerr.TopicAuthorizationFailed) {
		found.Fail(rightsCheck, c.grantFix(), "nothing is allowed on topic %s", topic)
		return nil
	}
	if err != nil || errors.Is(details[topic].Err, kerr.UnknownTopicOrPartition) {
		return err
	}
	allowed := details[topic].AuthorizedOperations
	if len(allowed) == 0 {
		found.Skip(rightsCheck, "", "the broker does not say what is allowed on topic %s", topic)
		return nil
	}
	need := func(name string, op kadm.ACLOperation) {
		if !slices.Contains(allowed, op) && !slices.Contains(allowed, kadm.OpAll) {
			found.Fail(rightsCheck, c.grantFix(), "%s on topic %s is not allowed", name, topic)
		}
	}
	need("Read", kadm.OpRead)
	if written {
		need("Write", kadm.OpWrite)
	}
	return nil
}

// tryWriter asks to add the group to the transaction of a producer that does not
// exist. A broker checks both rights before it finds that out, and unlike taking
// the id, this fences nobody.
func (c *Cluster) tryWriter(ctx context.Context, w Writer) error {
	request := &kmsg.AddOffsetsToTxnRequest{TransactionalID: w.ID, Group: w.Group, ProducerID: math.MaxInt64}
	reply, err := request.RequestWith(ctx, c.client)
	if err != nil {
		return err
	}
	return kerr.ErrorForCode(reply.ErrorCode)
}

func (c *Cluster) checkWriter(ctx context.Context, found *health.Findings, w Writer) error {
	err := c.tryWriter(ctx, w)
	switch code, answered := errors.AsType[*kerr.Error](err); {
	case code == kerr.InvalidProducerIDMapping:
	case code == kerr.GroupAuthorizationFailed:
		found.Fail(rightsCheck, c.grantFix(), "Read on group %s is not allowed", w.Group)
	case code == kerr.TransactionalIDAuthorizationFailed:
		found.Fail(rightsCheck, c.grantFix(), "Write on transactional id %s is not allowed", w.ID)
		found.Skip(rightsCheck, "", "that of group %s needs the transactional id", w.Group)
	case answered:
		found.Skip(rightsCheck, "", "asked about transactional id %s and group %s, the broker said %s", w.ID, w.Group, code.Message)
	default:
		return err
	}
	return nil
}

// CheckMarkerRight warns if idle partitions may not be marked. It changes nothing.
func (c *Cluster) CheckMarkerRight(ctx context.Context) (found health.Findings) {
	// Only the answer on the id counts, which a broker gives first. Other checks report an outage.
	err := c.do(ctx, func(ctx context.Context) error { return c.tryWriter(ctx, Writer{c.markerID(), c.markerID()}) })
	if errors.Is(err, kerr.TransactionalIDAuthorizationFailed) {
		found.Warn(ErasureCheck, c.grantFix(),
			"Write on transactional id %s is not allowed, so deleted data stays in idle partitions without end", c.markerID())
	}
	return found
}

func (c *Cluster) grantFix() string {
	if c.cfg.SASL.Mechanism == config.AWSMSKIAM {
		return "attach the IAM policy in docs/security.md, for the resources that `auditrelay kafka print` lists"
	}
	return "grant the ACLs that `auditrelay kafka print` lists"
}
