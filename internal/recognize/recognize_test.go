package recognize_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/brace-go/brace/internal/recognize"
)

// These have the methods of the clients' errors. The real clients are tested
// in the modules that may import them.
type (
	sqlError    string
	redisError  string
	codeError   string
	statusError struct {
		status int
		error
	}
	skewError     struct{ error }
	notFoundError struct{}
)

func (e sqlError) Error() string           { return string(e) }
func (e sqlError) SQLState() string        { return string(e) }
func (e redisError) Error() string         { return string(e) }
func (redisError) RedisError()             {}
func (e codeError) Error() string          { return string(e) }
func (e codeError) ErrorCode() string      { return string(e) }
func (e statusError) HTTPStatusCode() int  { return e.status }
func (e statusError) Unwrap() error        { return e.error }
func (skewError) RetryableError() bool     { return true }
func (e skewError) Unwrap() error          { return e.error }
func (notFoundError) Error() string        { return "not found" }
func (notFoundError) Is(target error) bool { return target == sql.ErrNoRows }

func aws(status int, code string) error { return statusError{status, codeError(code)} }

var errPlain = errors.New("plain")

var examples = map[recognize.Kind][]error{
	recognize.Answer: {
		sql.ErrNoRows, notFoundError{},
		sqlError("23505"), sqlError("22P02"), sqlError("42601"), sqlError("P0001"), sqlError("25P02"), sqlError("40002"),
		redisError("redis: nil"), redisError("WRONGTYPE Operation against a key"), redisError("ERR syntax error"),
		redisError("BUSYGROUP Consumer Group name already exists"), redisError("SOLDOUT said a script"),
		aws(404, "NoSuchKey"), aws(400, "ConditionalCheckFailedException"), aws(304, "NotModified"),
		errors.Join(sql.ErrNoRows, sqlError("23505")),
	},
	recognize.Conflict: {
		sqlError("40001"), sqlError("40P01"), sqlError("55P03"), redisError("redis: transaction failed"),
		errors.Join(sql.ErrNoRows, sqlError("40001")),
	},
	recognize.Transient: {
		sqlError("53300"), sqlError("57014"), sqlError("25006"),
		redisError("LOADING Redis is loading"), redisError("BUSY Redis is busy"), redisError("ERR max number of clients reached"),
		redisError("ERR Connection refused"), redisError("no upstream host"),
		redisError("ERR Error running script: @user_script:1: -READONLY You can't write against a read only replica."),
		aws(503, "ServiceUnavailable"), aws(408, ""), aws(400, "RequestTimeout"), skewError{aws(403, "RequestTimeTooSkewed")},
	},
	recognize.Lost: {
		sqlError("08006"), sqlError("57P01"), errors.Join(errPlain, sqlError("57P01"), sql.ErrNoRows),
	},
	recognize.Throttled: {
		aws(400, "ThrottlingException"), aws(503, "SlowDown"), aws(429, "Other"), codeError("ThrottlingException"),
	},
	recognize.Unknown: {
		errPlain, context.Canceled, sql.ErrTxDone,
		sqlError(""), sqlError("XX000"), sqlError("40003"), sqlError("08007"), sqlError("28P01"),
		redisError("NOAUTH Authentication required."), redisError("EXECABORT Transaction discarded"),
		statusError{0, errPlain}, statusError{200, errPlain}, statusError{400, io.ErrUnexpectedEOF}, aws(501, "NotImplemented"),
		codeError("NoSuchKey"),
		errors.Join(sql.ErrNoRows, errPlain), errors.Join(errPlain, sqlError("40001")),
	},
}

func TestAnErrorKeepsItsKindHoweverItIsWrapped(t *testing.T) {
	for want, errs := range examples {
		for _, err := range errs {
			assert.Equal(t, want, recognize.Error(err), "%#v", err)
			assert.Equal(t, want, recognize.Error(fmt.Errorf("load: %w", errors.Join(err))), "wrapped %#v", err)
		}
	}
	assert.Equal(t, recognize.Unknown, recognize.Error(nil))
}

func TestRecognizingDoesNotAllocate(t *testing.T) {
	for _, errs := range examples {
		for _, err := range errs {
			assert.Zero(t, testing.AllocsPerRun(10, func() { recognize.Error(err) }), "%#v", err)
		}
	}
}
