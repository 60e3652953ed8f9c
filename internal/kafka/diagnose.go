package kafka

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/auditrelay/auditrelay/internal/auth"
	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/health"
)

const probeTimeout = 3 * time.Second

// attempt is the outcome of an attempt to connect.
type attempt struct {
	broker string
	err    error
	at     time.Time
}

// OnBrokerConnect implements kgo.HookBrokerConnect.
func (a *access) OnBrokerConnect(broker kgo.BrokerMetadata, _ time.Duration, _ net.Conn, err error) {
	if !errors.Is(err, context.Canceled) && !errors.Is(err, kgo.ErrClientClosed) {
		a.latest.Store(&attempt{net.JoinHostPort(broker.Host, strconv.Itoa(int(broker.Port))), err, time.Now()})
	}
}

// explain returns the cause and the fix if err comes from the settings for TLS or
// SASL, or else nil.
func (a *access) explain(err error) error {
	last := a.latest.Load()
	if last == nil {
		return nil
	}
	code, answered := errors.AsType[*kerr.Error](err)
	_, hungUp := errors.AsType[*kgo.ErrFirstReadEOF](err)
	if !answered && !hungUp {
		if last.err == nil || time.Since(last.at) > requestTimeout {
			return nil
		}
		err = last.err
		code, answered = errors.AsType[*kerr.Error](err)
	}
	if known, ok := errors.AsType[*health.Error](err); ok {
		return known
	}
	server := "Kafka at " + last.broker
	if a.tls != nil {
		if explained := auth.ExplainTLS(err, server, "kafka.tls", *a.tls); explained != nil {
			return explained
		}
	}
	switch {
	case code == kerr.SaslAuthenticationFailed:
		return a.refused(server, err)
	case code == kerr.IllegalSaslState:
		return health.Stopf("%s does not use SASL on this port", server).
			WithFix("put the SASL listener's port in kafka.brokers, or remove kafka.sasl")
	case code == kerr.UnsupportedSaslMechanism:
		offered, _ := probe(last.broker, a.tls) // the error is clear enough without them
		return health.Stopf("%s does not offer the SASL mechanism %s", server, a.sasl.Mechanism).
			WithFix("set kafka.sasl.mechanism to one that it offers: %s", offered)
	case answered || unreachable(err):
		return nil
	}
	return a.mismatch(server, last.broker)
}

func (a *access) refused(server string, err error) error {
	a.login.Forget()
	reason := strings.TrimPrefix(err.Error(), kerr.SaslAuthenticationFailed.Error()+": ")
	refusal := health.Stopf("%s refused the %s login: %.300s", server, a.sasl.Mechanism, reason)
	switch a.sasl.Mechanism {
	case config.AWSMSKIAM:
		return refusal.WithFix("check which AWS credentials are in use, and that their policy allows kafka-cluster:Connect")
	case config.OAuthBearer:
		return refusal.
			WithFix("check %s: the token must be current, with the issuer, audience and scope that the broker expects", a.login.Keys())
	default:
		return refusal.WithFix("check %s, and that the user exists for this mechanism", a.login.Keys())
	}
}

func unreachable(err error) bool {
	if op, ok := errors.AsType[*net.OpError](err); ok && (op.Op == "dial" || op.Timeout()) {
		return true
	}
	return errors.Is(err, context.DeadlineExceeded)
}

// mismatch finds out why a broker hung up. It does that to a client of the wrong
// protocol, but also when it restarts, so only an answer counts as proof.
func (a *access) mismatch(server, broker string) error {
	offered, err := probe(broker, a.tls)
	switch {
	case err == nil && offered != "" && a.mechanism == nil:
		return health.Stopf("%s requires SASL", server).WithFix("set kafka.sasl, with a mechanism that it offers: %s", offered)
	case err == nil:
	case a.tls != nil:
		if explained := auth.ExplainTLS(err, server, "kafka.tls", *a.tls); explained != nil {
			return explained
		}
		if _, err := probe(broker, nil); err == nil {
			return health.Stopf("%s does not use TLS on this port", server).
				WithFix("put the TLS listener's port in kafka.brokers, or set kafka.tls: false")
		}
	default:
		_, err := probe(broker, &config.TLS{})
		if err == nil || auth.ExplainTLS(err, server, "kafka.tls", config.TLS{}) != nil {
			return health.Stopf("%s expects TLS on this port", server).
				WithFix("set kafka.tls: true, or kafka.tls: {ca_file: …} for a private authority")
		}
	}
	return nil
}

// probe returns the SASL mechanisms that a broker offers, by asking for one that
// does not exist. It sends no credentials.
func probe(broker string, settings *config.TLS) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), probeTimeout)
	defer cancel()
	conn, err := dial(ctx, broker, settings)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()

	const id, maxReply = 1, 4096
	request := &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "NONE"}
	// If the server has hung up, the read tells why.
	_, _ = conn.Write(kmsg.NewRequestFormatter().AppendRequest(nil, request, id))
	var header struct{ Size, ID uint32 }
	if err := binary.Read(conn, binary.BigEndian, &header); err != nil {
		return "", err
	}
	if header.ID != id || header.Size < 4 || header.Size > maxReply {
		return "", errors.New("the reply is not Kafka's")
	}
	body := make([]byte, header.Size-4)
	if _, err := io.ReadFull(conn, body); err != nil {
		return "", err
	}
	reply := kmsg.SASLHandshakeResponse{Version: request.Version}
	if err := reply.ReadFrom(body); err != nil || reply.ErrorCode != kerr.UnsupportedSaslMechanism.Code {
		return "", err
	}
	return strings.ToLower(strings.Join(reply.SupportedMechanisms, ", ")), nil
}
