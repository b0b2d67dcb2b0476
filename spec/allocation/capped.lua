-- Runs one job under a rising cap on the process's memory, until it fits. Prints how often it did not.
-- Usage: luajit capped.lua JOB FOLDER

local ffi = require "ffi"
local grain = require "grain"
local chain = grain.chain

ffi.cdef "int setrlimit(int resource, const long soft_and_hard[2]);"

local RLIMIT_AS, KB = 9, 1024
local limits = ffi.new("long[2]", -1, -1)

local function mapped_bytes()
   local status = assert(io.open("/proc/self/status"))
   local kilobytes = status:read("*a"):match("VmSize:%s*(%d+)")
   status:close()
   return kilobytes * KB
end

local function capped(room, job)
   limits[0] = mapped_bytes() + room
   assert(ffi.C.setrlimit(RLIMIT_AS, limits) == 0)
   local ok, result = pcall(job)
   limits[0] = limits[1]
   ffi.C.setrlimit(RLIMIT_AS, limits)
   return ok, result
end

local path = arg[2] .. "/model.h5"
local model =
   chain.Sequential({ chain.Conv2d(1, 16, 3), grain.relu, chain.Flatten(), chain.Linear(16 * 36, 400) })

--- Its activations are over 2 MiB. Smaller ones could fit in address space that the allocator holds already.
local function gradient_sum()
   model:zero_grad()
   model(grain.ones(1024, 1, 8, 8)):square():mean():backward()
   return model[1].weight.grad:sum()
end

local compiled = grain.compile(gradient_sum)
local jobs = {
   training = gradient_sum,
   compiling = function()
      compiled()
      return compiled()
   end,
   ["saving and loading"] = function()
      model:save(path)
      model:load(path)
      return grain.load(path)["4.weight"]:sum()
   end,
   ["linear algebra"] = function()
      local a = grain.ones({ 300, 300 }, { dtype = "float64" }) + grain.eye(300)
      return grain.linalg.inv(a:matmul(a)):sum()
   end,
}

local job, failures, room = jobs[arg[1]], 0, 0
local ok, result = capped(room, job)
while not ok do
   assert(result:find("out of memory") or result:find("not enough memory"), result)
   failures, room = failures + 1, 1.15 * room + 16 * KB
   assert(room < 2 ^ 31, "it never works again: " .. result)
   ok, result = capped(room, job)
end
assert(result:item() == job():item(), "the result under the cap is wrong")
print(failures .. " failures")
