package testenv

import (
	"net"
	"strings"
	"testing"
)

func TestRedisComesBackWithWhatItsOptionsKeep(t *testing.T) {
	type exchange struct{ command, reply string }
	set := exchange{"SET k v", "+OK"}
	login := []exchange{{"PING", "-NOAUTH Authentication required."}, {"AUTH x", "+OK"}}
	cluster := []exchange{{"CLUSTER KEYSLOT foo", ":12182"}}
	for name, c := range map[string]struct {
		options       []string
		before, after []exchange
	}{
		"default":    {nil, []exchange{set}, []exchange{{"EXISTS k", ":0"}}},
		"persistent": {[]string{"--appendonly", "yes"}, []exchange{set}, []exchange{{"EXISTS k", ":1"}}},
		"password":   {[]string{"--requirepass", "x"}, login, login},
		"cluster":    {[]string{"--cluster-enabled", "yes"}, cluster, cluster},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := Redis(t, c.options...)
			talk := func(exchanges []exchange) {
				conn, err := net.Dial("tcp", server.Addr())
				must(t, err)
				defer conn.Close()
				for _, e := range exchanges {
					reply, err := echo(conn, e.command+"\r\n", patience)
					must(t, err)
					if strings.TrimSpace(reply) != e.reply {
						t.Errorf("%s: got %q, want %q", e.command, reply, e.reply)
					}
				}
			}
			talk(c.before)
			must(t, server.Crash())
			must(t, server.Restart(t.Context()))
			talk(c.after)
		})
	}
}
