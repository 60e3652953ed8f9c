package flow

import (
	"net/url"
	"regexp"

	"github.com/auditrelay/auditrelay/internal/auth"
	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/health"
)

const encryptionCheck = "encryption"

// secretParameter matches a query with a parameter that is named like a credential.
var secretParameter = regexp.MustCompile(`(?i)(^|&)[^=&]*(key|token|secret|pass|pwd|auth|sig|credential)[^=&]*=[^{&]`)

// CheckEncryption warns of settings for Kafka and the registry that show credentials to the network.
func CheckEncryption(cfg *config.Config) health.Findings {
	var found health.Findings
	if t := cfg.Kafka.TLS; t != nil {
		checkVerified(&found, "kafka.tls", *t)
	} else if m := cfg.Kafka.SASL.Mechanism; m == config.Plain || m == config.OAuthBearer {
		found.Warn(encryptionCheck, "use a TLS listener, and remove kafka.tls: false",
			"%s sends its credentials to Kafka unencrypted", m)
	}
	registry := cfg.Registry
	checkVerified(&found, "registry.tls", registry.TLS)
	checkHTTP(&found, "registry.url", registry.URL, registry.Login != config.Login{} || len(registry.Headers) > 0)
	for _, o := range []*config.OAuth{cfg.Kafka.SASL.OAuth, registry.OAuth} {
		if o != nil {
			checkVerified(&found, o.Path+".tls", o.TLS)
			checkHTTP(&found, o.Path+".token_url", o.TokenURL, true)
		}
	}
	return found
}

// CheckFetchEncryption is CheckEncryption for the service that an entity is fetched from.
func CheckFetchEncryption(found *health.Findings, fetch *config.FetchHTTP) {
	checkHTTP(found, "fetch.http.url", fetch.URL, fetch.Token.IsSet() || len(fetch.Headers) > 0)
}

func checkVerified(found *health.Findings, key string, t config.TLS) {
	if t.InsecureSkipVerify {
		found.Warn(encryptionCheck, "remove it, and set "+key+".ca_file",
			"with %s.insecure_skip_verify, anyone on the network can pose as the server", key)
	}
}

// checkHTTP warns of credentials that leave the machine over http://. Login says that some
// are given beside the URL. Any header counts, since a gateway may take its key under any name.
func checkHTTP(found *health.Findings, key, address string, login bool) {
	u, err := url.Parse(address)
	if err != nil || u.Scheme != "http" || auth.IsLocal(u.Hostname()) {
		return
	}
	if login || u.User != nil || secretParameter.MatchString(u.RawQuery) {
		found.Warn(encryptionCheck, "write https:// in "+key, "credentials go to %s unencrypted", u.Host)
	}
}
