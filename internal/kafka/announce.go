package kafka

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/retry"
)

// Announce shows a note to whoever calls Announcements, as the metadata of a member of a group
// that reads nothing. So it takes no topic, and the broker drops the note of a process that has died.
// It keeps asking for the note, and returns when that is nil, the context ends or the group fails.
func (c *Cluster) Announce(ctx context.Context, group string, note func() []byte) error {
	a := &announcer{cluster: c, group: group}
	defer a.leave(ctx)
	var shown []byte
	for next := note(); next != nil; next = note() {
		err := c.do(ctx, func(ctx context.Context) error {
			if bytes.Equal(next, shown) {
				return a.heartbeat(ctx)
			}
			return a.join(ctx, next)
		})
		switch {
		case err == nil:
			shown = next
		case errors.Is(err, kerr.RebalanceInProgress) || errors.Is(err, kerr.MemberIDRequired):
			shown = nil
			continue
		default:
			return err
		}
		if err := retry.Sleep(ctx, heartbeatInterval); err != nil {
			return err
		}
	}
	return nil
}

// announcer speaks the group protocol itself, because a kgo.Client joins a group only to consume a topic.
type announcer struct {
	cluster    *Cluster
	group      string
	member     string
	generation int32
}

func (a *announcer) join(ctx context.Context, note []byte) error {
	// The usual protocol type keeps the group readable for other tools.
	metadata := kmsg.ConsumerMemberMetadata{UserData: note}
	join := kmsg.NewPtrJoinGroupRequest()
	join.Group, join.MemberID, join.ProtocolType = a.group, a.member, "consumer"
	join.Protocols = []kmsg.JoinGroupRequestProtocol{{Name: "range", Metadata: metadata.AppendTo(nil)}}
	join.SessionTimeoutMillis = int32(sessionTimeout.Milliseconds())
	join.RebalanceTimeoutMillis = join.SessionTimeoutMillis
	joined, err := join.RequestWith(ctx, a.cluster.client)
	if err != nil {
		return err
	}
	a.member = cmp.Or(joined.MemberID, a.member)
	a.generation = joined.Generation
	if err := kerr.ErrorForCode(joined.ErrorCode); err != nil {
		return err
	}

	request := kmsg.NewPtrSyncGroupRequest()
	request.Group, request.MemberID, request.Generation = a.group, a.member, a.generation
	request.ProtocolType, request.Protocol = &join.ProtocolType, joined.Protocol
	nothing := new(kmsg.ConsumerMemberAssignment).AppendTo(nil)
	for _, m := range joined.Members { // only the leader is told of them
		assignment := kmsg.SyncGroupRequestGroupAssignment{MemberID: m.MemberID, MemberAssignment: nothing}
		request.GroupAssignment = append(request.GroupAssignment, assignment)
	}
	synced, err := request.RequestWith(ctx, a.cluster.client)
	if err != nil {
		return err
	}
	return kerr.ErrorForCode(synced.ErrorCode)
}

func (a *announcer) heartbeat(ctx context.Context) error {
	request := kmsg.NewPtrHeartbeatRequest()
	request.Group, request.MemberID, request.Generation = a.group, a.member, a.generation
	reply, err := request.RequestWith(ctx, a.cluster.client)
	if err != nil {
		return err
	}
	return kerr.ErrorForCode(reply.ErrorCode)
}

func (a *announcer) leave(ctx context.Context) {
	if a.member == "" {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), leaveTimeout)
	defer cancel()
	request := kmsg.NewPtrLeaveGroupRequest()
	request.Group, request.MemberID = a.group, a.member
	request.Members = []kmsg.LeaveGroupRequestMember{{MemberID: a.member}}
	_, _ = request.RequestWith(ctx, a.cluster.client) // if this fails, the session times out
}

// Announcements returns the notes that are being announced in a group. A broker hides them
// while members come and go, and a new cluster has no coordinator at first, so it waits both out.
func (c *Cluster) Announcements(ctx context.Context, group string) (notes [][]byte, err error) {
	err = c.do(ctx, func(ctx context.Context) error {
		for {
			found, err := c.describeGroup(ctx, group)
			if err != nil && !errors.Is(err, kerr.CoordinatorNotAvailable) {
				return err
			}
			if err == nil && (len(found.Members) == 0 || found.State == "Stable") {
				for _, m := range found.Members {
					if metadata, ok := m.Join.AsConsumer(); ok {
						notes = append(notes, metadata.UserData)
					}
				}
				return nil
			}
			if retry.Sleep(ctx, 100*time.Millisecond) != nil {
				return health.Waitf("kafka: group %s has no coordinator, or its members keep changing", group).
					WithFix("run the command again")
			}
		}
	})
	return notes, err
}
