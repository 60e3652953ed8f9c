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

// The rest of the package looks for these error numbers.
const (
	duplicateKey = 1062
	tableDenied  = 1142
	overflow     = 1690
)

const raiseMaxPacket = "raise max_allowed_packet on the server, and restart the sink"

func errorNumber(err error) uint16 {
	if e, ok := errors.AsType[*mysql.MySQLError](err); ok {
		return e.Number
	}
	return 0
}

// classify goes by the number of an error where its SQLSTATE does not tell our next move.
func (d *Database) classify(err error) error {
	e, ok := errors.AsType[*mysql.MySQLError](err)
	if !ok {
		return d.classifyClient(err)
	}
	switch e.Number {
	case 1146, 1054, 1050, 1060: // a table or a column is missing, or exists
		return fmt.Errorf("%w: %w", dest.ErrChanged, e)
	case 1044, 1045, 1049, 1130, // the database or the login is denied, the database is missing, or the host is denied
		1820, 1862, 3118, 3159: // the password must be changed or has expired, the account is locked, or it needs TLS
		return health.Stopf("MySQL at %s refused the connection: %w", d.address, e).
			WithFix("check the user, password, database and ssl-mode in the sink's url, and the account's host")
	case tableDenied, 1143: // or a column is denied
		return health.Stopf("MySQL: %w", e).WithFix(sqldest.FixGrants)
	case 1005, 3750, 3098: // the table cannot be made, or the server or its replication group wants a primary key
		return health.Stopf("MySQL: %w", e).WithFix(sqldest.FixCreate)
	case 167: // in MariaDB, an auto-increment is at its end
		return health.Stopf("MySQL: %w", e).WithFix("widen the auto-increment column")
	case 1665: // the binary log holds statements
		return health.Stopf("MySQL: %w", e).WithFix(logRows)
	case 1153: // a packet is too large
		return health.Stopf("MySQL: %w", e).WithFix(raiseMaxPacket)
	case 1205, 1213: // a lock timeout, or a deadlock
		return health.Waitf("the destination is locked, by a migration or by another copy: %w", e)
	case 1290, 1792, 1836: // the option --read-only, a read-only session, or a read-only server
		return health.Waitf("MySQL at %s is read-only: %w", d.address, e).WithFix("point the sink's url at the primary")
	case 1203, 1226, 1461: // too many connections, a limit of the account's, or too many prepared statements
		return health.Waitf("MySQL at %s: %w", d.address, e)
	case 1118, 1265, 1364, 1366, 1525, // the row is too large, or a value would be cut, has no default, or does not suit its type
		1267, 1300, 3854, 3988, // text does not suit the column's collation or character set
		1526, 1644, 3819: // no partition takes the row, or a trigger or a CHECK refuses it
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
