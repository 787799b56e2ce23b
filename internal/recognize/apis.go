package recognize

import (
	"errors"
	"net/http"
	"reflect"
	"strconv"
	"strings"
	"time"
)

func httpStatus(status int) Kind {
	switch {
	case status == 429:
		return Throttled
	case status == 408, status == 500, status == 502, status == 503, status == 504:
		return Transient
	case status >= 300 && status < 500: // Clients report 304 Not Modified as an error.
		return Answer
	default:
		return Unknown
	}
}

// response returns the meaning of a status, with the pause that its header asks for.
func response(kind Kind, header reflect.Value) Meaning {
	if kind == Answer || !header.IsValid() || !header.CanInterface() {
		return Meaning{Kind: kind}
	}
	h, _ := reflect.TypeAssert[http.Header](header)
	seconds := h.Get("Retry-After")
	if seconds == "" {
		return Meaning{Kind: kind}
	}
	n, _ := strconv.ParseUint(seconds, 10, 31) // A larger number gives the largest.
	return Meaning{Kind: kind, Pause: time.Duration(n) * time.Second}
}

func azureError(_ error, fields reflect.Value) Meaning {
	return response(httpStatus(number(fields, "StatusCode")), field(fields, "RawResponse", "Header"))
}

// modelError reads the errors of OpenAI's and Anthropic's clients, which have one shape.
func modelError(_ error, fields reflect.Value) Meaning {
	if text(fields, "Code") == "insufficient_quota" { // It is a 429 that no pause will cure.
		return Meaning{Kind: Answer}
	}
	return response(httpStatus(number(fields, "StatusCode")), field(fields, "Response", "Header"))
}

func googleError(_ error, fields reflect.Value) Meaning {
	kind := httpStatus(number(fields, "Code"))
	if items := field(fields, "Errors"); items.Kind() == reflect.Slice && items.Len() > 0 {
		switch text(items.Index(0), "Reason") {
		case "rateLimitExceeded", "userRateLimitExceeded": // Some of Google's APIs throttle with a 403.
			kind = Throttled
		}
	}
	return response(kind, field(fields, "Header"))
}

func kubernetesError(_ error, fields reflect.Value) Meaning {
	status := field(fields, "ErrStatus")
	if text(status, "Reason") == "Conflict" { // The object changed after it was read.
		return Meaning{Kind: Conflict}
	}
	seconds := max(number(status, "Details", "RetryAfterSeconds"), 0)
	return Meaning{Kind: httpStatus(number(status, "Code")), Pause: time.Duration(seconds) * time.Second}
}

// gaxError is for the errors of Google's Cloud clients, whose HTTP status is -1 over gRPC.
func gaxError(err error, status int) (_ Meaning, ok bool) {
	switch {
	case errors.Unwrap(err) != nil: // The error that it wraps says more.
		return Meaning{}, false
	case status > 0:
		return Meaning{Kind: httpStatus(status)}, true
	default:
		return grpcError(err)
	}
}

// grpcError calls GRPCStatus through reflection, since only an importer can name its result.
// The methods' names must stay constants, or the linker keeps every method of the program.
func grpcError(err error) (_ Meaning, ok bool) {
	status := call(reflect.ValueOf(err).MethodByName("GRPCStatus"))
	if status.Kind() != reflect.Pointer || status.IsNil() {
		return Meaning{}, false
	}
	kind := grpcStatus(number(call(status.MethodByName("Code"))), text(call(status.MethodByName("Message"))))
	return Meaning{Kind: kind}, kind != Unknown
}

func grpcStatus(code int, message string) Kind {
	switch code {
	case 3, 5, 6, 7, // InvalidArgument, NotFound, AlreadyExists, PermissionDenied
		9, 11, 12, 16: // FailedPrecondition, OutOfRange, Unimplemented, Unauthenticated
		return Answer
	case 10: // Aborted
		return Conflict
	case 8: // ResourceExhausted, which is also said of a message's size
		if strings.Contains(message, "larger than max") || strings.Contains(message, "exceeds maximum size") {
			return Answer
		}
		return Throttled
	case 4, 14: // DeadlineExceeded, Unavailable: neither proves that nothing ran
		if strings.HasPrefix(message, `connection error: desc = "transport: Error while dialing`) {
			return Transient
		}
		return Lost
	default:
		return Unknown
	}
}
