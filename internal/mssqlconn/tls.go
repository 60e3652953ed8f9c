package mssqlconn

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"os"
	"strings"

	"github.com/microsoft/go-mssqldb/msdsn"

	"github.com/auditrelay/auditrelay/internal/auth"
	"github.com/auditrelay/auditrelay/internal/health"
)

var errOtherCertificate = errors.New("x509: it is not the certificate that serverCertificate names")

// trust applies the URL's files: one of authorities, or one of the server's own certificate.
func (c *Connector) trust(authority, pinned string) error {
	config := c.Config.TLSConfig
	switch {
	case config == nil: // encrypt=disable
	case authority != "" && pinned != "":
		return health.Usagef("%s has both certificate and serverCertificate", c.key).WithFix("keep one of them")
	case authority != "":
		certificates, err := c.readCertificates(authority)
		if err != nil {
			return err
		}
		config.RootCAs = x509.NewCertPool()
		for _, certificate := range certificates {
			config.RootCAs.AddCert(certificate)
		}
	case pinned != "":
		certificates, err := c.readCertificates(pinned)
		if err != nil {
			return err
		}
		config.InsecureSkipVerify = true // the comparison takes the place of the usual checks
		config.VerifyConnection = func(state tls.ConnectionState) error {
			if !state.PeerCertificates[0].Equal(certificates[0]) {
				return errOtherCertificate
			}
			return nil
		}
	}
	return nil
}

// readCertificates takes PEM or DER, whatever the file is called. It returns at least one certificate.
func (c *Connector) readCertificates(path string) ([]*x509.Certificate, error) {
	const fix = "name a file of certificates in PEM or DER"
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, health.Usagef("the certificate that %s names cannot be read: %w", c.key, err).WithFix(fix)
	}
	var der []byte
	for block, rest := pem.Decode(content); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			der = append(der, block.Bytes...)
		}
	}
	if der == nil {
		der = content
	}
	certificates, err := x509.ParseCertificates(der)
	if err != nil || len(certificates) == 0 {
		return nil, health.Usagef("the file %q, which %s names, holds no valid certificate", path, c.key).WithFix(fix)
	}
	return certificates, nil
}

// explainTLS says why a connection failed over TLS, and how to fix that or opt out. It has
// to go by text, since that is all that the driver keeps of these errors.
func (c *Connector) explainTLS(err error) error {
	switch text := err.Error(); {
	case strings.Contains(text, "TLS Handshake failed") && strings.Contains(text, "x509: "):
		return health.Stopf("the certificate of SQL Server at %s is not accepted: %w", c.Address(), err).
			WithFix("add certificate=FILE to %s, with the authority that signed it, and connect by a name that is in it; "+
				"or add TrustServerCertificate=true, to encrypt without verifying the server", c.key)
	case strings.HasSuffix(text, "server does not support encryption"):
		return health.Stopf("SQL Server at %s does not offer TLS", c.Address()).
			WithFix("give the server a certificate; or write encrypt=disable in %s, to send everything in clear text", c.key)
	}
	return err
}

// IsExposed reports whether the URL lets rows cross a network in clear text, or
// come from a server that nothing has verified.
func (c *Connector) IsExposed() bool {
	t := c.Config.TLSConfig
	encrypts := c.Config.Encryption == msdsn.EncryptionRequired || c.Config.Encryption == msdsn.EncryptionStrict
	verifies := t != nil && (!t.InsecureSkipVerify || t.VerifyConnection != nil)
	return (!encrypts || !verifies) && !auth.IsLocal(c.Config.Host)
}
