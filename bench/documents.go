package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"time"

	"github.com/auditrelay/auditrelay/bench/internal/ceiling"
	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/registry"
	"github.com/auditrelay/auditrelay/schemas"
)

// publish has a product put every ad on its public topic. It returns what a sink is to make of them, with a prefix before each id.
func (l *lab) publish(ctx context.Context, p *product, db *database, prefix string) ([]ceiling.Document, error) {
	if err := p.do(ctx, "run", "--only", "relay,enricher", "--once"); err != nil {
		return nil, err
	}
	schemaRegistry, err := registry.New(config.Registry{URL: l.registry.URL()})
	if err != nil {
		return nil, err
	}
	client, err := l.consume(p.public, [partitions]int64{})
	if err != nil {
		return nil, err
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, 2*patience)
	defer cancel()
	var documents []ceiling.Document
	for len(documents) < db.ads {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return nil, fmt.Errorf("reading %s, after %d of %d ads: %w", p.public, len(documents), db.ads, err)
		}
		for r := range fetches.RecordsAll() {
			text, err := schemas.ToJSON(ctx, schemaRegistry, config.FormatAvro, r.Value)
			if err != nil {
				return nil, err
			}
			documents = append(documents, ceiling.Document{ID: fmt.Sprint(prefix, firstNumber(r.Key)), JSON: slices.Clone(text)})
		}
	}
	return documents, nil
}

// sampleIDs returns the ids of some ads from all over the table.
func (db *database) sampleIDs() []string {
	ids := make([]string, 1000)
	for i := range ids {
		ids[i] = strconv.FormatInt(scatter(i, db.ads), 10)
	}
	return ids
}

// checkAds fails unless the document of each id says what the database does. A missing one is empty.
func (db *database) checkAds(ctx context.Context, ids []string, documents [][]byte) error {
	const query = `SELECT to_jsonb(ad) || jsonb_build_object(
		'images', (SELECT jsonb_agg(i) FROM adimage i WHERE i.adid = ad.adid),
		'attributes', (SELECT jsonb_agg(a) FROM adattribute a WHERE a.adid = ad.adid)) FROM ad WHERE adid = $1`
	for i, id := range ids {
		var want []byte
		if err := db.QueryRow(ctx, query, id).Scan(&want); err != nil {
			return err
		}
		if !sameAd(documents[i], want) {
			return fmt.Errorf("ad %s is stored as %q, and the database has %s", id, documents[i], want)
		}
	}
	return nil
}

// nestedAd is what every document of an ad must hold.
type nestedAd struct {
	AdID, Price        int64
	Title, Description string
	Updated            time.Time
	Images, Attributes []adChild
}

// adChild is an image or an attribute.
type adChild struct {
	ImageID, AttributeID, AdID, Position int64
	URL, Name, Value                     string
}

// sameAd allows for another order of children, another way to write a time, and fields of a tool's own.
func sameAd(a, b []byte) bool {
	var ads [2]nestedAd
	for i, text := range [][]byte{a, b} {
		ad := &ads[i]
		if json.Unmarshal(text, ad) != nil {
			return false
		}
		ad.Updated = ad.Updated.UTC()
		slices.SortFunc(ad.Images, func(a, b adChild) int { return cmp.Compare(a.ImageID, b.ImageID) })
		slices.SortFunc(ad.Attributes, func(a, b adChild) int { return cmp.Compare(a.AttributeID, b.AttributeID) })
	}
	return reflect.DeepEqual(ads[0], ads[1])
}
