package pipeline

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/auditrelay/auditrelay/e2e/rig"
	"github.com/auditrelay/auditrelay/internal/dev/testenv"
)

// The tables and the entity of triggers/testdata/frozen-v1.sql.
const (
	frozenTables = `
		CREATE TABLE seller (id int PRIMARY KEY, name text, logins int);
		CREATE TABLE ad (id int PRIMARY KEY, seller_id int REFERENCES seller, title text, status text, views int);
		CREATE TABLE image (id int PRIMARY KEY, ad_id int NOT NULL REFERENCES ad, place int, url text);
		CREATE TABLE caption (id int PRIMARY KEY, image_id int NOT NULL REFERENCES image, words text);
		CREATE TABLE tag (id int PRIMARY KEY, name text);
		CREATE TABLE ad_tag (ad_id int REFERENCES ad, tag_id int REFERENCES tag, PRIMARY KEY (ad_id, tag_id));`
	frozenAd = brisk + `table: ad
		initial_backfill: false
		columns: [title]
		where: status = 'active'
		ignore: [views]
		children: {images: {table: image, columns: [url], children: {captions: {table: caption}}}, tags: {table: tag, through: ad_tag, columns: [name]}}
		lookups: {seller: {table: seller, columns: [name]}}`
)

func TestUpgradeFromVersionOne(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	script, err := os.ReadFile(filepath.Join(testenv.Root(t), "triggers", "testdata", "frozen-v1.sql"))
	must(t, err)
	r.Exec(frozenTables + strings.NewReplacer("auditrelay_", r.Name+"_", "auditrelay:auditrelay", "auditrelay:"+r.Name).Replace(string(script)))
	r.Exec("INSERT INTO seller VALUES (1, 'Ann'); INSERT INTO ad VALUES (0, 1, 'old', 'active')")
	r.Configure(frozenAd)

	// Version 1 stored neither of these two records.
	r.Run(0, "run", "--once")
	for _, key := range []string{"memory", "origin"} {
		must(t, r.Kafka().ProduceSync(t.Context(), &kgo.Record{Topic: r.Topic("state"), Key: []byte("entity/ad/" + key)}).FirstErr())
	}

	service := r.Serve()
	service.AwaitLog("the triggers are those of an earlier release")
	var writer errgroup.Group
	upgraded := make(chan struct{})
	writer.Go(func() error {
		for n, after := 1, 0; after < 20; n++ {
			sql := fmt.Sprintf("INSERT INTO ad VALUES (%d, NULL, 'new', 'active'); UPDATE seller SET name = '%[1]d'; SELECT pg_sleep(0.01)", n)
			if _, err := r.DB.Exec(t.Context(), sql); err != nil {
				return err
			}
			select {
			case <-upgraded:
				after++
			default:
			}
		}
		return nil
	})
	ads := r.Subscribe("ad")
	awaitRecords(t, ads, 5)
	r.Run(0, "triggers", "install")
	close(upgraded)
	must(t, writer.Wait())

	converges(r, ads, `SELECT jsonb_build_object('id', id, 'title', title, 'images', '[]'::jsonb, 'tags', '[]'::jsonb,
		'seller', (SELECT jsonb_build_object('name', name) FROM seller WHERE id = seller_id)) FROM ad`)
	holdsAuditTable(r, r.Subscribe("ad.audit"))
	equal(t, "ads with no audit row", one[int](r, "SELECT count(*) FROM ad WHERE id NOT IN (SELECT adid FROM public.adaudit)"), 0)
	if doctor := r.Run(0, "doctor").Stdout(); strings.Contains(doctor+service.Stderr(), "msg=stopped") || strings.Contains(doctor, "earlier release") {
		t.Errorf("the entity stopped, or the triggers are still old:\n%s", doctor)
	}
}
