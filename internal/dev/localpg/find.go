package localpg

import (
	"cmp"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
)

// ErrNotInstalled means that PostgreSQL's server programs were not found. Its text says how to get them.
var ErrNotInstalled = errors.New("cannot find PostgreSQL's server programs (initdb, postgres, pg_ctl): " +
	"install them with `sudo apt-get install postgresql` or `brew install postgresql@17`, or add their folder to PATH")

// Find returns the folder that holds PostgreSQL's server programs: the first on PATH, else the
// newest in the places where Debian, Red Hat, Homebrew and the Windows installer put them.
func Find() (string, error) {
	return find(filepath.SplitList(os.Getenv("PATH")), []string{
		"/usr/lib/postgresql/*/bin",
		"/usr/pgsql-*/bin",
		"/opt/homebrew/opt/postgresql*/bin",
		"/usr/local/opt/postgresql*/bin",
		"/home/linuxbrew/.linuxbrew/opt/postgresql*/bin",
		"C:/Program Files/PostgreSQL/*/bin",
	})
}

func find(path, patterns []string) (string, error) {
	var installed []string
	for _, pattern := range patterns {
		dirs, _ := filepath.Glob(pattern) // fails only on a malformed pattern
		installed = append(installed, dirs...)
	}
	slices.SortStableFunc(installed, func(a, b string) int { return cmp.Compare(majorVersion(b), majorVersion(a)) })

	for _, dir := range slices.Concat(path, installed) {
		// A folder on PATH may hold links to only some programs; the rest are beside the real server.
		server, err := exec.LookPath(filepath.Join(dir, "postgres"))
		if err == nil {
			server, err = filepath.EvalSymlinks(server)
		}
		if err == nil && filepath.IsAbs(server) && hasServer(filepath.Dir(server)) {
			return filepath.Dir(server), nil
		}
	}
	return "", ErrNotInstalled
}

func hasServer(dir string) bool {
	for _, name := range []string{"initdb", "postgres", "pg_ctl"} {
		if _, err := exec.LookPath(filepath.Join(dir, name)); err != nil {
			return false
		}
	}
	return true
}

// majorVersion reads 17 from .../17/bin or .../postgresql@17/bin, and 0 where there is no number.
func majorVersion(bin string) int {
	version, _ := strconv.Atoi(regexp.MustCompile(`\d+`).FindString(filepath.Base(filepath.Dir(bin))))
	return version
}
