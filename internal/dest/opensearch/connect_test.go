package opensearch

import (
	"bytes"
	"crypto/sha256"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
)

func TestOnlyTheURLTurnsTLSOffForAnotherMachine(t *testing.T) {
	for address, want := range map[string]string{
		"opensearch://search":                     "https://search:9200",
		"elasticsearch://10.0.0.1:443/":           "https://10.0.0.1:443",
		"opensearch://search?tls=false":           "http://search:9200",
		"opensearch://localhost:9201":             "http://localhost:9201",
		"opensearch://[::1]?tls=true":             "https://[::1]:9200",
		"opensearch://search?tsl=false":           "a parameter other than",
		"opensearch://search?tls=":                "a parameter other than",
		"opensearch://search/ads":                 "has a path",
		"opensearch://ann:hunter2#x@search":       "cannot be read",
		"opensearch://ann:hunter2%zz@search:9200": "cannot be read",
	} {
		u, err := parseURL(address, false)
		if got := fmt.Sprint(u, err); !strings.Contains(got, want) || strings.Contains(got, "hunter2") {
			t.Errorf("%s gives %s, want %s", address, got, want)
		}
	}
	var found health.Findings
	checkURL(&found, "opensearch://localhost?tls=false")
	checkURL(&found, "opensearch://search")
	checkURL(&found, "opensearch://search?tls=false")
	if len(found) != 1 {
		t.Errorf("the warnings are %v", found)
	}
}

func TestANameIsNeverAPatternOrAPath(t *testing.T) {
	for _, name := range []string{"Ads", "_all", "a*", "a,b", "<a-{now/d}>", "a/_doc", "a?x", "..", "a b", "remote:a", "x-sinks", strings.Repeat("a", 201)} {
		r := newReplica(nil, config.Sink{Replica: config.Replica{Index: name}}, "x-sinks")
		if err := r.Prepare(t.Context(), "t"); !health.Halts(err) {
			t.Errorf("%s gives %v", name, err)
		}
	}
}

// signedByUs checks a signature as AWS would, from what has arrived.
func signedByUs(r *http.Request, body []byte) bool {
	at, _ := time.Parse("20060102T150405Z", r.Header.Get("X-Amz-Date"))
	again, _ := http.NewRequest(r.Method, "https://"+r.Host+r.URL.RequestURI(), bytes.NewReader(body))
	_, signed, _ := strings.Cut(r.Header.Get("Authorization"), "SignedHeaders=")
	for name := range strings.SplitSeq(strings.Split(signed, ",")[0], ";") {
		if name != "host" && name != "content-length" {
			again.Header.Set(name, r.Header.Get(name))
		}
	}
	credentials := aws.Credentials{AccessKeyID: "AKIDTEST", SecretAccessKey: "s3cr3t word"}
	err := v4.NewSigner().SignHTTP(r.Context(), credentials, again, fmt.Sprintf("%x", sha256.Sum256(body)), "es", "eu-west-1", at)
	return err == nil && again.Header.Get("Authorization") == r.Header.Get("Authorization")
}

// The test server has no security plugin, so a gateway in front of it checks TLS and the logins.
func TestLoginsOverTLS(t *testing.T) {
	t.Setenv("AWS_ACCESS_KEY_ID", "AKIDTEST")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "s3cr3t word")
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	s := newServer(t)
	l := lab{s, s.name + ".ad"}
	forward := l.forwarder()
	gateway := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		login := r.Header.Get("Authorization")
		_, password, _ := r.BasicAuth()
		if password == "p@ss/word" || login == "ApiKey cmlnaHQga2V5" || signedByUs(r, body) {
			forward.ServeHTTP(w, r)
			return
		}
		http.Error(w, "refused "+login+" "+password, http.StatusUnauthorized)
	}))
	defer gateway.Close()
	ca := strconv.Quote(string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: gateway.Certificate().Raw})))
	host, trust := gateway.Listener.Addr().String(), ", tls: {ca: "+ca+"}"

	for settings, want := range map[string]string{
		`url: "opensearch://ann:p%40ss%2Fword@` + host + `"` + trust:                           "<nil>",
		`url: "elasticsearch://` + host + `", api_key: cmlnaHQga2V5` + trust:                   "<nil>",
		`url: "opensearch://` + host + `", aws_region: eu-west-1` + trust:                      "<nil>",
		`url: "opensearch://` + host + `", aws_region: us-east-1` + trust:                      "answered 401",
		`url: "opensearch://ann:hunter2@` + host + `"` + trust:                                 "refused Basic (secret) (secret)",
		`url: "opensearch://` + host + `", api_key: hunter2` + trust:                           "answered 401",
		`url: "opensearch://ann:hunter2@` + host + `?tls=true"`:                                "is not trusted",
		`url: "opensearch://ann:hunter2@` + strings.TrimPrefix(l.url, "http://") + `"` + trust: "does not offer TLS",
		`url: "opensearch://ann:hunter2@` + host + `", api_key: hunter2`:                       "more than one way",
		`url: "opensearch://` + host + `?tls=false"` + trust:                                   "says tls=false",
	} {
		backends := []config.Backend{{Name: "it", Schemes: []string{"opensearch", "elasticsearch"}, Modes: Driver().Modes(), Tableless: true, Keys: Driver().ConfigKeys}}
		text := fmt.Sprintf("name: %s\nsinks: {s: {topics: [%s], %s}}", l.name, l.topic, settings)
		cfg, err := config.Parse("a.yaml", []byte(text), config.SinksSection|config.SinkURLs, nil, backends)
		l.must(err)
		r, err := open(dest.ReplicaOptions{Service: cfg, Sink: cfg.Sinks[0]})
		if err == nil {
			err = r.Write(t.Context(), dest.Batch{Records: []dest.Record{l.put(0, "a/b c", 1)}})
			r.Close()
		}
		if got := fmt.Sprint(err); !strings.Contains(got, want) || strings.Contains(got, "hunter2") || err != nil && !health.Halts(err) {
			t.Errorf("%.70s: got %s, want %s", settings, got, want)
		}
	}
	l.want(map[string]string{"a/b c": `{"n":1}`})
}
