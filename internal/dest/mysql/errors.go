package mysql

import (
	"crypto/tls"
	"errors"
	"fmt"

	"github.com/go-sql-driver/mysql"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/dest/sqldest"
	"github.com/auditrelay/auditrelay/internal/health"
)

// These error numbers decide our next move, where the SQLSTATE does not.
const (
	autoIncrementFull  = 167 // in MariaDB
	cannotCreateTable  = 1005
	databaseDenied     = 1044
	loginDenied        = 1045
	noDatabase         = 1049
	tableExists        = 1050
	noColumn           = 1054
	columnExists       = 1060
	duplicateKey       = 1062
	rowTooLarge        = 1118
	hostDenied         = 1130
	tableDenied        = 1142
	columnDenied       = 1143
	noTable            = 1146
	packetTooLarge     = 1153
	userConnections    = 1203
	lockTimeout        = 1205
	deadlock           = 1213
	userLimit          = 1226
	dataTruncated      = 1265
	mixedCollations    = 1267
	optionPrevents     = 1290 // --read-only
	badCharacters      = 1300
	noDefault          = 1364
	wrongValue         = 1366
	tooManyPrepared    = 1461
	badLiteral         = 1525
	noPartition        = 1526
	signalled          = 1644 // by a trigger
	statementLogging   = 1665
	overflow           = 1690
	readOnlySession    = 1792
	mustChangePassword = 1820
	readOnlyServer     = 1836
	passwordExpired    = 1862

	// Only MySQL has these.
	groupNeedsKey      = 3098
	accountLocked      = 3118
	needsTLS           = 3159
	needsPrimaryKey    = 3750
	checkViolated      = 3819
	cannotConvert      = 3854
	cannotConvertParam = 3988
)

const raiseMaxPacket = "raise max_allowed_packet on the server, and restart the sink"

func errorNumber(err error) uint16 {
	if e, ok := errors.AsType[*mysql.MySQLError](err); ok {
		return e.Number
	}
	return 0
}

func (d *Database) classify(err error) error {
	e, ok := errors.AsType[*mysql.MySQLError](err)
	if !ok {
		return d.classifyClient(err)
	}
	switch e.Number {
	case noTable, noColumn, tableExists, columnExists:
		return fmt.Errorf("%w: %w", dest.ErrChanged, e)
	case loginDenied, databaseDenied, noDatabase, hostDenied, mustChangePassword, passwordExpired, accountLocked, needsTLS:
		return health.Stopf("MySQL at %s refused the connection: %w", d.address, e).
			WithFix("check the user, password, database and ssl-mode in the sink's url, and the account's host")
	case tableDenied, columnDenied:
		return health.Stopf("MySQL: %w", e).WithFix(sqldest.FixGrants)
	case cannotCreateTable, needsPrimaryKey, groupNeedsKey:
		return health.Stopf("MySQL: %w", e).WithFix(sqldest.FixCreate)
	case autoIncrementFull:
		return health.Stopf("MySQL: %w", e).WithFix("widen the auto-increment column")
	case statementLogging:
		return health.Stopf("MySQL: %w", e).WithFix(logRows)
	case packetTooLarge:
		return health.Stopf("MySQL: %w", e).WithFix(raiseMaxPacket)
	case lockTimeout, deadlock:
		return health.Waitf("the destination is locked, by a migration or by another copy: %w", e)
	case optionPrevents, readOnlySession, readOnlyServer:
		return health.Waitf("MySQL at %s is read-only: %w", d.address, e).WithFix("point the sink's url at the primary")
	case userConnections, userLimit, tooManyPrepared:
		return health.Waitf("MySQL at %s: %w", d.address, e)
	case rowTooLarge, dataTruncated, mixedCollations, badCharacters, noDefault, wrongValue, badLiteral, noPartition,
		signalled, checkViolated, cannotConvert, cannotConvertParam:
		return health.Parkf("MySQL: %w", e)
	}
	switch string(e.SQLState[:2]) {
	case "22", "23": // bad data, a constraint
		return health.Parkf("MySQL: %w", e)
	case "28", "42", "0A":
		return health.Stopf("MySQL: %w", e).WithFix("run `auditrelay doctor`")
	default:
		return health.Waitf("MySQL at %s: %w", d.address, e)
	}
}

func (d *Database) classifyClient(err error) error {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case errors.Is(err, mysql.ErrPktTooLarge):
		return health.Stopf("a statement is over MySQL's max_allowed_packet").WithFix(raiseMaxPacket)
	case untrusted:
		return health.Stopf("the certificate of MySQL at %s is not accepted: %w", d.address, err).
			WithFix("add ssl-ca=FILE to the sink's url, with ssl-mode=VERIFY_CA if the certificate lacks the host's name; " +
				"or, on a network that you trust, write ssl-mode=REQUIRED to encrypt without verifying, or ssl-mode=DISABLED")
	case errors.Is(err, mysql.ErrNoTLS):
		return health.Stopf("MySQL at %s does not offer TLS", d.address).
			WithFix("turn TLS on in the server; or, on a network that you trust, write ssl-mode=DISABLED in the sink's url")
	case errors.Is(err, mysql.ErrCleartextPassword), errors.Is(err, mysql.ErrOldPassword), errors.Is(err, mysql.ErrUnknownPlugin):
		return health.Stopf("MySQL at %s asks for a kind of login that auditrelay does not have", d.address).
			WithFix("give the account a password with caching_sha2_password, mysql_native_password or ed25519")
	default:
		return health.Waitf("cannot reach MySQL at %s: %w", d.address, err).
			WithFix("check that it is running, and that the sink's url names it")
	}
}
