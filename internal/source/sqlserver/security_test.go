package sqlserver

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/mssqlconn"
	st "github.com/auditrelay/auditrelay/internal/source/sourcetest"
)

func TestLoginFollowsItsFile(t *testing.T) {
	dir := t.TempDir()
	write := func(url string) { st.Must(t, os.WriteFile(filepath.Join(dir, "url"), []byte(url+"\n"), 0o600)) }
	write("sqlserver://old:one@localhost?database=shop")
	cfg, err := config.Parse(filepath.Join(dir, "test.yaml"), []byte("source: {url_file: url}"), config.SourceSection, nil, nil)
	st.Must(t, err)
	first, err := mssqlconn.New("source.url", cfg.Source.URL)
	st.Must(t, err)
	c := connector{first, cfg.Source.URLFile}

	write("sqlserver://new:two@localhost?database=shop")
	now, err := c.current()
	st.Must(t, err)
	st.Equal(t, "the login", now.Config.User+":"+now.Config.Password, "new:two")

	write("sqlserver://new:two@localhost?database=other")
	_, err = c.current()
	wantError(t, conn{}.classify(err), health.Stop, "source.url_file now names another server or database")
	write("half a fi")
	_, err = c.current()
	wantError(t, conn{}.classify(err), health.Usage, "source.url_file is not a valid")
}

func TestUnverifiedServerIsWarnedOf(t *testing.T) {
	for address, want := range map[string]bool{
		"db?database=a":                                          false,
		"db?database=a&encrypt=false":                            true,
		"db?database=a&encrypt=disable":                          true,
		"db?database=a&encrypt=true&TrustServerCertificate=true": true,
		"db?database=a&encrypt=true":                             false,
		"db?database=a&encrypt=strict":                           false,
		"localhost?database=a":                                   false,
	} {
		e, err := (&fake{address: address}).open(t, "")
		st.Must(t, err)
		advice, err := e.Checker.Advise(t.Context())
		st.Must(t, err)
		st.Equal(t, address, slices.ContainsFunc(advice, func(f health.Finding) bool { return f.Check == "encryption" }), want)
	}
}
