package rowmap

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"unicode/utf8"

	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/record"
	"github.com/auditrelay/auditrelay/internal/row"
	"github.com/auditrelay/auditrelay/internal/sink/cell"
)

// wholeDocument is the field that holds all of a document of MongoDB.
const wholeDocument = "_document"

// documentIDType is the field that tells the id 7 from "7", and an ObjectId from a string of its digits.
const documentIDType = "_id_type"

const (
	notForFields = "the sink makes none for documents if key or columns names their fields"
	documentsFix = "create it with a column for each field that you want, or remove those settings"
)

// holdsDocuments tells a tombstone of MongoDB, whose key looks like any other.
func (t *target) holdsDocuments() bool {
	return t.layout != nil && slices.Contains(t.layout.key, t.cfg.columnOf(t.layout.Columns, record.DocumentID))
}

// idOf returns nil unless a key or a document has MongoDB's id.
func idOf(flat record.Flat) *record.Member {
	if at := slices.IndexFunc(flat.Members, func(m record.Member) bool { return string(m.Name) == record.DocumentID }); at >= 0 {
		return &flat.Members[at]
	}
	return nil
}

// prepareDocument makes a document's table if there is none, and gives the document
// its id as the key spells it: the connector writes dates and compound ids in one
// way there and in another here, and a delete has only the key.
func (t *target) prepareDocument(ctx context.Context, key, document record.Flat) error {
	if id, inKey := idOf(document), idOf(key); id != nil && inKey != nil && (id.Kind == row.Record || id.Kind == row.Timestamp) {
		*id = *inKey
	}
	if t.layout != nil {
		return nil
	}
	keyShape, shape := t.cfg.documentShapes(key)
	if shape == nil {
		return health.Stopf("table %s does not exist, and %s", t.name, notForFields).WithFix(documentsFix)
	}
	return t.widen(ctx, record.Flat{Shape: keyShape}, record.Flat{Shape: shape})
}

// documentShapes is what a new table is made from, or nil if the config asks for other
// fields. Those get no columns, since the next document may give them other types.
func (s *settings) documentShapes(key record.Flat) (keyShape, shape *record.Shape) {
	if s.Key != nil || !s.picks(wholeDocument) {
		return nil, nil
	}
	id := record.Field{Name: record.DocumentID, Type: row.Type{Kind: row.String}}
	if m := idOf(key); m != nil && m.Kind == row.Bytes { // such as a UUID
		id.Type.Kind = row.Bytes
	}
	idType := record.Field{Name: documentIDType, Type: row.Type{Kind: row.String}}
	return &record.Shape{Fields: []record.Field{id, idType}},
		&record.Shape{Fields: []record.Field{id, {Name: wholeDocument, Type: row.Type{Kind: row.Record}}}}
}

// checkDocumentID stops at an id that could share its row with an id of another type,
// in a table whose key does not have the type.
func (t *target) checkDocumentID(key record.Flat, event *record.ChangeEvent) error {
	id := cmp.Or(idOf(key), idOf(event.After))
	if event.IDType == "" || id == nil || !t.holdsDocuments() || slices.Contains(t.layout.key, t.layout.idType) {
		return nil
	}
	const addType = "add a text column " + documentIDType + " to the table's primary key, as docs/debezium.md shows"
	column := t.layout.Columns[t.cfg.columnOf(t.layout.Columns, record.DocumentID)]
	onlyStrings, isString := listed(t.cfg.Connector.StringIDs, t.name.Table), event.IDType == record.StringID
	switch {
	case onlyStrings && !isString:
		return health.Stopf("connector.string_ids lists table %s, but the id %.80q is of type %s",
			t.layout.Name, id.AppendText(nil), event.IDType).WithFix(addType)
	case onlyStrings || !resemblesOtherID(id, isString, column.Type.Kind):
		return nil
	}
	fix := addType
	if isString {
		fix = fmt.Sprintf("if all ids of the collection are strings, give the sink connector.string_ids: [%s]; if not, %s",
			t.name.Table, addType)
	}
	return health.Stopf("in table %s, the %s id %.80q could share its row with an id of another type",
		t.layout.Name, event.IDType, id.AppendText(nil)).WithFix("%s", health.Plain(fix))
}

// resemblesOtherID reports whether an id of another type can have the same cell. Of each
// such pair it picks the one that is less at home in the column.
func resemblesOtherID(id *record.Member, isString bool, column row.Kind) bool {
	switch {
	case column == row.Record: // JSON keeps a string's quotes
		return false
	case column != row.String:
		return isString
	case !isString:
		return id.Kind == row.Bytes && utf8.Valid(id.Bytes)
	}
	const objectIDLength = 24
	if len(id.Bytes) == objectIDLength && len(bytes.Trim(id.Bytes, "0123456789abcdef")) == 0 {
		return true
	}
	_, zoned, err := cell.ParseISO(id.Bytes)
	return err == nil && zoned || json.Valid(id.Bytes) // a date, or else a number, a boolean or an object
}
