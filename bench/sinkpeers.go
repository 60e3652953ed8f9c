package main

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"path/filepath"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/auditrelay/auditrelay/bench/internal/proc"
)

// sinkBatch is how many records a peer writes at a time. Both default to 500.
const sinkBatch = 10_000

type sinkPeer struct {
	name  string
	start loader
}

func (c *loading) sinkPeers() []sinkPeer {
	if !c.peers {
		return nil
	}
	return []sinkPeer{{"Java consumer", c.startConsumer}, {"Debezium JDBC", c.startJDBCSink}}
}

// jdbc has the driver turn a batch into inserts of many rows.
func (c *loading) jdbc() (address, user, password string, err error) {
	u, err := url.Parse(c.db.url)
	if err != nil {
		return "", "", "", err
	}
	password, _ = u.User.Password()
	return fmt.Sprintf("jdbc:postgresql://%s/%s?sslmode=disable&reWriteBatchedInserts=true", u.Host, c.db.name), u.User.Username(), password, nil
}

func (c *loading) startConsumer(ctx context.Context) (*proc.Process, progress, error) {
	name := c.name("consumer")
	address, user, password, err := c.jdbc()
	if err != nil {
		return nil, nil, err
	}
	config, err := c.properties("consumer", "bootstrap.servers="+c.broker, fmt.Sprint("max.poll.records=", sinkBatch),
		"ads.topic="+c.feed.topic, "ads.mode="+c.mode, "ads.table="+sinkTable, "ads.offsets="+name,
		"ads.jdbc="+address+"&user="+user+"&password="+password)
	if err != nil {
		return nil, nil, err
	}
	process, err := c.java(ctx, name, forThroughput(), "streams", "AdLoader", config)
	return process, c.storedIn(name), err
}

func (c *loading) startJDBCSink(ctx context.Context) (*proc.Process, progress, error) {
	name := c.name("jdbc")
	address, user, password, err := c.jdbc()
	if err != nil {
		return nil, nil, err
	}
	// Its progress shows only in its group's offsets, so it commits them often.
	worker, err := c.properties("connect", "bootstrap.servers="+c.broker, "plugin.path="+filepath.Join(c.pieces[javaPiece], "sinks"),
		"offset.storage.file.filename="+filepath.Join(c.dir, name+".offsets"), "offset.flush.interval.ms=250",
		"key.converter=AdConverter", "value.converter=AdConverter",
		"consumer.isolation.level=read_committed", "consumer.max.partition.fetch.bytes=4194304", fmt.Sprint("consumer.max.poll.records=", sinkBatch))
	if err != nil {
		return nil, nil, err
	}
	writing := map[string]string{"append": "insert.mode=insert", "mirror": "insert.mode=upsert\nprimary.key.mode=record_key\ndelete.enabled=true"}
	connector, err := c.properties("jdbc", "name="+name, "topics="+c.feed.topic, "collection.name.format="+sinkTable, writing[c.mode],
		fmt.Sprint("batch.size=", sinkBatch), "connection.url="+address, "connection.username="+user, "connection.password="+password)
	if err != nil {
		return nil, nil, err
	}
	t := forThroughput()
	t.java = append(t.java, "-Duser.timezone=UTC")
	process, err := c.java(ctx, name, t, "connect", "org.apache.kafka.connect.cli.ConnectStandalone", worker, connector)
	return process, c.committedBy("connect-"+name, c.feed.topic), err
}

// committedBy adds up a group's offsets in a topic.
func (l *lab) committedBy(group, topic string) progress {
	return func(ctx context.Context) (n int64, err error) {
		offsets, err := l.admin.FetchOffsets(ctx, group)
		if kerr.IsRetriable(err) || errors.Is(err, kerr.GroupIDNotFound) { // it has not joined yet
			return 0, nil
		}
		for _, o := range offsets[topic] {
			n += max(0, o.At)
		}
		return n, err
	}
}
