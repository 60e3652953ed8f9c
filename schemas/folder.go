package schemas

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/auditrelay/auditrelay/internal/avro"
	"github.com/auditrelay/auditrelay/internal/entity"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/registry"
)

// CheckFolder makes the checks of Prepare against the .avsc files in a folder, in
// place of a registry. A field that would keep the type that it has there is a problem.
func CheckFolder(e *entity.Entity, dir string) health.Findings {
	const check = "schemas"
	var found health.Findings
	c, err := newCodec(e, nil)
	if !found.Add(check, err) {
		return found
	}
	if len(c.subjects) == 0 {
		found.Skip(check, "", "the entity uses no Avro, so it has no schemas to compare")
		return found
	}

	write := "write them with `auditrelay schemas print --dir " + dir + "` on the tables as they are deployed"
	saved := map[string][]registry.Version{}
	var missing []string
	for _, s := range c.subjects {
		path := filepath.Join(dir, s.Name)
		text, err := os.ReadFile(path)
		if errors.Is(err, fs.ErrNotExist) {
			missing = append(missing, s.Name)
			continue
		}
		var n *avro.Schema
		if err == nil {
			n, err = avro.Parse(string(text))
		}
		if err != nil {
			found.Fail(check, "restore the files, or "+write, "%s cannot be read as an Avro schema: %v", path, err)
			return found
		}
		saved[s.Name] = []registry.Version{{Origin: path, Schema: n}}
	}
	if len(saved) == 0 {
		found.Fail(check, write, "%s has none of the entity's files: %s", dir, strings.Join(missing, ", "))
		return found
	}
	if len(missing) > 0 {
		found.Warn(check, write, "%s lacks some of the entity's files, which are not compared: %s", dir, strings.Join(missing, ", "))
	}

	if c.generatesValue() {
		if c, err = newCodec(e, saved[c.value.Name]); !found.Add(check, err) {
			return found
		}
	}
	for _, s := range c.subjects {
		versions := saved[s.Name]
		if s.key && len(versions) > 0 && s.equivalentTo(versions[0]) {
			continue
		}
		// A changed key shows in every file, so only the first is reported.
		if !found.Add(check, s.checkAgainst(versions, filepath.Join(dir, s.Name))) {
			return found
		}
	}
	found = append(found, c.kept.AsProblems()...)
	found.Pass(check, "compatible with the files in %s", dir)
	return found
}
