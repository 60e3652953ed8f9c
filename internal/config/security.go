package config

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// TLS says whom to trust, and which certificate to show.
type TLS struct {
	CA                 Secret // replaces the system's authorities
	Cert, Key          Secret
	ServerName         string
	InsecureSkipVerify bool
}

// Login is at most one of: a user with a password, a token, or a way to get tokens.
type Login struct {
	Username string
	Password Secret
	Token    Secret
	OAuth    *OAuth
}

// OAuth gets tokens with the client credentials grant.
type OAuth struct {
	Path         string // its key in the config
	TokenURL     string
	ClientID     string
	ClientSecret Secret
	Scope        string
	TLS          TLS
}

// SASL is how auditrelay logs in to Kafka.
type SASL struct {
	Mechanism Mechanism // "" for none
	Login
	Extensions map[string]string // of OAUTHBEARER
}

// Mechanism is a SASL mechanism.
type Mechanism string

// The mechanisms.
const (
	Plain       Mechanism = "plain"
	ScramSHA256 Mechanism = "scram-sha-256"
	ScramSHA512 Mechanism = "scram-sha-512"
	OAuthBearer Mechanism = "oauthbearer"
	AWSMSKIAM   Mechanism = "aws-msk-iam"
)

// readKafkaTLS returns nil for plaintext. Credentials go over TLS unless the
// config says otherwise.
func readKafkaTLS(v value, sasl SASL) *TLS {
	if v.node != nil && v.node.Kind == yaml.MappingNode {
		return new(readTLS(v))
	}
	if !v.boolean(sasl.Mechanism != "") {
		if sasl.Mechanism == AWSMSKIAM {
			v.fail("remove it", "cannot be off with aws-msk-iam")
		}
		return nil
	}
	return &TLS{}
}

func readTLS(v value) TLS {
	m := v.fields("ca", "ca_file", "cert", "cert_file", "key", "key_file", "server_name", "insecure_skip_verify")
	t := TLS{
		CA:                 m.secret("ca"),
		Cert:               m.secret("cert"),
		Key:                m.secret("key"),
		ServerName:         m.get("server_name").filled(""),
		InsecureSkipVerify: m.get("insecure_skip_verify").boolean(false),
	}
	if t.Cert.IsSet() != t.Key.IsSet() {
		v.fail("set both cert_file and key_file; they may name the same file", "has only half of a client certificate")
	}
	if t.InsecureSkipVerify && t.CA.IsSet() {
		v.fail("remove insecure_skip_verify", "names a CA, which insecure_skip_verify would ignore")
	}
	return t
}

// readHTTPS reads the tls key that goes with a URL.
func readHTTPS(v value, address string) TLS {
	if v.node != nil && strings.HasPrefix(strings.ToLower(address), "http:") {
		v.fail("write https:// in the URL, or remove tls", "has no effect on an http:// URL")
	}
	return readTLS(v)
}

var (
	passwordKeys = []string{"username", "password", "password_file"}
	tokenKeys    = []string{"token", "token_file", "oauth"}
	loginKeys    = slices.Concat(passwordKeys, tokenKeys)
)

func readLogin(m mapping) Login {
	l := Login{
		Username: strings.TrimRight(m.get("username").filled(""), "\r\n"),
		Password: m.secret("password"),
		Token:    m.secret("token"),
		OAuth:    readOAuth(m.get("oauth")),
	}
	switch {
	case l.Password.IsSet() && (l.Token.IsSet() || l.OAuth != nil), l.Token.IsSet() && l.OAuth != nil:
		m.fail("keep one of password, token and oauth", "has more than one way to log in")
	case l.Password.IsSet() && l.Username == "":
		m.get("username").fail("add it next to the password", "is missing")
	case !l.Password.IsSet() && l.Username != "":
		m.get("password").fail(`add password: "${PASSWORD}", or password_file`, "is missing")
	}
	return l
}

func readOAuth(v value) *OAuth {
	if v.node == nil {
		return nil
	}
	m := v.fields("token_url", "client_id", "client_secret", "client_secret_file", "scope", "tls")
	o := &OAuth{
		Path:         v.path,
		TokenURL:     m.get("token_url").required("add your identity provider's token endpoint"),
		ClientID:     strings.TrimSpace(m.get("client_id").required("add the id that your identity provider gave auditrelay")),
		ClientSecret: m.secret("client_secret"),
		Scope:        m.get("scope").filled(""),
	}
	// Errors show this URL, so it must hold no password.
	if u, err := url.Parse(o.TokenURL); err != nil || !httpURL.MatchString(o.TokenURL) || u.User != nil {
		m.get("token_url").fail("write it like https://login.example.com/oauth2/token",
			"must be an http:// or https:// URL with no user or password")
	}
	if !o.ClientSecret.IsSet() {
		m.get("client_secret").fail(`add client_secret: "${CLIENT_SECRET}", or client_secret_file`, "is missing")
	}
	o.TLS = readHTTPS(m.get("tls"), o.TokenURL)
	return o
}

