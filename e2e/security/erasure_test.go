package security

import (
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/auditrelay/auditrelay/internal/dev/testenv"
)

func TestALackingRightToMarkPartitionsShows(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	s.setPassword(s.Name, kadm.ScramSha512, password)
	s.connect(broker.address(t, saslTLS), "topics: {config: {max.compaction.lag.ms: 1000}}, "+trusting+s.login())
	_, err := s.Admin().CreateACLs(t.Context(), kadm.NewACLs().Deny("User:"+s.Name).TransactionalIDs(s.Topic("compaction")).
		ResourcePatternType(kadm.ACLPatternLiteral).Operations(kadm.OpWrite))
	must(t, err)
	s.provision(nil)
	s.publishesOnce()
	mentions(t, s.run(0, "doctor"), "warning  erasure: Write on transactional id "+s.Topic("compaction")+" is not allowed")

	service := s.Start("run", "--listen", "127.0.0.1:0")
	service.AwaitLog("answering probes")
	address := regexp.MustCompile(`address=(\S+)`).FindStringSubmatch(service.Stderr())[1]
	testenv.Eventually(t, "the metric to say so", func() error {
		request := sure(http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+address+"/metrics", nil))
		reply, err := http.DefaultClient.Do(request)
		if err != nil {
			return err
		}
		defer reply.Body.Close()
		if scraped := string(sure(io.ReadAll(reply.Body))); !strings.Contains(scraped, "\nauditrelay_erasure_failing 1\n") {
			return fmt.Errorf("got %s", regexp.MustCompile(`(?m)^auditrelay_erasure.*`).FindString(scraped))
		}
		return nil
	})
}
