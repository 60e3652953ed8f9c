package security

import (
	"errors"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/auditrelay/auditrelay/internal/dev/testenv"
)

const trusting = "tls: {ca_file: ca.pem}, "

// withCredentials writes the files that the cases below name.
func withCredentials(t *testing.T) shop {
	s := newShop(t)
	cert, key := broker.ca.issue("admin", year)
	s.write("client.pem", cert)
	s.write("client.key", key)
	s.write("token", token("kafka", time.Hour)+"\r\n")
	s.Env = append(s.Env, "CA="+broker.ca.pem, "CERT="+cert, "KEY="+key)
	return s
}

func TestEveryWayToConnect(t *testing.T) {
	t.Parallel()
	admin := newShop(t)
	admin.setPassword("admin", kadm.ScramSha256, password)
	admin.setPassword("admin", kadm.ScramSha512, password)
	idp := newProvider(t, time.Hour)
	for name, c := range map[string]struct{ listener, settings string }{
		"TLS":                  {tlsOnly, "tls: {ca_file: ca.pem, server_name: broker.test}"},
		"mTLS":                 {mutualTLS, "tls: {ca_file: ca.pem, cert_file: client.pem, key_file: client.key}"},
		"PLAIN":                {saslTLS, trusting + `sasl: {mechanism: PLAIN, username: admin, password: "${PASSWORD}"}`},
		"SCRAM-SHA-256":        {saslTLS, trusting + "sasl: {mechanism: scram-sha-256, username: admin, password_file: password}"},
		"SCRAM-SHA-512, clear": {saslClear, "tls: false, sasl: {mechanism: SCRAM-SHA-512, username: admin, password_file: password}"},
		"OAUTHBEARER":          {saslTLS, trusting + "sasl: {mechanism: oauthbearer, extensions: {logicalCluster: lkc-1}, " + idp.settings("PASSWORD", "kafka") + "}"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := withCredentials(t)
			s.connect(broker.address(t, c.listener), c.settings)
			s.publishesOnce()
			mentions(t, s.run(0, "tail", "ad", "--from-start", "--follow=false"), "bicycle")
		})
	}
}

func TestOtherFormsOfTheSettings(t *testing.T) {
	t.Parallel()
	s := withCredentials(t)
	s.connect(broker.address(t, mutualTLS), `tls: {ca: "${CA}", cert: "${CERT}", key: "${KEY}"}`)
	s.run(0, "triggers", "install")
	s.run(0, "doctor")

	s.connect(broker.address(t, saslTLS), "tls: {insecure_skip_verify: true}, sasl: {mechanism: oauthbearer, token_file: token}")
	mentions(t, s.run(0, "doctor"), "warning  encryption: with kafka.tls.insecure_skip_verify")
}