func readSASL(v value) SASL {
	if v.node == nil {
		return SASL{}
	}
	const mechanisms = "plain, scram-sha-256, scram-sha-512, oauthbearer, aws-msk-iam"
	m := v.fields(slices.Concat([]string{"mechanism", "extensions"}, loginKeys)...)
	mechanism := m.get("mechanism")
	mechanism.required("add one of " + mechanisms)
	s := SASL{Mechanism: Mechanism(strings.ReplaceAll(mechanism.word(""), "_", "-"))} // Java writes AWS_MSK_IAM

	var takes []string
	switch s.Mechanism {
	case Plain, ScramSHA256, ScramSHA512:
		takes = passwordKeys
		m.get("username").required("add username, and password or password_file")
	case OAuthBearer:
		takes = append([]string{"extensions"}, tokenKeys...)
	case AWSMSKIAM:
	default:
		mechanism.reject("write one of those", "one of "+mechanisms)
	}
	for _, e := range m.found {
		if e.key != "mechanism" && !slices.Contains(takes, e.key) {
			e.fail("remove it, or choose another mechanism", "has no effect with %s", s.Mechanism)
		}
	}
	s.Login = readLogin(m)
	s.Extensions = m.get("extensions").texts(readExtension)
	if s.Mechanism == OAuthBearer && !s.Token.IsSet() && s.OAuth == nil {
		m.fail("add oauth: {token_url, client_id, client_secret}, token or token_file", "has no way to get a token")
	}
	return s
}

// extension is what RFC 7628 allows, as name=value.
var extension = regexp.MustCompile(`^[A-Za-z]+=[ -~]+$`)

func readExtension(e entry) string {
	text := strings.TrimSpace(e.text(""))
	if !extension.MatchString(e.key+"="+text) || e.key == "auth" {
		e.fail("use a name of letters alone, other than auth, and a value in printable ASCII", "is not a valid SASL extension")
	}
	return text
}

// Secret is the value of a key such as password, or the file that its twin,
// password_file, names. It never prints what it holds.
type Secret struct {
	origin Error // where it stands in the config, with its key as the message
	text   string
	path   string
}

// IsSet reports whether the config has either key.
func (s Secret) IsSet() bool { return s.text != "" || s.path != "" }

// Key returns the key that set it, such as kafka.sasl.password_file.
func (s Secret) Key() string { return s.origin.Message }

// Format implements fmt.Formatter.
func (Secret) Format(f fmt.State, _ rune) { fmt.Fprint(f, "(secret)") }

// Read returns a secret of one line, without its line ending, or "" if it is not
// set. It reads the file each time, so call it for each use: files are rotated.
// Every error is an *Error.
func (s Secret) Read() (string, error) {
	text, err := s.read("save the secret alone, as UTF-8 text")
	text = strings.TrimRight(text, "\r\n")
	if strings.ContainsAny(text, "\r\n") {
		return "", s.mistake("leave nothing in it but the secret", "has more than one line")
	}
	return text, err
}

// ReadPEM is Read for certificates and keys.
func (s Secret) ReadPEM() ([]byte, error) {
	const fix = "give it PEM, which starts with -----BEGIN; docs/security.md shows how to convert JKS, PKCS#12 and DER"
	text, err := s.read(fix)
	if err == nil && s.IsSet() && !strings.Contains(text, "-----BEGIN ") {
		return nil, s.mistake(fix, "is not PEM")
	}
	return []byte(text), err
}

func (s Secret) read(fixIfBinary string) (string, error) {
	if s.path == "" {
		return s.text, nil
	}
	// No error shows the path: it may be the secret itself, under the wrong key.
	raw, err := readFile(s.path)
	if err != nil {
		return "", s.mistake("name a file that auditrelay's user may read, by a path that is absolute or relative to the config's folder",
			"cannot be read: "+err.Error())
	}
	text, problem := decodeText(raw)
	switch {
	case problem != nil:
		return "", s.mistake(fixIfBinary, "names a file that is not text, or is larger than 1 MiB")
	case strings.TrimSpace(text) == "":
		return "", s.mistake("fill it; to rotate it, write a new file and rename that over it", "names an empty file")
	}
	return text, nil
}

func (s Secret) mistake(fix, message string) *Error {
	return &Error{File: s.origin.File, Line: s.origin.Line, Message: s.Key() + " " + message, Fix: fix}
}

// secret reads a key or its twin. The mapping must know both.
func (m mapping) secret(key string) Secret {
	if s := m.secretFile(key); s.IsSet() {
		return s
	}
	if v := m.get(key); v.node != nil {
		return Secret{origin: v.origin(), text: v.filled("")}
	}
	return Secret{}
}

// secretFile reads the twin alone.
func (m mapping) secretFile(key string) Secret {
	v := m.get(key + "_file")
	if v.node == nil {
		return Secret{}
	}
	if m.get(key).node != nil {
		v.fail("remove one of them", "cannot be used with %s", key)
	}
	return Secret{origin: v.origin(), path: v.filePath()}
}

// orFile is get for a value that is needed at once, such as a URL. If the key's
// twin is there, the value is what that file holds now.
func (m mapping) orFile(key string) value {
	s := m.secretFile(key)
	if !s.IsSet() || m.unused {
		return m.get(key)
	}
	v := m.get(key + "_file")
	text, err := s.Read()
	if problem, ok := errors.AsType[*Error](err); ok {
		v.r.fail(v.line, problem.Fix, problem.Message)
	}
	v.content = strings.TrimSpace(text)
	return v
}

func (v value) origin() Error { return Error{File: v.r.file, Line: v.line, Message: v.path} }
