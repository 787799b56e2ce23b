package bracedebug_test

import (
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/bracedebug"
)

func BenchmarkPageOf50000OpenMembers(b *testing.B) {
	registry, err := brace.NewRegistry(brace.RegistryConfig{Groups: map[string]brace.GroupConfig{"hooks": {Member: fragile}}})
	require.NoError(b, err)
	page := bracedebug.NewHandler(registry)
	hooks, _ := registry.Group("hooks")
	for i := range 50_000 {
		_ = hooks.For("host-"+strconv.Itoa(i)).Do(b.Context(), fail)
	}
	b.ReportAllocs()
	var size int
	for b.Loop() {
		w := httptest.NewRecorder()
		page.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
		size = w.Body.Len()
	}
	b.ReportMetric(float64(size), "page-bytes")
}

func BenchmarkCall(b *testing.B) {
	for _, mounted := range []bool{false, true} {
		registry, err := brace.NewRegistry(brace.RegistryConfig{Dependencies: map[string]brace.Config{"payments": {}}})
		require.NoError(b, err)
		if mounted {
			bracedebug.NewHandler(registry)
		}
		payments, _ := registry.Dependency("payments")
		b.Run("page="+strconv.FormatBool(mounted), func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				_ = payments.Do(b.Context(), succeed)
			}
		})
	}
}
