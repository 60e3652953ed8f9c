package security

import (
	"crypto/rand"
	"crypto/rsa"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/auditrelay/auditrelay/internal/dev/testenv"
)

// The listeners. The one with no name is plaintext, and open to all.
const (
	tlsOnly   = "TLS"
	mutualTLS = "MTLS"
	saslTLS   = "SASL"
	saslClear = "CLEAR"
)

const brokerSettings = `
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,TLS:SSL,MTLS:SSL,SASL:SASL_SSL,CLEAR:SASL_PLAINTEXT
authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
super.users=User:ANONYMOUS;User:admin;User:CN=admin

ssl.keystore.type=PEM
ssl.keystore.location=%[1]s/broker.pem
ssl.truststore.type=PEM
ssl.truststore.location=%[1]s/ca.pem
listener.name.mtls.ssl.client.auth=required

# Short, so that any test that runs for a while renews its sessions.
connections.max.reauth.ms=4000
sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER
listener.name.sasl.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required user_admin="%[2]s";
listener.name.sasl.scram-sha-256.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;
listener.name.sasl.scram-sha-512.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;
listener.name.sasl.oauthbearer.sasl.jaas.config=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required;
listener.name.sasl.oauthbearer.sasl.server.callback.handler.class=org.apache.kafka.common.security.oauthbearer.OAuthBearerValidatorCallbackHandler
sasl.oauthbearer.jwks.endpoint.url=file:%[1]s/jwks.json
sasl.oauthbearer.expected.audience=kafka
sasl.oauthbearer.expected.issuer=test
sasl.oauthbearer.clock.skew.seconds=0
listener.name.clear.sasl.enabled.mechanisms=SCRAM-SHA-512
listener.name.clear.scram-sha-512.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;
`

type securedBroker struct {
	ca      authority
	signer  *rsa.PrivateKey // of the tokens that it accepts
	started func() (env string, err error)
	janitor *exec.Cmd
	alive   io.Closer
}

// startBroker returns at once, so that the broker starts while the binary is built.
func startBroker() (_ *securedBroker, err error) {
	b := &securedBroker{ca: newAuthority("Test CA")}
	if b.signer, err = rsa.GenerateKey(rand.Reader, 2048); err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "auditrelay-security-")
	if err != nil {
		return nil, err
	}
	// The broker is detached, and an interrupt or a timeout runs no cleanup. So
	// this waits for its input to close, which happens however the tests end.
	script := filepath.Join("..", "..", "scripts", "stack")
	b.janitor = exec.Command("sh", "-c", `read -r _; "$0" down "$1/stack" && rm -r "$1"`, script, dir)
	b.janitor.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if b.alive, err = b.janitor.StdinPipe(); err == nil {
		err = b.janitor.Start()
	}
	cert, key := b.ca.issue("broker", year)
	for name, text := range map[string]string{
		"ca.pem": b.ca.pem, "broker.pem": key + cert, "jwks.json": keySet(b.signer), "settings": fmt.Sprintf(brokerSettings, dir, password),
	} {
		err = errors.Join(err, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	if err != nil {
		return nil, err
	}

	up := exec.Command(script, "up", filepath.Join(dir, "stack"), "--only", "kafka",
		"--listeners", strings.Join([]string{tlsOnly, mutualTLS, saslTLS, saslClear}, ","), "--broker-config", filepath.Join(dir, "settings"))
	up.Env = append(os.Environ(), "JDK_JAVA_OPTIONS=-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls=file:"+dir+"/jwks.json")
	var said strings.Builder
	up.Stdout, up.Stderr = &said, &said
	b.started = sync.OnceValues(func() (string, error) {
		err := up.Wait()
		return said.String(), err
	})
	return b, up.Start()
}

func (b *securedBroker) stop() error {
	_, _ = b.started() // the tests have reported it
	return errors.Join(b.alive.Close(), b.janitor.Wait())
}

func (b *securedBroker) address(t testing.TB, listener string) string {
	t.Helper()
	env, err := b.started()
	for line := range strings.FieldsSeq(env) {
		if address, ok := strings.CutPrefix(line, strings.TrimSuffix("AUDITRELAY_TEST_KAFKA_"+listener, "_")+"="); ok {
			return address
		}
	}
	t.Fatalf("starting the broker: %v\n%s", err, env)
	return ""
}

// setPassword creates or changes a SCRAM user.
func (s shop) setPassword(user string, mechanism kadm.ScramMechanism, password string) {
	s.T.Helper()
	admin := s.Admin()
	altered, err := admin.AlterUserSCRAMs(s.T.Context(), nil, []kadm.UpsertSCRAM{{User: user, Mechanism: mechanism, Iterations: 4096, Password: password}})
	must(s.T, errors.Join(err, altered.Error()))
	s.settle()
}

// settle waits until the broker has applied what the controller has accepted. It
// does so in order, so a later ACL tells.
func (s shop) settle() {
	s.T.Helper()
	admin := s.Admin()
	marker := kadm.NewACLs().Allow("User:nobody").AllowHosts("*").Topics(testenv.Name(s.T)).ResourcePatternType(kadm.ACLPatternLiteral).Operations(kadm.OpDescribe)
	s.allow(admin, marker)
	testenv.Eventually(s.T, "the broker has caught up", func() error {
		found, err := admin.DescribeACLs(s.T.Context(), marker)
		if err == nil && len(found[0].Described) == 0 {
			return errors.New("not yet")
		}
		return err
	})
}

func (s shop) allow(admin *kadm.Client, acls *kadm.ACLBuilder) {
	s.T.Helper()
	created, err := admin.CreateACLs(s.T.Context(), acls)
	for _, c := range created {
		err = errors.Join(err, c.Err)
	}
	must(s.T, err)
}
