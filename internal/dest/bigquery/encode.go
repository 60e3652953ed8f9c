package bigquery

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"cloud.google.com/go/bigquery/storage/apiv1/storagepb"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/descriptorpb"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/dest/sqldest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/row"
)

const secondsPerDay = 24 * 60 * 60

var fieldName = regexp.MustCompile(`^[A-Za-z_]\w*$`)

// describe returns the protocol buffer message that encode writes for some columns.
func describe(columns []dest.Column) *descriptorpb.DescriptorProto {
	message := &descriptorpb.DescriptorProto{Name: new("Row")}
	for i, c := range columns {
		kind := cmp.Or(map[row.Kind]descriptorpb.FieldDescriptorProto_Type{
			row.Long: descriptorpb.FieldDescriptorProto_TYPE_INT64, row.Timestamp: descriptorpb.FieldDescriptorProto_TYPE_INT64,
			row.Float: descriptorpb.FieldDescriptorProto_TYPE_DOUBLE, row.Double: descriptorpb.FieldDescriptorProto_TYPE_DOUBLE,
			row.Bool: descriptorpb.FieldDescriptorProto_TYPE_BOOL, row.Date: descriptorpb.FieldDescriptorProto_TYPE_INT32,
			row.Bytes: descriptorpb.FieldDescriptorProto_TYPE_BYTES,
		}[c.Type.Kind], descriptorpb.FieldDescriptorProto_TYPE_STRING)
		field := &descriptorpb.FieldDescriptorProto{
			Name: new(storedName(c.Name)), Number: new(int32(i + 1)), Type: &kind,
			Label: descriptorpb.FieldDescriptorProto_LABEL_OPTIONAL.Enum(),
		}
		if !fieldName.MatchString(c.Name) {
			field.Name = new(fmt.Sprintf("_file_%d", i)) // No column has that prefix.
			field.Options = &descriptorpb.FieldOptions{}
			proto.SetExtension(field.Options, storagepb.E_ColumnName, c.Name)
		}
		message.Field = append(message.Field, field)
	}
	return message
}

// encode returns a row as a protocol buffer, or a Park error.
func encode(columns []dest.Column, cells [][]byte) (message []byte, err error) {
	size := 0
	for _, cell := range cells {
		size += len(cell) + 4
	}
	message = make([]byte, 0, size)
	for i, c := range columns {
		if cells[i] != nil {
			message, err = appendField(message, protowire.Number(i+1), c.Type.Kind, cells[i])
		} else if c.NotNull {
			err = errors.New("it is NULL")
		}
		if err != nil {
			return nil, health.Parkf("column %s cannot hold the value: %w", c.Name, err)
		}
	}
	return message, nil
}

func appendField(b []byte, number protowire.Number, kind row.Kind, cell []byte) ([]byte, error) {
	varint := func(n int64) []byte {
		return protowire.AppendVarint(protowire.AppendTag(b, number, protowire.VarintType), uint64(n))
	}
	switch kind {
	case row.Bool, row.Long:
		n, err := strconv.ParseInt(string(cell), 10, 64)
		return varint(n), errors.Unwrap(err)
	case row.Float, row.Double:
		f, err := strconv.ParseFloat(string(cell), 64)
		return protowire.AppendFixed64(protowire.AppendTag(b, number, protowire.Fixed64Type), math.Float64bits(f)), errors.Unwrap(err)
	case row.Date:
		t, err := time.Parse(time.DateOnly, string(cell))
		return varint(t.Unix() / secondsPerDay), err
	case row.Timestamp:
		t, err := time.Parse(sqldest.TimestampLayout, string(cell))
		return varint(t.UnixMicro()), err
	case row.Time:
		if strings.HasPrefix(string(cell), "24") {
			return nil, errors.New("a TIME ends before 24:00:00")
		}
	case row.Decimal: // BigQuery would round it
		whole, fraction, _ := strings.Cut(strings.TrimPrefix(string(cell), "-"), ".")
		if len(whole) > bigDigits || len(strings.TrimRight(fraction, "0")) > bigDigits {
			return nil, fmt.Errorf("a BIGNUMERIC has %d digits on each side of the point", bigDigits)
		}
	case row.Record:
		if !json.Valid(cell) {
			return nil, errors.New("it is not JSON")
		}
		if rounded := dest.RoundedNumber(cell); rounded != "" {
			return nil, fmt.Errorf("the type JSON would round %.40s, and a STRING would not", rounded)
		}
	}
	if kind != row.Bytes && !utf8.Valid(cell) {
		return nil, errors.New("it is not UTF-8")
	}
	return protowire.AppendBytes(protowire.AppendTag(b, number, protowire.BytesType), cell), nil
}

// cellsOf makes a row for one of the sink's own tables.
func cellsOf(values ...any) [][]byte {
	cells := make([][]byte, len(values))
	for i, value := range values {
		switch v := value.(type) {
		case nil:
		case []byte:
			cells[i] = v
		case stamp:
			cells[i] = []byte(v.cell())
		case bool:
			cells[i] = []byte("0")
			if v {
				cells[i] = []byte("1")
			}
		default:
			cells[i] = fmt.Append([]byte{}, v)
		}
	}
	return cells
}

// textOf returns a cell as the text that fromText takes, for when a value has to travel with a statement.
func textOf(c dest.Column, cell []byte) string {
	switch baseType(c) {
	case "BYTES":
		return base64.StdEncoding.EncodeToString(cell)
	case "TIMESTAMP":
		return string(cell) + "+00"
	default:
		return string(cell)
	}
}

// fromText converts an expression of text to a column's type.
func fromText(c dest.Column, text string) string {
	switch family := baseType(c); family {
	case "BOOL":
		return text + " = '1'"
	case "BYTES":
		return "FROM_BASE64(" + text + ")"
	case "JSON":
		return "PARSE_JSON(" + text + ", wide_number_mode => 'round')"
	case "GEOGRAPHY":
		return "ST_GEOGFROM(" + text + ")"
	default:
		return "CAST(" + text + " AS " + family + ")"
	}
}

// baseType leaves out a length or a precision, which no cast takes.
func baseType(c dest.Column) string {
	name, _, _ := strings.Cut(typeOf(c), "(")
	return name
}
