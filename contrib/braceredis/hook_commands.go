package braceredis

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

func setOf(names string) map[string]bool {
	set := make(map[string]bool)
	for name := range strings.FieldsSeq(names) {
		set[name] = true
	}
	return set
}

// reads are the commands that Redis flags readonly, and a few that touch no key.
// Any other, a module's included, is taken for a write.
var reads = setOf(`
	get getrange mget strlen substr lcs bitcount bitfield_ro bitpos getbit pfcount
	dbsize dump exists expiretime keys pexpiretime pttl randomkey scan sort_ro touch ttl type
	hexists hexpiretime hget hgetall hkeys hlen hmget hpexpiretime hpttl hrandfield hscan hstrlen httl hvals
	lindex llen lpos lrange
	scard sdiff sinter sintercard sismember smembers smismember srandmember sscan sunion
	zcard zcount zdiff zinter zintercard zlexcount zmscore zrandmember zrange zrangebylex zrangebyscore
	zrank zrevrange zrevrangebylex zrevrangebyscore zrevrank zscan zscore zunion
	geodist geohash geopos georadius_ro georadiusbymember_ro geosearch
	xinfo xlen xpending xrange xread xrevrange
	eval_ro evalsha_ro fcall_ro
	echo info lolwut object ping time`)

func writes(cmd redis.Cmder) bool { return !reads[cmd.Name()] }

// isBracket reports whether cmd opens or closes a transaction.
func isBracket(cmd redis.Cmder) bool {
	name := cmd.Name()
	return name == "multi" || name == "exec"
}

// neverRepeats reports whether cmd is unsafe to repeat whatever the caller says. A transaction
// would no longer be guarded by its WATCH, and some commands write their reply as it comes.
func neverRepeats(cmd redis.Cmder) bool { return isBracket(cmd) || cmd.NoRetry() }

func endsSessionState(cmd redis.Cmder) bool {
	name := cmd.Name()
	return name == "unwatch" || name == "discard" || name == "reset"
}

// sentOnce is a command that go-redis will not send again.
type sentOnce struct{ redis.Cmder }

func (sentOnce) NoRetry() bool { return true }

// A cluster can be set to send some commands to several nodes, though never in a pipeline. It then
// merges the replies by the command's type, and would leave a sentOnce with none.
var (
	splitsKeys = setOf(`del unlink mset msetex json.mset`)
	fansOut    = setOf(`acl client config flushall flushdb ft.cursor function latency memory script slowlog wait waitaof`)
)

// mergedOnce is a sentOnce for a command in splitsKeys. A cluster gives the
// merged reply to SetVal if it does not know the command's type.
type mergedOnce struct{ sentOnce }

func (*mergedOnce) GetCmdType() redis.CmdType { return math.MaxUint8 }

func (m *mergedOnce) SetVal(reply any) {
	switch cmd := m.Cmder.(type) {
	case *redis.IntCmd:
		n, _ := strconv.ParseFloat(argument(reply), 64) // A sum may come as a float.
		cmd.SetVal(int64(n))
	case *redis.StatusCmd:
		cmd.SetVal(argument(reply))
	case *redis.Cmd:
		cmd.SetVal(reply)
	}
}

// withoutResending returns cmds in a form in which go-redis sends no write twice, whatever
// its options. once says that it has so marked some.
func withoutResending(cmds []redis.Cmder, pipeline bool) (_ []redis.Cmder, once bool) {
	guarded := cmds
	for i, cmd := range cmds {
		neededAsItIs := isBracket(cmd) || cmd.Name() == "himport" || (!pipeline && fansOut[cmd.Name()])
		if !writes(cmd) || neededAsItIs {
			continue
		}
		if !once {
			guarded, once = slices.Clone(cmds), true
		}
		if splitsKeys[cmd.Name()] {
			guarded[i] = &mergedOnce{sentOnce{cmd}}
		} else {
			guarded[i] = sentOnce{cmd}
		}
	}
	return guarded, once
}

const forever time.Duration = math.MaxInt64

// blockingTime returns for how long Redis may rightly keep its replies to cmds back.
func blockingTime(cmds []redis.Cmder) (total time.Duration, blocks bool) {
	if isBracket(cmds[0]) { // Nothing blocks in a transaction.
		return 0, false
	}
	for _, cmd := range cmds {
		i, unit := timeoutArgument(cmd)
		if i <= 0 || i >= len(cmd.Args()) {
			continue
		}
		n, err := strconv.ParseFloat(argument(cmd.Args()[i]), 64)
		switch {
		case err != nil || n < 0: // Redis will refuse it at once.
		case n > 0 && n*float64(unit) < float64(forever/2-total):
			total, blocks = total+time.Duration(n*float64(unit)), true
		default:
			return forever, true
		}
	}
	return total, blocks
}

// timeoutArgument returns the index of the argument that says for how long cmd blocks, or 0.
func timeoutArgument(cmd redis.Cmder) (index int, unit time.Duration) {
	args := cmd.Args()
	switch cmd.Name() {
	case "blpop", "brpop", "brpoplpush", "bzpopmin", "bzpopmax":
		return len(args) - 1, time.Second
	case "blmove", "blmovem":
		return 5, time.Second
	case "blmpop", "bzmpop":
		return 1, time.Second
	case "wait", "waitaof":
		return len(args) - 1, time.Millisecond
	case "xread":
		return afterBlock(args, 1), time.Millisecond
	case "ts.read": // It begins with a key and a time.
		return afterBlock(args, 3), time.Millisecond
	case "xreadgroup": // It begins with GROUP, a group and a consumer.
		return afterBlock(args, 4), time.Millisecond
	default:
		return 0, 0
	}
}

// afterBlock returns the index after the option BLOCK, or 0. What follows STREAMS is no option.
func afterBlock(args []any, from int) int {
	for i := from; i < len(args) && !strings.EqualFold(argument(args[i]), "streams"); i++ {
		if strings.EqualFold(argument(args[i]), "block") {
			return i + 1
		}
	}
	return 0
}

func argument(arg any) string {
	if b, ok := arg.([]byte); ok {
		return string(b)
	}
	return fmt.Sprint(arg)
}
