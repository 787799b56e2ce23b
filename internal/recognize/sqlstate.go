package recognize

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
