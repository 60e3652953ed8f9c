package sqlserver

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/auditrelay/auditrelay/internal/entity"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/source"
	"github.com/auditrelay/auditrelay/internal/sqltext"
	"github.com/auditrelay/auditrelay/internal/tsql"
	"github.com/auditrelay/auditrelay/internal/xslices"
)

// serverID changes when the server restarts or another takes over.
const serverID = "(SELECT CONCAT(@@SERVERNAME, '/', CONVERT(nvarchar(30), sqlserver_start_time, 121)) FROM sys.dm_os_sys_info)"

// auditLog reads an entity's audit table. It is the entity's source.AuditLog and its source.History.
type auditLog struct {
	conn    conn
	entity  *entity.Entity
	zone    *time.Location // in which date is read
	table   string
	id      string // like the next two, of the alias a
	date    string // as a datetime2
	columns string // id, date and key
	latest  string // the last moment that a row's date can stand for
	clock   string // the time now, as date has it
	lastID  string // the highest audit id that has been handed out
}

func newAuditLog(c conn, e *entity.Entity, zone *time.Location) *auditLog {
	a := e.Audit
	l := &auditLog{conn: c, entity: e, zone: zone, table: tsql.Qualified(a.Table), clock: "SYSDATETIME()"}
	l.id, l.date = "a."+tsql.Ident(a.ID), "a."+tsql.Ident(a.Date)
	if a.Existing == nil {
		return l // its conn refuses every statement
	}
	if a.Column(a.Date).SQLType == "datetimeoffset" {
		l.date, l.zone, l.clock = "SWITCHOFFSET("+l.date+", '+00:00')", time.UTC, "SYSUTCDATETIME()"
	}
	l.date = "CONVERT(datetime2(7), " + l.date + ")"
	l.latest = l.date
	if a.Column(a.Date).SQLType == "date" {
		l.latest = "DATEADD(day, 1, " + l.date + ")"
	}
	l.lastID = currentValue(a.Column(a.ID).Sequence)
	if a.Column(a.ID).Identity {
		l.lastID = "IDENT_CURRENT(" + tsql.Literal(l.table) + ")"
	}
	l.columns = fmt.Sprintf("CONVERT(bigint, %s) AS id, %s AS dated, %s", l.id, l.date, selectKeys("a", auditKey(e)))
	return l
}

func auditKey(e *entity.Entity) []*entity.Column { return xslices.Map(e.Audit.Key, e.Audit.Column) }

// committed is the hint with which a read of our own tables passes over the rows
// of open transactions. A snapshot does that by itself.
func (c conn) committed() string {
	if c.isolation == locking {
		return " WITH (ROWLOCK, READPAST)"
	}
	return ""
}

func (l *auditLog) decode(v values) source.AuditRow {
	r := source.AuditRow{ID: v.int(0), Date: time.UnixMicro(0)}
	if wall, ok := v[1].(time.Time); ok {
		r.Date = time.Date(wall.Year(), wall.Month(), wall.Day(), wall.Hour(), wall.Minute(), wall.Second(), wall.Nanosecond(), l.zone)
	}
	if slices.Contains(v[2:], nil) {
		return r
	}
	// By the entity's types, since an adopted table may keep integer keys as text.
	r.Key = parseKey(l.entity.KeyColumns, xslices.Map(v[2:], as[string]))
	return r
}

const listedRanges = "OPENJSON(@ranges) WITH (lo bigint, hi bigint) r"

func rangeList(ranges []source.Range) string {
	object := func(_ int, r source.Range) string { return `{"lo":` + itoa(r.First) + `,"hi":` + itoa(r.Last) + "}" }
	return "[" + sqltext.Join(ranges, ",", object) + "]"
}

// inRanges selects the first rows in the ranges of @ranges.
func (l *auditLog) inRanges() string {
	return fmt.Sprintf(`SELECT TOP (@limit) 'hole', h.* FROM %s
CROSS APPLY (SELECT TOP (@limit) %s FROM %s a%s WHERE %s BETWEEN r.lo AND r.hi ORDER BY %[5]s) h
ORDER BY h.id;`, listedRanges, l.columns, l.table, l.conn.committed(), l.id)
}

// Poll implements source.AuditLog.
func (l *auditLog) Poll(ctx context.Context, mark int64, holes []source.Range, limit int) (source.Page, error) {
	queued := "0"
	if !l.entity.Config.ExternalTriggers {
		queued = "CASE WHEN EXISTS (SELECT 1 FROM " + queue{l.conn, l.entity}.entries() + ") THEN 1 ELSE 0 END"
	}
	// The queue comes first, so that an entry that is being resolved shows in one place or the other.
	batch := fmt.Sprintf("SELECT 'server', %s, %s, %s;\nSELECT TOP (@limit) 'row', %s FROM %s a%s WHERE %s >= @mark ORDER BY %[7]s;",
		serverID, writable, queued, l.columns, l.table, l.conn.committed(), l.id)
	a := args{arg("mark", mark), arg("limit", limit)}
	if len(holes) > 0 {
		batch = batch + "\n" + l.inRanges()
		a = append(a, arg("ranges", rangeList(holes)))
	}
	var page source.Page
	var primary bool
	err := l.conn.read(ctx, batch, a, func(v values) {
		switch v.text(0) {
		case "server":
			page.Server, primary, page.Queued = v.text(1), v.is(2), v.is(3)
		case "row":
			page.Rows = append(page.Rows, l.decode(v[1:]))
		case "hole":
			page.Filled = append(page.Filled, l.decode(v[1:]))
		}
	})
	switch {
	case err == nil && !primary:
		err = l.conn.errStandby()
	case err == nil && l.conn.isolation == locking:
		err = l.findLocked(ctx, &page, mark, unfilled(holes, page.Filled, limit))
	}
	if err != nil {
		return source.Page{}, changedIfMissing(err)
	}
	return page, nil
}

