package bracepg

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
)

// StoreConfig configures a [Store].
type StoreConfig struct {
	// Table holds the records, as "name" or "schema.name". As in SQL, letter case
	// does not matter. Services that share a database need different ones.
	// Default "brace_dedup".
	Table string `json:"table" yaml:"table"`
}

// Validate reports a field that is not allowed.
func (c StoreConfig) Validate() error { return validateTable("StoreConfig.Table", c.Table) }

// TxStoreConfig configures a [TxStore].
type TxStoreConfig struct {
	// Table is as in [StoreConfig]. Default "brace_dedup".
	Table string `json:"table" yaml:"table"`
	// Isolation is the level of the work's transaction, such as [pgx.Serializable].
	// Default: the connection's default_transaction_isolation.
	Isolation pgx.TxIsoLevel `json:"isolation" yaml:"isolation"`
	// IdleTimeout is how long the work may go without a statement before
	// PostgreSQL rolls it back. It frees the key of a host that froze or vanished
	// without closing its connection. Keep it above [dedup.Config.Timeout].
	// Default 2 minutes.
	IdleTimeout time.Duration `json:"idle_timeout" yaml:"idle_timeout"`
}

// Validate reports each field that is not allowed.
func (c TxStoreConfig) Validate() error {
	levels := []pgx.TxIsoLevel{"", pgx.ReadCommitted, pgx.RepeatableRead, pgx.Serializable}
	return errors.Join(
		validateTable("TxStoreConfig.Table", c.Table),
		want(slices.Contains(levels, c.isolation()), "TxStoreConfig.Isolation", strconv.Quote(string(c.Isolation)),
			`"" (the default), "read committed", "repeatable read" or "serializable"`),
		want(c.IdleTimeout == 0 || c.IdleTimeout >= time.Millisecond && c.IdleTimeout <= 24*time.Hour,
			"TxStoreConfig.IdleTimeout", c.IdleTimeout.String(), "0 (the default), or from 1ms to 24h"),
	)
}

// isolation also reads "REPEATABLE_READ" and the like.
func (c TxStoreConfig) isolation() pgx.TxIsoLevel {
	words := strings.FieldsFunc(string(c.Isolation), func(r rune) bool { return strings.ContainsRune(" _-", r) })
	return pgx.TxIsoLevel(strings.ToLower(strings.Join(words, " ")))
}

const defaultTable = "brace_dedup"

// PostgreSQL cuts names at 63 bytes, and the schema adds suffixes to the table's.
var tablePattern = regexp.MustCompile(`^([a-z_][a-z0-9_]{0,62}\.)?[a-z_][a-z0-9_]{0,47}$`)

func tableName(configured string) string {
	return cmp.Or(strings.ToLower(strings.TrimSpace(configured)), defaultTable)
}

func validateTable(field, table string) error {
	return want(tablePattern.MatchString(tableName(table)), field, strconv.Quote(table),
		"a name of up to 48 letters, digits and underscores, with no quotes or leading digit, alone or after a schema and a dot")
}

// want returns nil if ok, and otherwise says what field is and should be.
func want(ok bool, field, value, allowed string) error {
	if ok {
		return nil
	}
	return fmt.Errorf("bracepg: %s is %s; want %s", field, value, allowed)
}

func must(err error) {
	if err != nil {
		panic(err)
	}
}
