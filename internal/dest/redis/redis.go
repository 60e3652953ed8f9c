// Package redis keeps the latest value of each key in Redis or Valkey.
//
// One transaction writes values, dead letters and offsets (write.go). The offsets therefore describe whatever
// the server holds, and one that was flushed, restarted or restored is filled again from the right place.
package redis

import (
	"context"
	"sync"
	"time"

	goredis "github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dest"
)

// callTimeout bounds one call, with the making of its connection.
const callTimeout = 20 * time.Second

// Driver returns what Redis offers.
func Driver() dest.Driver {
	return dest.Driver{
		Replica:    func(opts dest.ReplicaOptions) (dest.JSONReplica, error) { return New(opts) },
		CheckURL:   checkURL,
		Place:      dest.KeyPrefix,
		ConfigKeys: []string{"prefix", "tls"},
		// The server answers nobody else during a transaction, so each is kept to a few milliseconds.
		BatchRecords: 4000,
	}
}

// Cache is a dest.JSONReplica and a dest.Readable.
type Cache struct {
	sink   config.Sink
	server server
	keys   keys

	// The library heeds no cancellation, so only closing its client ends a call. Each call therefore has one to itself.
	mu      sync.Mutex
	clients map[*goredis.Client]bool // whether a call is using it
}

// New returns a cache that has not connected yet.
func New(opts dest.ReplicaOptions) (*Cache, error) {
	server, err := newServer(opts.Sink.URL, opts.Sink.TLS)
	if err != nil {
		return nil, err
	}
	keys, err := newKeys(opts.Service.Name, opts.Sink.Name, opts.Sink.Prefix)
	if err != nil {
		return nil, err
	}
	logging.Disable() // The library would write to stderr what it also returns.
	return &Cache{sink: opts.Sink, server: server, keys: keys, clients: map[*goredis.Client]bool{}}, nil
}

// Place returns the prefix of a topic's keys.
func (c *Cache) Place(topic string) string { return c.keys.value(topic, "") }

// Close drops the connections, which ends the calls that are using them.
func (c *Cache) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for client := range c.clients {
		_ = client.Close() // Nothing is buffered, so nothing is lost.
	}
	clear(c.clients)
}

// borrow returns a client that no other call is using.
func (c *Cache) borrow() *goredis.Client {
	c.mu.Lock()
	defer c.mu.Unlock()
	for client, busy := range c.clients {
		if !busy {
			c.clients[client] = true
			return client
		}
	}
	client := c.server.newClient()
	c.clients[client] = true
	return client
}

// release keeps a client for another call, or closes it.
func (c *Cache) release(client *goredis.Client, keep bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if keep && c.clients[client] {
		c.clients[client] = false
		return
	}
	delete(c.clients, client)
	_ = client.Close() // It may be closed already.
}

// call talks to the server for a bounded time, and explains what goes wrong.
func (c *Cache) call(ctx context.Context, do func(context.Context, *goredis.Client) error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	client := c.borrow()
	stop := context.AfterFunc(ctx, func() { c.release(client, false) })
	bounded, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	err := do(bounded, client)
	if stop() {
		c.release(client, true)
	}
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	case isReplica(err): // After a failover the address leads to the new primary, but only for new connections.
		c.Close()
	}
	return c.explain(err)
}