// findLocked looks for rows that READPAST has passed over. It passes over a
// committed row too, if someone is updating it, and then neither may its hole be
// closed nor the mark's row be taken for lost. This is the one dirty read, and
// it yields only ids, which are never published.
func (l *auditLog) findLocked(ctx context.Context, page *source.Page, mark int64, gaps []source.Range) error {
	if mark != 0 && (len(page.Rows) == 0 || page.Rows[0].ID != mark) {
		gaps = append(gaps, source.Range{First: mark, Last: mark})
	}
	if len(gaps) == 0 {
		return nil
	}
	batch := fmt.Sprintf(`SELECT h.id FROM %s
CROSS APPLY (SELECT TOP (1) CONVERT(bigint, %s) AS id FROM %s a WITH (READUNCOMMITTED) WHERE %[2]s BETWEEN r.lo AND r.hi ORDER BY %[2]s) h
ORDER BY h.id;`, listedRanges, l.id, l.table)
	err := l.conn.send(ctx, batch, args{arg("ranges", rangeList(gaps))}, func(v values) { page.Locked = append(page.Locked, v.int(0)) })
	if err == nil && slices.Contains(page.Locked, mark) {
		return health.Waitf("audit row %d, the last one published, is locked by an open transaction", mark)
	}
	return err
}

// unfilled returns the stretches of the holes in which a read found nothing, as far as it got.
func unfilled(holes []source.Range, filled []source.AuditRow, limit int) (gaps []source.Range) {
	complete := len(filled) < limit
	for _, h := range holes {
		for ; len(filled) > 0 && filled[0].ID <= h.Last; filled = filled[1:] {
			if id := filled[0].ID; id > h.First {
				gaps = append(gaps, source.Range{First: h.First, Last: id - 1})
			}
			h.First = filled[0].ID + 1
		}
		if h.First <= h.Last && (complete || len(filled) > 0) {
			gaps = append(gaps, h)
		}
	}
	return gaps
}

// holdersQuery lists the transactions that may be writing to the audit table, and
// those that are writing to a table whose trigger may be about to. A row's own
// lock would come too late, since its id is taken first.
//
// Every session has a lock on its database. If ours is not among the rows, then
// an empty list proves nothing.
const holdersQuery = `SELECT 'server', %s;
SELECT DISTINCT resource_type, request_owner_id, request_session_id FROM sys.dm_tran_locks
WHERE resource_database_id = DB_ID() AND (
  resource_type = 'DATABASE' AND request_session_id = @@SPID
  OR resource_type = 'OBJECT' AND resource_associated_entity_id = %s AND request_mode NOT IN ('IS', 'S')
  OR resource_type = 'OBJECT' AND resource_associated_entity_id IN (%s) AND request_mode NOT IN ('IS', 'S', 'Sch-S'));`

// Holders implements source.AuditLog.
func (l *auditLog) Holders(ctx context.Context) (source.Holders, error) {
	holders := source.Holders{Open: map[string]string{}}
	var seesLocks bool
	writes := append(l.entity.Watched(), l.entity.Audit.Queue)
	batch := fmt.Sprintf(holdersQuery, serverID, tsql.ObjectID(l.entity.Audit.Table), objectIDs(writes))
	err := l.conn.send(ctx, batch, nil, func(v values) {
		switch strings.TrimSpace(v.text(0)) {
		case "server":
			holders.Server = v.text(1)
		case "DATABASE":
			seesLocks = true
		default:
			orphans := map[int64]string{-2: "an orphaned distributed transaction", -3: "a deferred recovery transaction"}
			holders.Open[itoa(v.int(1))] = cmp.Or(orphans[v.int(2)], "session "+itoa(v.int(2)))
		}
	})
	if err == nil && !seesLocks {
		err = health.Stopf("sys.dm_tran_locks does not show even auditrelay's own session, so it cannot tell which transactions are open").
			WithFix("%s; and use a database other than master and tempdb", stateFix)
	}
	return holders, err
}

// Sequence implements source.AuditLog.
func (l *auditLog) Sequence(ctx context.Context) (int64, error) {
	var id *int64
	err := l.conn.send(ctx, "SELECT CONVERT(bigint, "+l.lastID+");", nil, func(v values) { id = v.id(0) })
	if err != nil || id == nil {
		return 0, cmp.Or(err, source.ErrChanged)
	}
	return *id, nil
}

