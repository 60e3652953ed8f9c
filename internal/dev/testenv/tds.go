package testenv

import (
	"bytes"
	"crypto/tls"
	"encoding/binary"
	"io"
	"net"
	"sync"
	"testing"
)

// TDS is a mock of SQL Server on loopback. It speaks enough of the protocol for the
// prelogin, the TLS handshake and a login, and answers every batch with no rows.
type TDS struct {
	// Certificate is nil for a server that does not offer TLS.
	Certificate *tls.Certificate
	// SilentFrom is the first of the client's messages that gets no answer, counted
	// from 1, or 0 for none. The server does not read it either.
	// The messages are the prelogin, the login and then the batches.
	SilentFrom int
}

// The types of TDS packets, and the prelogin's values for encryption.
const (
	tdsReply    = 4
	tdsPrelogin = 18

	tdsEncryptLogin = 0
	tdsEncryptNone  = 2
)

// Start returns the mock's address. It serves until the test ends.
func (m TDS) Start(t testing.TB) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	var sessions sync.WaitGroup
	t.Cleanup(func() {
		_ = listener.Close()
		sessions.Wait()
	})
	sessions.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			sessions.Go(func() { m.serve(conn) })
			sessions.Go(func() {
				<-t.Context().Done()
				_ = conn.Close()
			})
		}
	})
	return listener.Addr().String()
}

// serve leaves the connection open when it returns, which makes the server silent.
func (m TDS) serve(conn net.Conn) {
	done := []byte{0xfd, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0}
	loginAck := []byte{0xad, 10, 0, 1, 0x74, 0, 0, 4, 0, 16, 0, 0, 0}
	var stream io.ReadWriter = conn
	var encryption byte
	for n := 1; n != m.SilentFrom; n++ {
		message, err := readTDS(stream)
		if err != nil {
			return
		}
		switch n {
		case 1:
			encryption = m.negotiate(message)
			writeTDS(conn, tdsReply, []byte{1, 0, 6, 0, 1, 0xff, encryption})
			if encryption != tdsEncryptNone {
				stream = m.handshake(conn)
			}
		case 2:
			if encryption == tdsEncryptLogin {
				stream = conn
			}
			writeTDS(stream, tdsReply, append(loginAck, done...))
		default:
			writeTDS(stream, tdsReply, done)
		}
	}
}

// negotiate grants the encryption that a prelogin asks for, if the server can.
func (m TDS) negotiate(prelogin []byte) byte {
	const encryptionOption, optionSize = 1, 5
	if m.Certificate == nil {
		return tdsEncryptNone
	}
	options := prelogin
	for options[0] != encryptionOption {
		options = options[optionSize:]
	}
	return prelogin[binary.BigEndian.Uint16(options[1:])]
}

func (m TDS) handshake(conn net.Conn) *tls.Conn {
	wrapped := &tdsHandshake{Conn: conn}
	secure := tls.Server(wrapped, &tls.Config{Certificates: []tls.Certificate{*m.Certificate}, MaxVersion: tls.VersionTLS12})
	_ = secure.Handshake() // a failure comes back from the next read
	wrapped.done = true
	return secure
}

// tdsHandshake carries TLS inside prelogin packets, until the handshake is done.
type tdsHandshake struct {
	net.Conn
	unread bytes.Buffer
	done   bool
}

func (h *tdsHandshake) Read(into []byte) (int, error) {
	if h.done {
		return h.Conn.Read(into)
	}
	if h.unread.Len() == 0 {
		message, err := readTDS(h.Conn)
		if err != nil {
			return 0, err
		}
		h.unread.Write(message)
	}
	return h.unread.Read(into)
}

func (h *tdsHandshake) Write(data []byte) (int, error) {
	if h.done {
		return h.Conn.Write(data)
	}
	writeTDS(h.Conn, tdsPrelogin, data)
	return len(data), nil
}

func readTDS(from io.Reader) (message []byte, err error) {
	for last := false; !last; {
		var header [8]byte
		if _, err := io.ReadFull(from, header[:]); err != nil {
			return nil, err
		}
		body := make([]byte, int(binary.BigEndian.Uint16(header[2:]))-len(header))
		if _, err := io.ReadFull(from, body); err != nil {
			return nil, err
		}
		message = append(message, body...)
		last = header[1]&1 != 0
	}
	return message, nil
}

func writeTDS(to io.Writer, kind byte, body []byte) {
	header := []byte{kind, 1, 0, 0, 0, 0, 1, 0}
	binary.BigEndian.PutUint16(header[2:], uint16(len(header)+len(body)))
	_, _ = to.Write(append(header, body...)) // a failure comes back from the next read
}
