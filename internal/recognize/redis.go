package recognize

import (
	"reflect"
	"slices"
	"strings"
)

// proxyFailures are what twemproxy and Envoy reply when the server is out of reach.
var proxyFailures = []string{
	"ERR Connection refused", "ERR Connection timed out", "ERR Connection reset by peer",
	"ERR Broken pipe", "ERR Host is down", "ERR No route to host", "ERR Network is unreachable",
	"no upstream host", "upstream failure", "upstream protocol error",
}

func redisError(err error, _ reflect.Value) Meaning { return Meaning{Kind: redisReply(err.Error())} }

// redisReply classifies an error reply by its first word, which the Redis
// protocol makes the error's code. Modules and scripts invent codes of their
// own, so the ones listed are those that are not answers.
func redisReply(reply string) Kind {
	switch code, _, _ := strings.Cut(reply, " "); code {
	case "LOADING", "READONLY", "CLUSTERDOWN", "MASTERDOWN", "NOREPLICAS", "TRYAGAIN",
		"MOVED", "ASK", "BUSY", "OOM", "MISCONF", "IOERR":
		return Transient
	case "NOAUTH", "WRONGPASS", "DENIED": // no command at all can succeed
		return Unknown
	case "EXECABORT": // said of a wrong command and of a read-only server alike
		return Unknown
	}
	switch {
	case reply == "redis: transaction failed": // go-redis's TxFailedErr: a watched key changed
		return Conflict
	case strings.HasPrefix(reply, "ERR max number of clients"), slices.Contains(proxyFailures, reply),
		strings.Contains(reply, "-READONLY "), // before Redis 7, a script's error quotes its cause
		strings.Contains(reply, "-OOM "):
		return Transient
	default:
		return Answer
	}
}
