package flow

import (
	"context"
	"slices"
	"strings"

	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
)

// Notice says that a stage of a running instance is not ready. Much of what stops a stage, such as
// a record that it may not write, shows only to that instance, which announces it for `status`.
// A list of notices is a versioned format.
type Notice struct {
	Instance string        `json:"instance"` // host:pid
	Flow     string        `json:"flow"`     // see Evidence
	Stage    string        `json:"stage"`    // its kind
	Report   health.Report `json:"report"`
}

// NoticeGroup is the Kafka group in which the instances of a config announce their notices.
func NoticeGroup(name string) string { return name + ".trouble" }

// EncodeNotices returns nil for none. A broker stores all of a group's in one record, with no deadline,
// and shows them to whoever may describe the group. So they are kept small, and hold no data.
func EncodeNotices(notices []Notice) []byte {
	const mostNotices, longestText = 100, 600
	if len(notices) == 0 {
		return nil
	}
	cut := func(text string) string { return strings.ToValidUTF8(text[:min(len(text), longestText)], "") }
	notices = slices.Clone(notices[:min(len(notices), mostNotices)])
	for i := range notices {
		r := &notices[i].Report
		*r = r.Public()
		r.Reason, r.Fix = cut(r.Reason), cut(r.Fix)
	}
	note, _ := kafka.Marshal(notices) // they hold only text and recent times
	return note
}

// Notices returns those of all running instances.
func Notices(ctx context.Context, cluster *kafka.Cluster) ([]Notice, error) {
	group := NoticeGroup(cluster.Name)
	notes, err := cluster.Announcements(ctx, group)
	if err != nil {
		return nil, err
	}
	var all []Notice
	for _, note := range notes {
		var notices []Notice
		if err := kafka.Unmarshal("the note of a member of group "+group, note, &notices); err != nil {
			return nil, err
		}
		all = append(all, notices...)
	}
	return all, nil
}
