package databases_test

import (
	"context"
	"database/sql"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/driver/mysql"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/bracesql"
	"github.com/brace-go/brace/integration/internal/servers"
)

func TestRecipeForGORMOnMySQL(t *testing.T) {
	ctx, dsn := t.Context(), servers.MariaDB(t)

	shop, err := brace.New(brace.Config{Name: "shop-db", Timeout: 5 * time.Second})
	require.NoError(t, err)
	pool, err := sql.Open("mysql", dsn)
	require.NoError(t, err)
	pool.SetMaxOpenConns(20)
	pool.SetMaxIdleConns(20)

	db := bracesql.Wrap(shop, pool) // for sqlc's New or sqlx.NewDb too
	orm, err := gorm.Open(mysql.New(mysql.Config{Conn: db}))
	require.NoError(t, err)
	defer db.Close()
	orm.Logger = logger.Discard

	mustExec(t, pool, "CREATE TABLE products (id INT PRIMARY KEY, name TEXT, stock INT) SELECT 1 AS id, 'pen' AS name, 5 AS stock")
	var p product
	id := 1
	err = orm.WithContext(brace.Idempotent(ctx)).First(&p, id).Error
	require.NoError(t, err)
	assert.Equal(t, "pen", p.Name)

	err = bracesql.Transact(ctx, shop, db, nil, func(ctx context.Context, tx *sql.Tx) error {
		_, err := tx.ExecContext(ctx, "UPDATE products SET stock = stock - 1 WHERE id = ?", id)
		return err
	})
	if errors.Is(err, bracesql.ErrCommitUnknown) {
		t.Log("look in the database before doing it again")
	}
	require.NoError(t, err)
	assert.Equal(t, 4, number(t, db, "SELECT stock FROM products"))

	shop.Breaker().ForceOpen()
	assert.ErrorIs(t, orm.First(&p, id).Error, brace.ErrBreakerOpen)
}
