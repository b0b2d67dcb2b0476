-- What Linux tells of a process.

local process = {}

--- A number from /proc/PID/status. Those of memory are in kilobytes.
---@param field string such as "VmRSS", "VmHWM" or "Threads"
---@param pid? string|integer this process by default
---@return number
function process.status(field, pid)
   local file = assert(io.open(("/proc/%s/status"):format(pid or "self")))
   local number = file:read("*a"):match("\n" .. field .. ":%s*(%d+)")
   file:close()
   return tonumber(number) or error("the process has no " .. field)
end

return process
