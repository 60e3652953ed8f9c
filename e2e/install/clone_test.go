//go:build linux

package install

import (
	"errors"
	"regexp"
	"strings"
	"testing"

	"github.com/auditrelay/auditrelay/e2e/rig"
	"github.com/auditrelay/auditrelay/internal/dev/testenv"
)

// clone returns a new clone with the checkout's uncommitted changes, but without
// the files that git does not track.
func clone(t *testing.T) shell {
	sh := newShell(t)
	sh.run(`git clone --quiet "$CHECKOUT" . && git -C "$CHECKOUT" diff --binary --no-color --no-ext-diff HEAD >.git/changes`)
	sh.run(`test ! -s .git/changes || git apply --index .git/changes`)
	return sh
}

func TestInstallFromAClone(t *testing.T) {
	testenv.NeedsServer(t)
	t.Parallel()
	sh := clone(t)
	home := newShell(t)
	sh = sh.with("TARGET=" + home.dir)
	sh.wantRefusal(`SUDO_USER=someone make install PREFIX="$TARGET"`, "run 'make build' first")

	version := sh.run("scripts/version")
	sh.run(`make install DESTDIR="$TARGET" PREFIX=/usr`)
	sh.wantRefusal(`SUDO_USER=someone make install PREFIX=/dev/null`, "cannot write to /dev/null/bin: use sudo")
	home.want("usr/bin/auditrelay version", "auditrelay "+version+" ")
	home.wantDemoToPass("usr/bin/auditrelay")
	home.want("source usr/share/bash-completion/completions/auditrelay && complete -p auditrelay", "-F __start_auditrelay")

	sh.run(`make uninstall PREFIX="$TARGET/usr"`)
	if left := home.run("find . -type f"); left != "" {
		t.Errorf("uninstall left:\n%s", left)
	}
	if stray := sh.run("git ls-files --others --exclude-standard"); stray != "" {
		t.Errorf("the build made files that git does not ignore:\n%s", stray)
	}
}

var (
	shellBlock    = regexp.MustCompile("(?s)```sh\n(.*?)```")
	inlineCommand = regexp.MustCompile("`(auditrelay [^`]+)`")
)

// The commands are read from the README. They are changed only where a reader
// would change them, to name their own servers, and to take a free port.
func TestTheReadmeGetsANewcomerStarted(t *testing.T) {
	testenv.NeedsServer(t)
	t.Parallel()
	sh := clone(t)
	readme := project(t, "README.md")

	firstScreen := firstBlock(t, readme)
	firstScreen = regexp.MustCompile(`(?m)^make test\b.*$`).ReplaceAllString(firstScreen, "") // it is running
	sh.with("ARGS=--duration 1s").want(firstScreen, demoPassed)

	_, section, _ := strings.Cut(readme, "\n## On your own database\n")
	section, _, _ = strings.Cut(section, "\n## ")

	// Servers of its own, as the section offers, since the topics get their default names. It has no use for OpenSearch.
	t.Cleanup(func() { sh.run("make down") })
	servers := map[string]string{}
	for line := range strings.Lines(sh.run("make up ARGS='--only kafka,registry,postgres'")) {
		name, address, _ := strings.Cut(strings.TrimSpace(line), "=")
		servers[strings.TrimPrefix(name, "AUDITRELAY_TEST_")] = address
	}
	r := rig.On(t, servers["POSTGRES_URL"])
	loadMarketplace(t, r)

	script := firstBlock(t, section)
	script = replace(t, script, `postgres://\S+`, "'"+servers["POSTGRES_URL"]+"'")
	script = replace(t, script, `(?m)^auditrelay init\b`, "$0 --brokers "+servers["KAFKA"]+" --registry "+servers["REGISTRY"])
	script = replace(t, script, `(?m)^auditrelay run\b`, "$0 --listen 127.0.0.1:0")
	awaitText(t, sh.start(script), "msg=running stage=enricher:ad")

	// "From another terminal", which needs the same variables.
	other := strings.Join(regexp.MustCompile(`(?m)\bexport .*$`).FindAllString(script, -1), "\n") + "\n"
	commands := inlineCommand.FindAllStringSubmatch(section, -1)
	if len(commands) < 2 {
		t.Fatal("the section no longer shows how to look at the topic and to verify it")
	}
	for _, match := range commands {
		if strings.HasPrefix(match[1], "auditrelay tail ") {
			awaitText(t, sh.start(other+match[1]), `"description":"Well kept."`)
			continue
		}
		// Until the first backfill has been sent, ads are missing from the topic.
		testenv.Eventually(t, match[1]+" to succeed", func() error { return sh.succeeds(other + match[1]) })
	}
}

func firstBlock(t *testing.T, markdown string) string {
	t.Helper()
	match := shellBlock.FindStringSubmatch(markdown)
	if match == nil {
		t.Fatal("the README's commands are not where this test looks for them")
	}
	return match[1]
}

func replace(t *testing.T, script, pattern, with string) string {
	t.Helper()
	re := regexp.MustCompile(pattern)
	if !re.MatchString(script) {
		t.Fatalf("nothing matches %s in:\n%s", pattern, script)
	}
	return re.ReplaceAllString(script, with)
}

func awaitText(t *testing.T, output func() string, text string) {
	t.Helper()
	testenv.Eventually(t, "the output to hold "+text, func() error {
		if !strings.Contains(output(), text) {
			return errors.New("not yet")
		}
		return nil
	})
}

func loadMarketplace(t *testing.T, r *rig.Rig) {
	r.Exec(project(t, "examples/marketplace/schema.sql"))
	r.Exec(project(t, "examples/marketplace/data.sql"))
}
