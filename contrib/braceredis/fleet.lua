-- One instance's exchange with its fleet. Times are milliseconds on Redis's
-- clock, and an instance is a random ID. This is version 1 of the stored format:
--
--   state   a hash that expires 12 to 24 hours after the last poll
--     version     1; an instance that finds another writes nothing
--     born        when the hash was made; a change means that Redis lost its data
--     round       grows with each decision
--     state       open or closed
--     forced      1 if an operator chose the state
--     since       when the round began, or 0 in a new hash
--     open_for    the round's cool-down
--     down_since  when the outage began, while the fleet is open
--     free_at     when the probe can first be claimed
--     prober      the instance that holds the lease
--     failed      the instances that must give the others a head start
--   votes   a sorted set of instances, each scored by when its vote lapses
--   probe   the prober and the number of its claim, which expire with the lease
--   force   an operator's order: open, closed or reset
--
-- Running it twice does no more than running it once: a report counts only in
-- its round, a vote is a member of a set, and a lease names its claim.
local state_key, votes_key, probe_key, force_key = unpack(KEYS)
local arg = cjson.decode(ARGV[1])
local version, keep = 1, 24 * 3600 * 1000

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local fleet, changed = {}, false
local fields = redis.call('HGETALL', state_key)
for i = 1, #fields, 2 do
  fleet[fields[i]] = fields[i + 1]
end
if #fields == 0 then
  -- Rounds count up from the time, so that a flush brings no old one back.
  fleet = {version = version, born = now, round = now, state = 'closed', forced = 0,
    since = 0, open_for = 0, down_since = 0, free_at = 0, prober = '', failed = ''}
  changed = true
elseif tonumber(fleet.version) ~= version then
  return redis.error_reply('ERR ' .. state_key .. ' has version ' .. tostring(fleet.version) .. '; want ' .. version)
end
for _, name in ipairs({'born', 'round', 'forced', 'since', 'open_for', 'down_since', 'free_at'}) do
  fleet[name] = tonumber(fleet[name] or '')
  if not fleet[name] then return redis.error_reply('ERR ' .. state_key .. ' has a bad ' .. name .. '; delete the key') end
end

-- decide starts the next round.
local function decide(state, forced, since, open_for)
  if state == 'closed' or fleet.state == 'closed' then
    fleet.down_since, fleet.failed = since, ''
  end
  fleet.round, fleet.state, fleet.forced = math.max(fleet.round + 1, now), state, forced
  fleet.since, fleet.open_for, fleet.free_at, fleet.prober = since, open_for, since + open_for, ''
  redis.call('DEL', votes_key, probe_key)
  changed = true
end

local function bit(b) return b and 1 or 0 end

local function read_order() return (redis.call('GET', force_key) or ''):lower():match('^%s*(.-)%s*$') end

-- restore puts back a decision that Redis has lost by going back to a snapshot or
-- a replica. The round keeps its number, so that an instance that knows of a still
-- later one can restore that in turn.
local function restore(known)
  -- An order that the old round does not reflect was given since, and stands.
  if read_order() == (fleet.forced == 1 and fleet.state or '') then
    redis.call('DEL', force_key)
    if known.forced then
      redis.call('SET', force_key, known.open and 'open' or 'closed')
      if known.forced_until > 0 then redis.call('PEXPIRE', force_key, known.forced_until - now) end
    end
  end
  decide(known.open and 'open' or 'closed', bit(known.forced), known.since, known.open_for)
  fleet.born, fleet.round, fleet.down_since = known.born, known.round, known.down_since
end

-- blame keeps the last quorum - 1 instances whose probes failed or expired.
local function blame(instance)
  local failed = {instance}
  for other in fleet.failed:gmatch('%S+') do
    if other ~= instance then failed[#failed + 1] = other end
  end
  fleet.failed = table.concat(failed, ' ', 1, math.min(#failed, arg.quorum - 1))
end

local function obey_operator()
  if arg.order then redis.call('SET', force_key, arg.order) end
  local order = read_order()
  if order == 'open' or order == 'closed' then
    if arg.order or fleet.forced == 0 or fleet.state ~= order then decide(order, 1, now, 0) end
  elseif order == 'reset' or order == '' and fleet.forced == 1 then
    redis.call('DEL', force_key)
    decide('closed', 0, now, 0)
  elseif order ~= '' then
    return false
  end
  return true
end

local function take_report(report)
  local since = now - report.age
  if fleet.state == 'closed' and report.state == 'closed' then
    redis.call('ZREM', votes_key, arg.instance)
  elseif fleet.state == 'closed' then
    redis.call('ZADD', votes_key, since + report.open_for + report.window, arg.instance)
    redis.call('ZREMRANGEBYSCORE', votes_key, '-inf', now)
    redis.call('PEXPIRE', votes_key, keep)
    if redis.call('ZCARD', votes_key) >= arg.quorum then decide('open', 0, since, report.open_for) end
  elseif report.state == 'closed' then
    decide('closed', 0, since, 0)
  elseif fleet.prober == arg.instance or since + report.open_for > now then
    -- Otherwise the probe was made alone, and so long ago that others know better.
    blame(arg.instance)
    decide('open', 0, since, report.open_for)
  end
end

-- end_lease frees a probe that has expired, or that this instance has given up.
local function end_lease()
  local lease = redis.call('GET', probe_key)
  local owner, claim = (lease or ''):match('^(%S+) (%d+)$')
  claim = tonumber(claim)
  if not lease and fleet.prober ~= '' then
    blame(fleet.prober)
    fleet.prober, fleet.free_at, changed = '', now, true
  elseif owner == arg.instance and claim ~= arg.holds and claim <= arg.claims then
    redis.call('DEL', probe_key)
    fleet.prober, changed = '', true
  end
end

-- probe_wait is how long this instance must wait before it claims the probe.
local function probe_wait()
  local turn = fleet.free_at
  if fleet.failed:find(arg.instance, 1, true) then
    turn = turn + math.max(fleet.open_for, arg.head_start) -- its fault may be its own
  end
  return math.max(turn - now, redis.call('PTTL', probe_key), 0)
end

if arg.known and fleet.born <= arg.known.born and fleet.round < arg.known.round then restore(arg.known) end
if not obey_operator() then
  return redis.error_reply('ERR ' .. force_key .. ' holds an unknown order; want open, closed or reset')
end

-- A request that sat in a frozen server's socket speaks of the past.
local timely = now <= arg.deadline
local lease = arg.instance .. ' ' .. arg.holds
if timely and fleet.forced == 0 then
  if arg.report and arg.report.round == fleet.round then take_report(arg.report) end
  end_lease()
  if arg.claim and arg.claim.round == fleet.round and fleet.state == 'open' and probe_wait() == 0
    and redis.call('SET', probe_key, lease, 'NX', 'PX', arg.claim.lease) then
    fleet.prober, changed = arg.instance, true
  end
end

if changed then
  fields = {}
  for name, value in pairs(fleet) do
    fields[#fields + 1] = name
    fields[#fields + 1] = value
  end
  redis.call('HSET', state_key, unpack(fields))
end
if changed or redis.call('PTTL', state_key) < keep / 2 then
  redis.call('PEXPIRE', state_key, keep)
end

local forced_for = fleet.forced == 1 and redis.call('PTTL', force_key) or -1
return {now, fleet.born, fleet.round, bit(fleet.state == 'open'), fleet.forced, fleet.since, fleet.open_for,
  fleet.down_since, bit(timely), bit(redis.call('GET', probe_key) == lease), probe_wait(),
  forced_for >= 0 and now + forced_for or 0}
