package demo

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
)

// What examples/marketplace/data.sql holds.
const (
	sampleAds     = 200
	sampleSellers = 50
	sampleTags    = 8
)

const (
	maxImages = 30
	maxTags   = 4
	// The attributes are all numbers, to keep their values simple.
	attributeNames = "mileage doors seats power torque weight length width height boot " +
		"range battery tank gears owners keys airbags towing emissions wheelbase"
)

type statement struct {
	sql  string
	args []any
}

func sql(text string, args ...any) statement { return statement{text, args} }

// statements returns the writes of an action on an ad that exists.
func statements(a Action, ad, other int64) []statement {
	switch a {
	case Sell:
		return []statement{sql(`UPDATE ad SET status = 'sold' WHERE ad_id = $1`, ad)}
	case Delete:
		return []statement{sql(`DELETE FROM ad WHERE ad_id = $1`, ad)}
	case View:
		return []statement{sql(`UPDATE ad SET view_count = view_count + 1 WHERE ad_id = $1`, ad)}
	case MoveImage:
		return []statement{sql(`UPDATE ad_image SET ad_id = $2, position = 0
			WHERE image_id = (SELECT max(image_id) FROM ad_image WHERE ad_id = $1)`, ad, other)}
	case RenameSeller:
		return []statement{sql(`UPDATE seller SET name = $2 WHERE seller_id = $1`,
			1+rand.IntN(sampleSellers), fmt.Sprintf("Dealer %d", 100+rand.IntN(900)))}
	default:
		return edit(ad, rand.IntN)
	}
}

func newAd() statement {
	return sql(`INSERT INTO ad (seller_id, title) VALUES ($1, $2) RETURNING ad_id`, 1+rand.IntN(sampleSellers), title(rand.IntN))
}

// edit saves an ad's form as many applications do: it deletes the details and
// inserts them again, a row at a time, with no transaction. intN is as rand.IntN.
func edit(ad int64, intN func(int) int) []statement {
	return append([]statement{
		sql(`UPDATE ad SET title = $2 WHERE ad_id = $1`, ad, title(intN)),
		sql(`UPDATE ad SET description = $2 WHERE ad_id = $1`, ad, fmt.Sprintf("Last serviced %d days ago.", 2+intN(700))),
		sql(`DELETE FROM ad_image WHERE ad_id = $1`, ad),
		sql(`DELETE FROM ad_attribute WHERE ad_id = $1`, ad),
		sql(`DELETE FROM ad_tag WHERE ad_id = $1`, ad),
	}, details(ad, intN)...)
}

func details(ad int64, intN func(int) int) []statement {
	list := []statement{sql(`INSERT INTO ad_price VALUES ($1, 'EUR', $2::bigint / 100.0)
		ON CONFLICT (ad_id, currency) DO UPDATE SET amount = excluded.amount`, ad, 100_000+intN(4_000_000))}
	for i := range 1 + intN(maxImages) {
		list = append(list, sql(`INSERT INTO ad_image (ad_id, position, path) VALUES ($1, $2, $3)`,
			ad, i+1, fmt.Sprintf("ads/%d/%d.jpg", ad, i+1)))
	}
	names := strings.Fields(attributeNames)
	for _, name := range names[:1+intN(len(names))] {
		list = append(list, sql(`INSERT INTO ad_attribute VALUES ($1, $2, $3)`, ad, name, strconv.Itoa(1+intN(500))))
	}
	first := intN(sampleTags)
	for i := range intN(maxTags + 1) {
		list = append(list, sql(`INSERT INTO ad_tag VALUES ($1, $2)`, ad, 1+(first+i)%sampleTags))
	}
	return list
}

func title(intN func(int) int) string {
	bodies := []string{"Estate", "Hatchback", "Van", "Coupé"}
	return fmt.Sprintf("%s, %d", bodies[intN(len(bodies))], 2005+intN(20))
}
