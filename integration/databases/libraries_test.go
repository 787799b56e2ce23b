package databases_test

import (
	"database/sql"
	"errors"
	"testing"

	"github.com/jmoiron/sqlx"
	"github.com/stretchr/testify/require"
	gormmysql "gorm.io/driver/mysql"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/brace-go/brace"
)

type product struct {
	ID   int
	Name string `gorm:"size:20;unique"`
}

func sqlxWorkload(tr *transcript, db *sql.DB) {
	x := sqlx.NewDb(db, tr.driver)
	var one product
	var all []product
	for _, p := range []product{{3, "cap"}, {3, "cap"}} {
		result, err := x.NamedExec("INSERT INTO items (id, name) VALUES (:id, :name)", p)
		tr.result("insert", result, err)
	}
	byID, err := x.Preparex(x.Rebind("SELECT id, name FROM items WHERE id = ?"))
	require.NoError(tr.t, err)
	defer byID.Close()
	for id := range 2 {
		err := byID.Get(&one, id)
		tr.note("get", err, one)
	}
	tx := x.MustBegin()
	tx.MustExec("DELETE FROM items WHERE id = 1")
	err = tx.Select(&all, "SELECT id, name FROM items ORDER BY id")
	tr.note("select", err, all, tx.Commit())
}

func gormWorkload(tr *transcript, db *sql.DB) {
	for _, prepare := range []bool{false, true} {
		dialect := postgres.New(postgres.Config{Conn: db})
		if tr.driver == "mysql" {
			dialect = gormmysql.New(gormmysql.Config{Conn: db})
		}
		orm, err := gorm.Open(dialect, &gorm.Config{Logger: logger.Discard, PrepareStmt: prepare, TranslateError: prepare})
		require.NoError(tr.t, err)
		tr.note("migrate", orm.AutoMigrate(&product{}))
		batch := []product{{Name: "pen"}, {Name: "ink"}}
		err = orm.Create(&batch).Error
		tr.note("create", err, batch)
		for range 15 {
			tr.note("a duplicate", orm.Create(&product{Name: "pen"}).Error)
			tr.note("not found", orm.First(new(product), -1).Error)
		}
		tr.note("nested", orm.Transaction(func(tx *gorm.DB) error {
			_ = tx.Transaction(func(tx *gorm.DB) error {
				return errors.Join(tx.Create(&product{Name: "undone"}).Error, errors.ErrUnsupported)
			})
			return tx.Model(&batch[0]).Update("name", "nib").Error
		}))
		var all []product
		err = orm.Order("id").Find(&all).Error
		tr.note("find", err, all)
		tr.note("delete", orm.Delete(&all).Error)
	}
}

func TestGORMsErrorsAreAnswers(t *testing.T) {
	for _, err := range []error{gorm.ErrRecordNotFound, gorm.ErrDuplicatedKey, gorm.ErrForeignKeyViolated, gorm.ErrCheckConstraintViolated} {
		assertNeverRetriedNorAFailure(t, brace.Success, func() error { return err })
	}
}
