package config

import (
	"errors"
	"fmt"
	"strings"
)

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
