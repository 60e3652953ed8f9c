package schemas

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"strconv"

	"github.com/auditrelay/auditrelay/internal/avro"
	"github.com/auditrelay/auditrelay/internal/entity"
	"github.com/auditrelay/auditrelay/internal/jsontext"
	"github.com/auditrelay/auditrelay/internal/registry"
	"github.com/auditrelay/auditrelay/internal/row"
)

// auditFormat is one way to write audit values. The id and the date bypass the
// general encoders, which would allocate to box them.
type auditFormat struct {
	encode func(b []byte, id int64, key row.Key, unixMillis int64) ([]byte, error)
	readID func(b []byte) (int64, error)
}

func avroAudit(e *entity.Entity, s *subject) (auditFormat, error) {
	rest := s.parsed.Fields[1:]
	appendKey, err := avro.CompileRecord(e.Audit.Fields, &avro.Schema{Base: avro.Record, Fields: rest[:len(rest)-1]})
	return auditFormat{
		encode: func(b []byte, id int64, key row.Key, unixMillis int64) ([]byte, error) {
			b, err := appendKey(binary.AppendVarint(registry.AppendHeader(b, s.id), id), key)
			if err != nil {
				return nil, err
			}
			return binary.AppendVarint(b, unixMillis), nil
		},
		readID: func(b []byte) (int64, error) {
			b, err := registry.Body(b, s.id)
			if err != nil {
				return 0, err
			}
			r := avro.NewReader(b, avro.OwnLimits)
			id := r.Long()
			for i := range rest {
				if n := rest[i].Schema; n.Base == avro.Long {
					r.Long()
				} else {
					r.Scalar(n)
				}
			}
			return id, r.End()
		},
	}, err
}

func jsonAudit(e *entity.Entity) auditFormat {
	idName, dateName := auditNames(e)
	idLabel := jsontext.AppendName([]byte("{"), idName)
	appendKey := compileJSONMembers(',', keyFields(e.Audit.Fields), jsontext.AppendName([]byte(","), dateName))
	return auditFormat{
		encode: func(b []byte, id int64, key row.Key, unixMillis int64) ([]byte, error) {
			b, err := appendKey(strconv.AppendInt(append(b, idLabel...), id, 10), key)
			if err != nil {
				return nil, err
			}
			return append(jsontext.AppendTicks(b, row.Timestamp, unixMillis, avro.Millis), '}'), nil
		},
		readID: func(b []byte) (int64, error) {
			object, err := jsontext.ParseObject(b)
			if err != nil {
				return 0, err
			}
			number, _ := object[idName].(json.Number)
			if id, err := number.Int64(); err == nil {
				return id, nil
			}
			return 0, fmt.Errorf("%s is not an integer", idName)
		},
	}
}
