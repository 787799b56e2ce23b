package bracepg_test

import (
	"testing"

	"github.com/brace-go/brace/contrib/bracepg"
	"github.com/brace-go/brace/dedup/storetest"
)

func TestStoresConform(t *testing.T) {
	t.Parallel()
	for name, setting := range map[string]string{
		"ReadCommitted":  "default_transaction_isolation=read%20committed",
		"RepeatableRead": "default_transaction_isolation=repeatable%20read",
		"Serializable":   "default_transaction_isolation=serializable",
		// The modes that prepare no statements, as some connection poolers need.
		"CacheDescribe":  "default_query_exec_mode=cache_describe",
		"ExecMode":       "default_query_exec_mode=exec",
		"SimpleProtocol": "default_query_exec_mode=simple_protocol",
	} {
		t.Run("Store/"+name, func(t *testing.T) {
			t.Parallel()
			storetest.Run(t, storetest.Config{Store: newDatabase(t, setting).store(), Strict: true})
		})
		t.Run("TxStore/"+name, func(t *testing.T) {
			t.Parallel()
			storetest.Run(t, storetest.Config{Store: newDatabase(t, setting).txStore(bracepg.TxStoreConfig{}), Strict: true})
		})
	}
}
