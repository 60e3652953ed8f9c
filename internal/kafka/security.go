package kafka

import (
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"
	msk "github.com/twmb/franz-go/pkg/sasl/aws"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/auditrelay/auditrelay/internal/auth"
	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/health"
)

const dialTimeout = 10 * time.Second

// access is how every client of a cluster connects and logs in. Each connection
// and each renewal of a SASL session reads the secrets afresh.
type access struct {
	tls       *config.TLS
	sasl      config.SASL
	login     *auth.Login
	mechanism sasl.Mechanism // nil for none
	// latest is kept because a client that retries in the background reports only that time ran out, and not why.
	latest atomic.Pointer[attempt]
}

func newAccess(cfg config.Kafka) (*access, error) {
	a := &access{tls: cfg.TLS, sasl: cfg.SASL, login: &auth.Login{Login: cfg.SASL.Login}}
	a.mechanism = map[config.Mechanism]sasl.Mechanism{
		config.Plain:       plain.Plain(a.plain),
		config.ScramSHA256: scram.Sha256(a.scram),
		config.ScramSHA512: scram.Sha512(a.scram),
		config.OAuthBearer: oauth.Oauth(a.oauth),
		config.AWSMSKIAM:   iam(auth.AWSCredentials()),
	}[cfg.SASL.Mechanism]
	if cfg.TLS != nil {
		if _, err := auth.TLS(*cfg.TLS); err != nil {
			return nil, err
		}
	}
	return a, a.login.Check()
}

func (a *access) options() []kgo.Opt {
	opts := []kgo.Opt{
		kgo.Dialer(func(ctx context.Context, _, address string) (net.Conn, error) { return dial(ctx, address, a.tls) }),
		kgo.WithHooks(a),
	}
	if a.mechanism != nil {
		opts = append(opts, kgo.SASL(a.mechanism))
	}
	return opts
}

func dial(ctx context.Context, address string, settings *config.TLS) (net.Conn, error) {
	dialer := &net.Dialer{Timeout: dialTimeout}
	if settings == nil {
		return dialer.DialContext(ctx, "tcp", address)
	}
	c, err := auth.TLS(*settings)
	if err != nil {
		return nil, err
	}
	return (&tls.Dialer{NetDialer: dialer, Config: c}).DialContext(ctx, "tcp", address)
}

func (a *access) plain(context.Context) (plain.Auth, error) {
	user, password, err := a.login.Basic()
	return plain.Auth{User: user, Pass: password}, err
}

func (a *access) scram(context.Context) (scram.Auth, error) {
	user, password, err := a.login.Basic()
	return scram.Auth{User: user, Pass: password}, err
}

func (a *access) oauth(ctx context.Context) (oauth.Auth, error) {
	token, err := a.login.Bearer(ctx)
	return oauth.Auth{Token: token, Extensions: a.sasl.Extensions}, err
}

// iam is AWS_MSK_IAM, with the credentials that it returns.
type iam aws.CredentialsProviderFunc

func (iam) Name() string { return "AWS_MSK_IAM" }

func (credentials iam) Authenticate(ctx context.Context, broker string) (sasl.Session, []byte, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	c, err := credentials(ctx)
	if err != nil {
		return nil, nil, fmt.Errorf("kafka: %w", err)
	}
	signer := msk.Auth{AccessKey: c.AccessKeyID, SecretKey: c.SecretAccessKey, SessionToken: c.SessionToken, UserAgent: "auditrelay"}
	session, request, err := signer.AsManagedStreamingIAMMechanism().Authenticate(ctx, broker)
	if err != nil { // the broker's name is the only input that can be wrong
		return nil, nil, health.Usagef("kafka: %w", err).WithFix("set AWS_REGION to the cluster's region")
	}
	return session, request, nil
}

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
