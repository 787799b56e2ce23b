//go:build cgo

package databases_test

import (
	"testing"

	_ "github.com/mattn/go-sqlite3"
)

func TestTheErrorsOfMattnsSQLite(t *testing.T) {
	s := sqliteServer(t)
	s.driver = "sqlite3"
	answersAndMistakes(t, s)
	assertALockIsAConflict(t, s)
}
