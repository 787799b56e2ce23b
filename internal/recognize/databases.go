package recognize

import (
	"cmp"
	"reflect"
	"slices"
)

func postgresError(code string, fields reflect.Value) Meaning {
	m := Meaning{Kind: sqlState(code), SQL: true, Stale: code == "25006"}
	switch {
	// The message, "cached plan must not change result type", may be in any language.
	case code == "0A000" && text(fields, "Routine") == "RevalidateCachedQuery":
		m.Kind, m.Stale = Conflict, true
	// A standby says this to lib/pq, which begins each transaction with READ WRITE.
	case code == "0A000" && text(fields, "Message") == "cannot set transaction read-write mode during recovery":
		m.Kind, m.Stale = Transient, true
	// The server refused or ended the session, which is no answer to a statement.
	case m.Kind == Answer && cmp.Or(text(fields, "SeverityUnlocalized"), text(fields, "Severity")) == "FATAL":
		m.Kind = Transient
	}
	return m
}

// sqlState classifies a five-character SQLSTATE, whose first two characters are
// its class. The names are from the appendix "PostgreSQL Error Codes".
func sqlState(code string) Kind {
	if len(code) != 5 {
		return Unknown
	}
	switch code {
	case "40001", // serialization_failure
		"40P01", // deadlock_detected
		"55P03": // lock_not_available
		return Conflict
	case "40002": // transaction_integrity_constraint_violation
		return Answer
	case "25006", // read_only_sql_transaction, as a former primary says after a failover
		"25P03", // idle_in_transaction_session_timeout
		"25P04": // transaction_timeout
		return Transient
	case "57P01", "57P02": // admin_shutdown, crash_shutdown: the session ends, perhaps after a commit
		return Lost
	case "08007": // transaction_resolution_unknown
		return Unknown
	}
	switch code[:2] {
	case "08": // connection exception
		return Lost
	case "53", // insufficient resources
		"57": // operator intervention: a shutdown, or 57014 for a statement that ran out of time
		return Transient
	case "02", "20", "21", // no data, case not found, cardinality violation
		"22", "23", "27", "44", // bad data, or a violated constraint
		"0A", "42", "3F", "54", // an unsupported, malformed, forbidden or oversized statement
		"0B", "24", "25", "2B", "2D", "34", "3B", "55", // a statement that does not fit the present state
		"0F", "0L", "0P", "0Z", // a bad locator, grantor, role or diagnostics request
		"09", "2F", "38", "39", "45", "P0": // raised by a trigger or a stored routine
		return Answer
	default:
		return Unknown
	}
}

// mysqlError goes by the number first, since MySQL gives most conditions the SQLSTATE HY000.
func mysqlError(_ error, fields reflect.Value) Meaning {
	m := Meaning{SQL: true}
	switch number(fields, "Number") {
	case 1213, 1205, 3572, // a deadlock, a lock wait that timed out, a lock refused under NOWAIT
		1020, 1412, 1615: // a row, a table or a prepared statement's table changed meanwhile
		m.Kind = Conflict
	case 1290, 1792, 1836: // The server only reads, which it can begin to do at any moment.
		m.Kind, m.Stale, m.Midway = Transient, true, true
	case 1040, 1203, 1226, 1461, // too many connections, queries or prepared statements
		1021, 1037, 1038, 1041, 1114, // out of disk or memory
		1317, 1969, 3024, // The statement was killed, or ran out of time.
		1047: // A Galera node is not ready.
		m.Kind = Transient
	case 1053, 1927, 4031: // a shutdown, a killed connection, an idle one that was closed
		m.Kind = Lost
	case 1044, 1049: // The session cannot use its database, so no statement can succeed.
	case 1265, 1364, 1366, 1525, 3819, // bad data, or a violated check
		1093, 1111, 1153, 1193, 1210, 1267, 1390: // a wrong or oversized statement
		m.Kind = Answer
	default:
		m.Kind = mysqlState(field(fields, "SQLState"))
	}
	return m
}

func mysqlState(array reflect.Value) Kind {
	var state [5]byte
	if !array.IsValid() || array.Type() != reflect.TypeOf(state) {
		return Unknown
	}
	for i := range state {
		state[i] = byte(array.Index(i).Uint())
	}
	return sqlState(string(state[:]))
}

func sqlServerError(_ error, fields reflect.Value) Meaning {
	m := Meaning{SQL: true}
	switch n, severity := number(fields, "Number"), number(fields, "Class"); {
	case n == 1205, n == 1222, n == 3960: // a deadlock, a lock wait that timed out, a snapshot's conflict
		m.Kind = Conflict
	case n == 3906: // The database only reads.
		m.Kind, m.Stale = Transient, true
	case slices.Contains(sqlServerUnavailable, n):
		m.Kind = Transient
	case n == 18456: // The login failed, so no statement can succeed.
	case severity >= 11 && severity <= 16: // These are for the user to correct, as a duplicate key is.
		m.Kind = Answer
	}
	return m
}

// sqlServerUnavailable are the numbers for a database that is offline, moving or at a limit.
var sqlServerUnavailable = []int{976, 978, 983, 4060, 4221, 10928, 10929, 40197, 40501, 40613, 49918, 49919, 49920}

func sqliteError(err error, fields reflect.Value) Meaning {
	code := number(fields, "Code")
	if e, ok := err.(interface{ Code() int }); ok {
		code = e.Code()
	}
	m := Meaning{SQL: true}
	switch code & 0xff { // The higher bits only refine the primary code.
	case 5, 6: // SQLITE_BUSY, SQLITE_LOCKED
		m.Kind = Conflict
	case 1, 18, 19, 20, 25: // SQLITE_ERROR, SQLITE_TOOBIG, SQLITE_CONSTRAINT, SQLITE_MISMATCH, SQLITE_RANGE
		m.Kind = Answer
	}
	return m
}

type mongoServerError interface {
	HasErrorCode(int) bool
	HasErrorLabel(string) bool
}

func mongoKind(e mongoServerError) Kind {
	switch {
	case e.HasErrorLabel("NetworkError"):
		return Lost
	case e.HasErrorCode(112): // WriteConflict
		return Conflict
	// a duplicate key, or a document that failed validation
	case e.HasErrorCode(11000), e.HasErrorCode(11001), e.HasErrorCode(12582), e.HasErrorCode(121):
		return Answer
	default:
		return Unknown
	}
}
