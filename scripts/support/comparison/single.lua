-- The load of the row `single`, for wrk, which then prints its figures as JSON.
-- luacheck: globals wrk done
wrk.method = "POST"
wrk.headers["Content-Type"] = "application/vnd.kafka.json.v2+json"
wrk.body = '{"records":[{"value":{"message":"' .. string.rep("x", 186) .. '"}}]}'

function done(summary, latency)
    local errors = summary.errors
    local failed = errors.connect + errors.read + errors.write + errors.status + errors.timeout
    print(string.format(
        '{"requests":%d,"failed":%d,"seconds":%f,"p50_ms":%f,"p99_ms":%f}',
        summary.requests, failed, summary.duration / 1e6,
        latency:percentile(50) / 1e3, latency:percentile(99) / 1e3))
end
