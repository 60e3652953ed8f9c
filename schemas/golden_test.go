package schemas_test

import (
	"encoding/hex"
	"math/big"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/entity"
	"github.com/auditrelay/auditrelay/internal/registry"
	"github.com/auditrelay/auditrelay/internal/row"
	"github.com/auditrelay/auditrelay/schemas"
)

// These tests hold stored formats. A change to what they expect changes the
// keys of topics that exist, so there is no flag to update them.

func TestGeneratedSchemas(t *testing.T) {
	var listed []string
	for _, file := range must(schemas.Files(everything())) {
		listed = append(listed, file.Name+" "+file.Subject)
		equal(t, file.Schema, string(must(os.ReadFile(filepath.Join("testdata", file.Name)))))
	}
	equal(t, strings.Join(listed, ", "), "AdAuditKey.avsc ad.audit-key, AdAudit.avsc ad.audit-value, AdKey.avsc ad-key, Ad.avsc ad-value")
}

const everythingJSON = `{"id":9007199254740993,"active":true,"weight":0.1,"score":-2.5,"thumb":"AP8=",` +
	`"title":"Käse \"<1>\"\n\u0000","token":"a0000000-0000-0000-0000-00000000000f","day":"2022-01-08",` +
	`"opens":"01:02:03.000004","created":"2023-11-14T22:13:20.123456Z","wall":"1969-12-31T23:59:59.999999",` +
	`"price":"-128.50","tags":["a",null],"2nd größe":null,` +
	`"images":[{"url":"u","price":"1.28","sizes":[{"px":64}]},{"url":null,"price":null,"sizes":[]}],"seller":{"name":"Ann"}}`

func TestAvroBytes(t *testing.T) {
	f := newFixture(t)
	c := f.register(everything())
	key := row.Key{int64(4711)}
	equal(t, hex.EncodeToString(must(c.AuditKey(key))), "0000000001"+"ce49")
	equal(t, hex.EncodeToString(must(c.Key(key))), "0000000003"+"ce49")

	audit := auditValue(c, 64, key, time.UnixMicro(1700000000_123999))
	equal(t, hex.EncodeToString(audit), "0000000002"+"8001"+"ce49"+"f6a1abfef962")
	equal(t, f.show(config.FormatAvro, audit), `{"adAuditId":64,"adId":4711,"auditDate":"2023-11-14T22:13:20.123Z"}`)

	value := must(c.Value(everythingValue()))
	equal(t, hex.EncodeToString(value), "0000000004"+"8280808080808020"+"0201"+"02cdcccc3d"+"0200000000000004c0"+"020400ff"+
		"021a4bc3a4736520223c313e220a00"+"0248"+hex.EncodeToString([]byte("a0000000-0000-0000-0000-00000000000f"))+
		"02f0a802"+"0288e3c3de1b"+"028089818283898506"+"0201"+"0204cdce"+"02040202610000"+"00"+
		"04"+"020275"+"02040080"+"0202800100"+"000000"+"00"+"020206416e6e")
	equal(t, f.show(config.FormatAvro, value), strings.Replace(everythingJSON, "2nd größe", "_x0032_nd_x0020_gr_x00F6__x00DF_e", 1))
}

func TestJSONNeedsNoRegistry(t *testing.T) {
	e := inFormat(config.FormatJSON, everything())
	equal(t, len(must(schemas.Files(e))), 0)
	for _, r := range []*registry.Client{nil, must(registry.New(config.Registry{}))} {
		c := must(register(t.Context(), r, e))
		key := row.Key{int64(4711)}
		equal(t, string(must(c.AuditKey(key))), `{"adId":4711}`)
		equal(t, string(must(c.Key(key))), `{"id":4711}`)
		equal(t, string(auditValue(c, 64, key, time.UnixMilli(1700000000_123))), `{"adAuditId":64,"adId":4711,"auditDate":"2023-11-14T22:13:20.123Z"}`)
		equal(t, string(must(c.Value(everythingValue()))), everythingJSON)
		equal(t, string(must(schemas.ToJSON(t.Context(), r, config.FormatJSON, []byte("{\"a\":\n 1.10}")))), `{"a":1.10}`)
		equal(t, string(must(schemas.ToJSON(t.Context(), r, config.FormatAvro, nil))), "null")
	}
}

func TestKeyFormats(t *testing.T) {
	composite := func() *entity.Entity {
		return newEntity(keyColumn("shop", decimal(4, 1)), keyColumn("sku", kind(row.String)))
	}
	pair, number := row.Key{big.NewInt(-5), "é"}, row.Key{int64(-2)}
	for _, c := range []struct {
		format                config.Format
		entity                *entity.Entity
		key                   row.Key
		bytes, pinned, showed string
	}{
		{config.FormatAvro, composite(), pair, "\x00\x00\x00\x00\x03\x02\xfb\x04é", "avro:3", `{"shop":"-0.5","sku":"é"}`},
		{config.FormatJSON, composite(), pair, `{"shop":"-0.5","sku":"é"}`, `json:"shop":decimal(1),"sku":string`, `{"shop":"-0.5","sku":"é"}`},
		{config.FormatString, adWith(), number, "-2", "string", `"-2"`},
		{config.FormatString, newEntity(keyColumn("sku", kind(row.String))), row.Key{""}, "", "string", `""`},
		{config.FormatLong, adWith(), number, "\xff\xff\xff\xff\xff\xff\xff\xfe", "long", "-2"},
	} {
		f := newFixture(t)
		c.entity.Config.KeyFormat, c.entity.Config.Avro.Namespace = c.format, ""
		codec := f.register(c.entity)
		b := must(codec.Key(c.key))
		equal(t, string(b), c.bytes)
		equal(t, f.show(c.format, b), c.showed)
		equal(t, row.FormatKey(c.entity.Key, must(codec.ReadKey(b))), row.FormatKey(c.entity.Key, c.key))
		audit, public := codec.KeyFormats()
		equal(t, audit, "avro:1")
		equal(t, public, c.pinned)
	}
}
