-- Holds a request while there is no gateway, as after a restart, until the agent's next round.
-- luacheck: read globals core

local WAIT_MS = 5000
local STEP_MS = 100

core.register_action("await_gateways", { "http-req" }, function(txn)
    for _ = 1, WAIT_MS / STEP_MS do
        if txn.f:nbsrv(txn.f:be_name()) > 0 then
            return
        end
        core.msleep(STEP_MS)
    end
end)
