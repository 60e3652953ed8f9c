package schemas

import (
	"regexp"
	"strings"
	"testing"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/entity"
	"github.com/auditrelay/auditrelay/internal/row"
)

func TestRecordNames(t *testing.T) {
	nested := func(name string, fields ...row.Field) row.Field {
		return row.Field{Name: name, Type: row.Type{Kind: row.Record, Fields: fields}}
	}
	key := []row.Field{{Name: "auditDate", Type: row.Type{Kind: row.Long}, Required: true}}
	files, err := Files(&entity.Entity{
		Name: "shop-item", Key: key, Audit: entity.Audit{Fields: key},
		Config: config.Entity{Avro: config.Avro{Namespace: "auditrelay.shop-item"}},
		Type:   nested("", nested("key"), nested("price", nested("history")), nested("price_history"), nested("größe")).Type,
	})
	if err != nil {
		t.Fatal(err)
	}
	var names []string
	for _, found := range regexp.MustCompile(`"name(?:space)?": "([Sa].*)"`).FindAllStringSubmatch(files[1].Schema+files[3].Schema, -1) {
		names = append(names, found[1])
	}
	const want = "ShopItemAudit auditrelay.shop_x002D_item auditDate auditDate2 ShopItem auditrelay.shop_x002D_item " +
		"ShopItemKey_2c70e12b ShopItemPrice ShopItemPriceHistory ShopItemPriceHistory_3b9b0d17 ShopItemGr_x00F6__x00DF_e"
	if got := strings.Join(names, " "); got != want {
		t.Errorf("\n got %s\nwant %s", got, want)
	}
}
