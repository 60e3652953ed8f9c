package backend

import (
	"testing"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
)

func TestAnUnverifiedDestinationIsWarnedOf(t *testing.T) {
	for address, want := range map[string]bool{
		"postgres://db/shop":                           false,
		"postgres://localhost/shop?sslmode=disable":    false,
		"postgres://localhost,db/shop?sslmode=require": true,
		"host=db sslmode=disable":                      true,
		"mysql://db/shop":                              false,
		"mysql://localhost/shop":                       false,
		"mariadb://db/shop?ssl-mode=REQUIRED":          true,
		"mysql://db/shop?ssl-mode=DISABLED":            true,
	} {
		var found health.Findings
		Destination(address).CheckURL(&found, address)
		if (len(found) > 0) != want {
			t.Errorf("%s gives %v", address, found)
		}
	}
}

func TestEachSchemeLeadsToItsOwnBackend(t *testing.T) {
	for _, b := range table() {
		for _, scheme := range b.schemes {
			if found := find(scheme + "://host/name").name; found != b.name {
				t.Errorf("%s:// leads to %q, and not to %s", scheme, found, b.name)
			}
		}
	}
	if modes := Destination("gopher://host").Modes(); modes != nil {
		t.Errorf("an unknown scheme has the modes %v", modes)
	}
}

func TestThePostgreSQLWarehouseDescribesInBulk(t *testing.T) {
	const url = "postgres://localhost/shop"
	w, err := Destination(url).Warehouse(dest.Options{URL: url, Workers: 1})
	if err != nil {
		t.Fatal(err)
	}
	defer w.Close()
	if _, ok := w.(dest.Catalog); !ok {
		t.Errorf("a %T is no dest.Catalog", w)
	}
}
