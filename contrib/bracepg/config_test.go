package bracepg_test

import (
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"

	"github.com/brace-go/brace/contrib/bracepg"
)

func TestTableNameCannotCarrySQL(t *testing.T) {
	for _, table := range []string{"a; DROP TABLE b", `"a"`, "a'b", "a-b", "1a", "a.b.c", ".a", "a.", "a\nb", strings.Repeat("x", 49)} {
		assert.ErrorContains(t, bracepg.StoreConfig{Table: table}.Validate(), "bracepg: StoreConfig.Table is ", table)
	}
}

func TestConstructorsPanicWithEveryBadField(t *testing.T) {
	assert.PanicsWithError(t, "bracepg: the pool is nil; want a *pgxpool.Pool", func() { bracepg.NewStore(nil, bracepg.StoreConfig{}) })
	assert.PanicsWithError(t,
		`bracepg: TxStoreConfig.Table is "a b"; want a name of up to 48 letters, digits and underscores, `+
			"with no quotes or leading digit, alone or after a schema and a dot\n"+
			`bracepg: TxStoreConfig.Isolation is "snapshot"; want "" (the default), "read committed", "repeatable read" or "serializable"`+"\n"+
			"bracepg: TxStoreConfig.IdleTimeout is 60ns; want 0 (the default), or from 1ms to 24h",
		func() {
			bracepg.NewTxStore(&pgxpool.Pool{}, bracepg.TxStoreConfig{Table: "a b", Isolation: "snapshot", IdleTimeout: 60})
		})
}