func TestKafkaMistakesAreExplained(t *testing.T) {
	t.Parallel()
	s := withCredentials(t)
	cert, key := newAuthority("Other CA").issue("admin", year)
	s.write("stranger.pem", cert+key)
	s.write("expired", token("kafka", -time.Hour))
	s.write("truststore.jks", "\xfe\xed\xfe\xed\x00\x00\x00\x02")
	s.write("encrypted.key", toPEM("ENCRYPTED PRIVATE KEY", []byte("x")))
	idp := newProvider(t, time.Hour)
	login := func(mechanism, variable string) string {
		return "sasl: {mechanism: " + mechanism + `, username: admin, password: "${` + variable + `}"}`
	}
	bearer := func(settings string) string { return trusting + "sasl: {mechanism: oauthbearer, " + settings + "}" }

	for _, c := range []struct {
		name, listener, settings string
		code                     int
		cause, fix               string
	}{
		{"wrong PLAIN password", saslTLS, trusting + login("plain", "WRONG"), 1, "refused the plain login", "kafka.sasl.password"},
		{"wrong SCRAM password", saslTLS, trusting + login("scram-sha-512", "WRONG"), 1, "refused the scram-sha-512 login", "kafka.sasl.password"},
		{"expired token", saslTLS, bearer("token_file: expired"), 1, "invalid_token", "kafka.sasl.token_file"},
		{"token for another audience", saslTLS, bearer(idp.settings("PASSWORD", "other")), 1, "invalid_token", "audience"},
		{"wrong client secret", saslTLS, bearer(idp.settings("WRONG", "kafka")), 1, "invalid_client", "client_secret"},
		{"missing CA", tlsOnly, "tls: true", 1, `issued by "CN=Test CA", is not trusted`, "kafka.tls.ca_file"},
		{"missing CA, with SASL", saslTLS, login("plain", "PASSWORD"), 1, "is not trusted", "kafka.tls.ca_file"},
		{"other name", tlsOnly, "tls: {ca_file: ca.pem, server_name: other.test}", 1, "for another name", "kafka.tls.server_name"},
		{"plaintext to TLS", tlsOnly, "", 1, "expects TLS", "kafka.tls: true"},
		{"plaintext to mTLS", mutualTLS, "", 1, "expects TLS", "kafka.tls: true"},
		{"TLS to plaintext", "", "tls: true", 1, "does not use TLS", "kafka.tls: false"},
		{"TLS by default to plaintext SASL", saslClear, login("scram-sha-512", "PASSWORD"), 1, "does not use TLS", "kafka.tls: false"},
		{"no client certificate", mutualTLS, trusting, 1, "lack of a client certificate", "kafka.tls.cert_file"},
		{"stranger's certificate", mutualTLS, "tls: {ca_file: ca.pem, cert_file: stranger.pem, key_file: stranger.pem}", 1, "over the client certificate", "authority that the server trusts"},
		{"no SASL", saslTLS, trusting, 1, "requires SASL", "scram-sha-256"},
		{"no SASL, clear", saslClear, "", 1, "requires SASL", "scram-sha-512"},
		{"SASL where there is none", tlsOnly, trusting + login("plain", "PASSWORD"), 1, "does not use SASL", "remove kafka.sasl"},
		{"other mechanism", saslClear, "tls: false, " + login("plain", "PASSWORD"), 1, "does not offer the SASL mechanism plain", "offers: scram-sha-512"},
		{"no such file", tlsOnly, "tls: {ca_file: absent.pem}", 2, "kafka.tls.ca_file cannot be read", "relative to the config"},
		{"password as a path", saslTLS, `sasl: {mechanism: plain, username: admin, password_file: "${PASSWORD}"}`, 2, "password_file cannot be read", "name a file"},
		{"Java's trust store", tlsOnly, "tls: {ca_file: truststore.jks}", 2, "kafka.tls.ca_file", "convert JKS"},
		{"key as a CA", tlsOnly, "tls: {ca_file: client.key}", 2, "holds no certificate", "authority"},
		{"encrypted key", mutualTLS, "tls: {cert_file: client.pem, key_file: encrypted.key}", 2, "is encrypted", "openssl pkey"},
		{"another's key", mutualTLS, "tls: {cert_file: stranger.pem, key_file: client.key}", 2, "are not a pair", "its private key"},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := *s.Rig
			r.T = t
			s := shop{&r}
			s.connect(broker.address(t, c.listener), c.settings)
			explains(t, s.run(c.code, "tail", "ad"), c.cause, c.fix)
		})
	}

	// The service does not wait for what will not mend itself.
	s.connect(broker.address(t, saslTLS), trusting+login("plain", "WRONG"))
	s.run(0, "triggers", "install")
	explains(t, s.run(1, "run"), "refused the plain login", "kafka.sasl.password")
	mentions(t, s.run(3, "doctor"), "refused the plain login", "skipped  compaction: not made")
}

func TestTokensAreRenewedWhileRunning(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	idp := newProvider(t, 6*time.Second)
	s.connect(broker.address(t, saslTLS), trusting+"sasl: {mechanism: oauthbearer, "+idp.settings("PASSWORD", "kafka")+"}")
	s.run(0, "triggers", "install")
	service := s.Serve()
	testenv.Eventually(t, "the first token has expired", func() error {
		if idp.issued.Load() < 3 {
			return errors.New("not yet")
		}
		return nil
	})
	s.Exec("INSERT INTO ad VALUES (2, 'tandem')")
	testenv.Eventually(t, "the new ad is published", s.published("tandem"))
	service.Stop()
	output(t, service)
}

func TestPasswordIsRotatedWhileRunning(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	s.setPassword(s.Name, kadm.ScramSha512, password)
	s.connect(broker.address(t, saslTLS), trusting+s.login())
	s.provision(nil)
	s.run(0, "triggers", "install")
	service := s.Serve()

	// The broker hears of the new password before the file does.
	s.setPassword(s.Name, kadm.ScramSha512, "new-"+mark)
	service.AwaitLog("refused the scram-sha-512 login")
	s.Exec("INSERT INTO ad VALUES (2, 'tandem')")
	s.write("password", "new-"+mark+"\n")
	testenv.Eventually(t, "the new ad is published", s.published("tandem"))
	service.Stop()
	output(t, service)
}
