package mysql_test

import (
	"database/sql"
	"os"
	"testing"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/dest/desttest"
	"github.com/auditrelay/auditrelay/internal/dest/mysql"
	"github.com/auditrelay/auditrelay/internal/dev/testenv"
)

// server returns an administrator's URL: the one in the environment, or else that of
// a private MariaDB whose every default is wrong for a sink.
func server(t *testing.T) string {
	if url := os.Getenv("AUDITRELAY_TEST_MYSQL_URL"); url != "" {
		return url
	}
	return testenv.MariaDB(t, "--sql-mode=EMPTY_STRING_IS_NULL,NO_BACKSLASH_ESCAPES,ANSI_QUOTES,PAD_CHAR_TO_FULL_LENGTH",
		"--default-time-zone=+09:00", "--autocommit=0", "--completion-type=CHAIN", "--transaction-isolation=SERIALIZABLE",
		"--character-set-server=latin1", "--skip-character-set-client-handshake", "--explicit-defaults-for-timestamp=0",
		"--innodb-default-row-format=compact", "--max-allowed-packet=2M").URL()
}

func backend(server string) desttest.Backend {
	return desttest.Backend{
		Database: func(t *testing.T) (string, *sql.DB) { return testenv.MySQLDatabase(t, server) },
		Open:     func(opts dest.Options) (dest.Database, error) { return mysql.New(opts) },
		Text: func(column string) string {
			if column == "c_bytes" {
				return "LOWER(HEX(c_bytes))"
			}
			return column
		},
	}
}

func TestServer(t *testing.T) {
	t.Parallel()
	b := backend(server(t))
	desttest.Run(t, b)
	for name, test := range map[string]func(*desttest.Fixture){
		"no value is changed in silence":    noValueIsChangedInSilence,
		"odd types are written exactly":     oddTypesAreWrittenExactly,
		"odd types are compared":            oddTypesAreCompared,
		"odd keys are listed":               oddKeysAreListed,
		"a collation merges no keys":        collationMergesNoKeys,
		"keys find their own rows":          keysFindTheirOwnRows,
		"a second unique key serves":        secondUniqueKeyServes,
		"wide keys can be made":             wideKeysCanBeMade,
		"values over the packet limit":      valuesOverThePacketLimit,
		"nothing commits after an error":    nothingCommitsAfterAnError,
		"engines without transactions fail": enginesWithoutTransactionsFail,
		"grants are found and named":        grantsAreFoundAndNamed,
		"an exhausted auto-increment stops": exhaustedAutoIncrementStops,
		"outages are waited out":            outagesAreWaitedOut,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(desttest.New(t, b))
		})
	}
}
