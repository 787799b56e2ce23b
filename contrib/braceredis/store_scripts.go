package braceredis

import "github.com/redis/go-redis/v9"

// A record is a hash, pinned by a golden test:
//
//	v            1, the version of this layout
//	fingerprint  of the request
//	owner        the owner's token
//	lease_end    in Unix milliseconds, on Redis's clock
//	result       present once the record is finished
//
// go-redis resends a command whose reply was lost, so a second run of a script
// by the same owner gives the same answer as the first.
//
// A Redis at maxmemory refuses a script's HSET only if the script has written
// nothing yet. A new claim starts with HSET, and so is refused. The other writes
// start with PEXPIRE, so that work already running is still recorded.
const recordPrelude = `
local key = KEYS[1]
local owner, fingerprint, lease, ttl, take_over, operand = unpack(ARGV)

local stored = redis.call('HMGET', key, 'v', 'fingerprint', 'owner', 'lease_end')
local exists, mine = stored[1], stored[3] == owner
if exists and stored[1] ~= '1' then
	return redis.error_reply('ERR the record has version ' .. stored[1] .. '; this release reads 1')
end
local finished = redis.call('HEXISTS', key, 'result') == 1

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local lease_end, lifetime = string.format('%d', now + lease), string.format('%d', lease + ttl)
`

var (
	claimRecordScript = redis.NewScript(recordPrelude + `
local clock, deadline = string.format('%d', now), tonumber(operand)
if exists then
	if stored[2] ~= fingerprint then return {clock, 'mismatch'} end
	if finished then return {clock, 'done', redis.call('HGET', key, 'result')} end
	if not mine then
		if now < tonumber(stored[4]) then return {clock, 'running'} end
		if take_over ~= '1' then return {clock, 'abandoned'} end
	end
end
if deadline and now > deadline and not mine then return {clock, 'late'} end
if exists then redis.call('PEXPIRE', key, lifetime) end
redis.call('HSET', key, 'v', '1', 'fingerprint', fingerprint, 'owner', owner, 'lease_end', lease_end)
redis.call('PEXPIRE', key, lifetime)
return {clock, 'acquired'}
`)

	renewRecordScript = redis.NewScript(recordPrelude + `
if not mine or finished then return 0 end
redis.call('PEXPIRE', key, lifetime)
redis.call('HSET', key, 'lease_end', lease_end)
return 1
`)

	completeRecordScript = redis.NewScript(recordPrelude + `
if not mine then return 0 end
if not finished then
	redis.call('PEXPIRE', key, ttl)
	redis.call('HSET', key, 'result', operand)
end
return 1
`)

	releaseRecordScript = redis.NewScript(recordPrelude + `
if exists and (not mine or finished) then return 0 end
redis.call('DEL', key)
return 1
`)
)