func currentValue(sequence entity.TableName) string {
	return "(SELECT current_value FROM sys.sequences WHERE object_id = " + tsql.ObjectID(sequence) + ")"
}

// Span implements source.History.
func (l *auditLog) Span(ctx context.Context, since time.Time) (source.Range, error) {
	span, err := idSpan(ctx, l.conn, l.table, l.id)
	if err != nil || since.IsZero() {
		return span, err
	}
	sql := fmt.Sprintf(`SELECT MIN(CASE WHEN dated >= CONVERT(datetime2(7), @since, 121) THEN id END), MAX(id) FROM (
  SELECT TOP (100000) CONVERT(bigint, %s) AS id, %s AS dated FROM %s a%s WHERE %[1]s >= @next ORDER BY %[1]s) page;`,
		l.id, l.latest, l.table, l.conn.committed())
	wall := since.In(l.zone).Format("2006-01-02 15:04:05.0000000")
	return source.RecentSpan(span, func(from int64) (recent, last *int64, err error) {
		err = l.conn.read(ctx, sql, args{arg("since", wall), arg("next", from)}, func(v values) { recent, last = v.id(0), v.id(1) })
		return recent, last, changedIfMissing(err)
	})
}

// idSpan returns a table's lowest and highest id. The id is given as a column of the alias a.
func idSpan(ctx context.Context, c conn, table, id string) (span source.Range, err error) {
	first := fmt.Sprintf("SELECT TOP (1) CONVERT(bigint, %s) FROM %s a%s ORDER BY %[1]s", id, table, c.committed())
	both := fmt.Sprintf("SELECT (%s), (%[1]s DESC);", first)
	err = c.read(ctx, both, nil, func(v values) { span = source.Range{First: v.int(0), Last: v.int(1)} })
	return span, changedIfMissing(err)
}

// Read implements source.History.
func (l *auditLog) Read(ctx context.Context, ranges []source.Range, limit int) (rows []source.AuditRow, err error) {
	err = l.conn.read(ctx, l.inRanges(), args{arg("ranges", rangeList(ranges)), arg("limit", limit)}, func(v values) {
		rows = append(rows, l.decode(v[1:]))
	})
	return rows, changedIfMissing(err)
}

// skipLocked lets a write to our own tables pass over others' rows, under either
// setting of READ_COMMITTED_SNAPSHOT.
const skipLocked = "WITH (READCOMMITTEDLOCK, READPAST)"

// Prune implements source.History.
func (l *auditLog) Prune(ctx context.Context, below int64, keep time.Duration, limit int) (deleted int, err error) {
	sql := fmt.Sprintf(`DECLARE @young bigint, @last bigint;
SELECT @young = MIN(CASE WHEN dated > DATEADD(second, -CONVERT(int, @keep), %[5]s) THEN id END), @last = MAX(id) FROM (
  SELECT TOP (@limit) %[1]s AS id, %[2]s AS dated FROM %[3]s a %[4]s WHERE %[1]s < @below ORDER BY %[1]s) head;
DELETE a FROM %[3]s a %[4]s WHERE %[1]s <= COALESCE(@young - 1, @last);
SELECT @@ROWCOUNT;`, l.id, l.latest, l.table, skipLocked, l.clock)
	a := args{arg("below", below), arg("keep", min(int64(math.Ceil(keep.Seconds())), math.MaxInt32)), arg("limit", limit)}
	err = l.conn.send(ctx, sql, a, func(v values) { deleted = int(v.int(0)) })
	return deleted, changedIfMissing(err)
}

// sizeQuery needs no right beyond seeing the table. A page has 8 KiB. Large objects, which are
// the units of type 2, belong to a partition, and the other units to its heap or B-tree.
const sizeQuery = `SELECT
  (SELECT CONVERT(bigint, SUM(u.total_pages)) * 8192 FROM sys.partitions p
    JOIN sys.allocation_units u ON u.container_id = CASE u.type WHEN 2 THEN p.partition_id ELSE p.hobt_id END
    WHERE p.object_id = %[1]s),
  (` + rowCountQuery + `);`

// Size implements source.History.
func (l *auditLog) Size(ctx context.Context) (source.TableSize, error) {
	return l.conn.tableSize(ctx, l.entity.Audit.Table)
}

func (c conn) tableSize(ctx context.Context, table entity.TableName) (size source.TableSize, err error) {
	sql := fmt.Sprintf(sizeQuery, tsql.ObjectID(table))
	err = c.read(ctx, sql, nil, func(v values) { size = source.TableSize{Bytes: v.int(0), Rows: v.int(1)} })
	return size, err
}

// AuditTableSize implements source.Database.
func (d *Database) AuditTableSize(ctx context.Context, name string, known entity.Memory) (source.TableSize, error) {
	return source.AuditTableSize(ctx, d.cfg, name, known, d.catalog, d.conn.tableSize)
}
