-- Balances at random over the gateways that `ringgate agent` lists. See nginx.conf.
--
-- The list is text, one `address:port` a line, in a shared dictionary that outlasts a reload.

local balancer = require("ngx.balancer")

local shared = ngx.shared.ringgate

local MORE_TRIES = 3
local CHECK_INTERVAL_SECONDS = 1
local CHECK_TIMEOUT_MS = 5000
local CHECKS_TO_FAIL = 2
local WAIT_FOR_MEMBERS_SECONDS = 5

local ringgate = {}

---@alias Member { name: string, host: string, port: integer }

---@param text string
---@return Member[]? members nil if a line is not an address
local function parse(text)
    local list = {}
    for name in text:gmatch("%S+") do
        local host, port = name:match("^(%d+%.%d+%.%d+%.%d+):(%d+)$")
        if not host then
            host, port = name:match("^(%[[%x:.]+%]):(%d+)$")
        end
        port = tonumber(port)
        if not port or port < 1 or port > 65535 then
            return nil
        end
        list[#list + 1] = { name = name, host = host, port = port }
    end
    return list
end

local parsed_version, parsed = nil, {}

---@return Member[]
local function members()
    local version = shared:get("version")
    if version ~= parsed_version then
        parsed_version, parsed = version, parse(shared:get("members") or "")
    end
    return parsed
end

---@param member Member
---@return boolean
local function is_healthy(member)
    return (shared:get("failures " .. member.name) or 0) < CHECKS_TO_FAIL
end

--- A healthy member not yet tried, or failing that any not yet tried: checks can be wrong.
---@param tried table<string, boolean>
---@return Member?
local function pick(tried)
    local list = members()
    -- Another worker may have emptied the list since this request was let through.
    if #list == 0 then
        list = ngx.ctx.members
    end
    for _, must_be_healthy in ipairs({ true, false }) do
        -- Drawing again, rather than taking the next, keeps a sick member's share off its neighbour.
        local start = math.random(#list + 1)
        for draw = 1, 2 * #list do
            local member = list[draw <= #list and math.random(#list) or (start + draw) % #list + 1]
            if not tried[member.name] and (not must_be_healthy or is_healthy(member)) then
                return member
            end
        end
    end
end

--- With no gateway, as after a restart, waits for the agent's next round instead of refusing.
function ringgate.await_members()
    local deadline = ngx.now() + WAIT_FOR_MEMBERS_SECONDS
    ngx.ctx.members = members()
    while #ngx.ctx.members == 0 do
        if ngx.now() >= deadline then
            ngx.header["Retry-After"] = 1
            return ngx.exit(ngx.HTTP_SERVICE_UNAVAILABLE)
        end
        ngx.sleep(0.1)
        ngx.ctx.members = members()
    end
end

function ringgate.balance()
    local tried = ngx.ctx.tried
    if not tried then
        tried = {}
        ngx.ctx.tried = tried
        balancer.set_more_tries(MORE_TRIES)
    end
    local member = pick(tried) or pick({})
    if not member then
        return ngx.exit(ngx.ERROR)
    end
    tried[member.name] = true
    assert(balancer.set_current_peer(member.host, member.port))
end

---@param member Member
local function check(member)
    local socket = ngx.socket.tcp()
    socket:settimeout(CHECK_TIMEOUT_MS)
    local status_line = socket:connect(member.host, member.port)
        and socket:send("GET /servingz HTTP/1.1\r\nHost: " .. member.name .. "\r\nConnection: close\r\n\r\n")
        and socket:receive("*l")
    socket:close()
    local key = "failures " .. member.name
    if status_line and status_line:match("^HTTP/1%.%d 200") then
        shared:delete(key)
    else
        shared:set(key, (shared:get(key) or 0) + 1, 60)
    end
end

local checking = {}

---@param premature boolean
local function check_all(premature)
    for _, member in ipairs(premature and {} or members()) do
        if not checking[member.name] then
            checking[member.name] = true
            ngx.thread.spawn(function()
                check(member)
                checking[member.name] = nil
            end)
        end
    end
end

function ringgate.start_checks()
    math.randomseed(ngx.now() * 1000 + ngx.worker.pid())
    if ngx.worker.id() == 0 then
        assert(ngx.timer.every(CHECK_INTERVAL_SECONDS, check_all))
    end
end

---@return boolean
local function is_allowed()
    local token = os.getenv("RINGGATE_ADMIN_TOKEN")
    if not token or token == "" then
        local address = ngx.var.server_addr
        return address:match("^127%.") ~= nil or address == "::1"
    end
    -- Digests are compared, so that the time taken says nothing of the token.
    return ngx.sha1_bin(ngx.var.http_authorization or "") == ngx.sha1_bin("Bearer " .. token)
end

--- GET gives the list; PUT replaces it, and gives it back.
function ringgate.serve_members()
    if not is_allowed() then
        return ngx.exit(ngx.HTTP_UNAUTHORIZED)
    end
    local method = ngx.req.get_method()
    if method == "PUT" then
        ngx.req.read_body()
        local text = ngx.req.get_body_data() or ""
        if ngx.req.get_body_file() or not parse(text) then
            return ngx.exit(ngx.HTTP_BAD_REQUEST)
        end
        assert(shared:set("members", text))
        assert(shared:incr("version", 1, 0))
    elseif method ~= "GET" then
        return ngx.exit(ngx.HTTP_NOT_ALLOWED)
    end
    ngx.header["Content-Type"] = "text/plain"
    for _, member in ipairs(members()) do
        ngx.say(member.name)
    end
end

return ringgate
