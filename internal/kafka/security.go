package kafka

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awsconfig "github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials/processcreds"
	"github.com/aws/smithy-go/logging"
	"github.com/twmb/franz-go/pkg/kgo"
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
	switch cfg.SASL.Mechanism {
	case config.Plain:
		a.mechanism = plain.Plain(a.plain)
	case config.ScramSHA256:
		a.mechanism = scram.Sha256(a.scram)
	case config.ScramSHA512:
		a.mechanism = scram.Sha512(a.scram)
	case config.OAuthBearer:
		a.mechanism = oauth.Oauth(a.oauth)
	case config.AWSMSKIAM:
		a.mechanism = newIAM()
	}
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

// iam is AWS_MSK_IAM with the AWS SDK's usual chain of credentials.
type iam struct {
	load func() (aws.Config, error)
}

func newIAM() iam {
	return iam{sync.OnceValues(func() (aws.Config, error) {
		return awsconfig.LoadDefaultConfig(context.Background(),
			awsconfig.WithLogger(logging.Nop{}),
			// MSK ends a session when its credentials expire, so a new one should
			// not begin with those that are about to.
			awsconfig.WithCredentialsCacheOptions(func(o *aws.CredentialsCacheOptions) { o.ExpiryWindow = 2 * time.Minute }))
	})}
}

func (iam) Name() string { return "AWS_MSK_IAM" }

func (m iam) Authenticate(ctx context.Context, broker string) (sasl.Session, []byte, error) {
	cfg, err := m.load()
	if err != nil {
		return nil, nil, health.Usagef("kafka: the AWS settings cannot be used: %v", err).
			WithFix("check the AWS_ variables, and the profile that they name")
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	c, err := cfg.Credentials.Retrieve(ctx)
	if _, ok := errors.AsType[*processcreds.ProviderError](err); ok {
		err = errors.New("the profile's credential_process failed") // the SDK's text can quote what it printed
	}
	if err != nil {
		return nil, nil, health.Waitf("kafka: found no AWS credentials: %v", err).
			WithFix("give the pod, task or instance an IAM role, or set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
	}
	signer := msk.Auth{AccessKey: c.AccessKeyID, SecretKey: c.SecretAccessKey, SessionToken: c.SessionToken, UserAgent: "auditrelay"}
	session, request, err := signer.AsManagedStreamingIAMMechanism().Authenticate(ctx, broker)
	if err != nil { // the broker's name is the only input that can be wrong
		return nil, nil, health.Usagef("kafka: %w", err).WithFix("set AWS_REGION to the cluster's region")
	}
	return session, request, nil
}
