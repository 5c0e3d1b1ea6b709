-- For wrk: goes round the paths that follow `--` on its command line, and prints its totals as JSON.
local requests, at = {}, 0

function init(paths)
  for n, path in ipairs(paths) do requests[n] = wrk.format(nil, path) end
end

function request()
  at = at % #requests + 1
  return requests[at]
end

function done(summary)
  local errors = 0
  for _, count in pairs(summary.errors) do errors = errors + count end
  local totals = '{"requests":%d,"bytes":%d,"microseconds":%d,"errors":%d}\n'
  io.write(totals:format(summary.requests, summary.bytes, summary.duration, errors))
end
