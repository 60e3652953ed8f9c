package demo

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/sink"
	"github.com/auditrelay/auditrelay/internal/sinkflow"
)

// Sink is the name of the bookmark service's sink, and of its database.
const Sink = "bookmarks"

// Each gives an ad's id and, as one text, what the bookmark service keeps of it.
// They share nothing with the pipeline, so they check it from end to end.
const (
	marketplaceAds = `SELECT ad_id, row(title, array(
		SELECT currency || ' ' || amount FROM ad_price p WHERE p.ad_id = ad.ad_id ORDER BY 1))::text
		FROM ad WHERE status = 'active'`
	bookmarkedAds = `SELECT ad_id, row(title, array(
		SELECT (p->>'currency') || ' ' || (p->>'amount') FROM jsonb_array_elements(prices) p ORDER BY 1))::text
		FROM ad_copy`
)

// Bookmarks is how the bookmark service's table compares with the marketplace.
type Bookmarks struct {
	Rows      int     `json:"rows"`
	Differing []int64 `json:"differing"` // the ids of the ads that are missing, stale or extra
}

func (d *Demo) compareBookmarks(ctx context.Context) (Bookmarks, error) {
	want, err := readAds(ctx, d.DatabaseURL, marketplaceAds)
	if err != nil {
		return Bookmarks{}, fmt.Errorf("reading the marketplace's ads: %w", err)
	}
	got, err := readAds(ctx, d.BookmarksURL, bookmarkedAds)
	if err != nil {
		return Bookmarks{}, fmt.Errorf("reading the bookmark service's table: %w", err)
	}
	b := Bookmarks{Rows: len(got), Differing: []int64{}}
	for id, ad := range want {
		if got[id] != ad {
			b.Differing = append(b.Differing, id)
		}
		delete(got, id)
	}
	for id := range got {
		b.Differing = append(b.Differing, id)
	}
	slices.Sort(b.Differing)
	return b, nil
}

func readAds(ctx context.Context, url, query string) (map[int64]string, error) {
	conn, err := pgx.Connect(ctx, url)
	if err != nil {
		return nil, err
	}
	defer conn.Close(ctx)
	ads := map[int64]string{}
	var id int64
	var ad string
	rows, _ := conn.Query(ctx, query) // ForEachRow reports its error
	_, err = pgx.ForEachRow(rows, []any{&id, &ad}, func() error {
		ads[id] = ad
		return nil
	})
	return ads, err
}

// awaitSink returns when the sink has come to the end of the topic.
func (d *Demo) awaitSink(ctx context.Context) error {
	f, err := sinkflow.Find(d.Service.Env, Sink)
	if err != nil {
		return err
	}
	return f.With(func(s *sink.Sink, cluster *kafka.Cluster) error { return s.Await(ctx, cluster) })
}
