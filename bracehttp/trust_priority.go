package bracehttp

import (
	"net/http"
	"regexp"
	"strconv"
	"strings"

	"github.com/brace-go/brace"
)

// TrustPriority gives a request's context the [brace.Priority] in its
// X-Request-Priority header, as [TransportConfig.SendPriority] sends it. [Shed]
// and the handler's own calls then follow it, so it goes outside Shed. A value
// that is not a decimal integer is ignored, and one out of range is clamped.
//
// Any caller can claim any priority, so install it only where you trust them all.
func TrustPriority(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if priority, ok := parsePriority(r.Header.Get(headerPriority)); ok {
			serveCopy(next, w, r.WithContext(brace.WithPriority(r.Context(), priority)))
		} else {
			next.ServeHTTP(w, r)
		}
	})
}

func parsePriority(value string) (_ brace.Priority, ok bool) {
	value = strings.Trim(value, " \t\"")
	if !decimal.MatchString(value) {
		return 0, false
	}
	n, _ := strconv.ParseInt(value, 10, 8) // out of range gives the nearest
	return brace.Priority(n), true
}

// decimal checks the whole value, since ParseInt stops reading at an overflow.
var decimal = regexp.MustCompile(`^[+-]?[0-9]+$`)
