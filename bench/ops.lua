-- Times common ops, called eagerly, against PyTorch, to find slow cases. grain is timed twice. In a scope, a
-- result is freed at once, as in PyTorch. Without one it waits for the collector, so the next result lands in
-- colder memory. The table has the time in a scope, and the speed-up both ways. Usage: grain ops.lua [PART OF
-- A NAME...]

package.path = arg[0]:gsub("[^/]*$", "?.lua;", 1) .. package.path
local contender = require "lib.contender"
local grain = require "grain"
local report = require "lib.report"
local seconds = require("grain.ffi.native").seconds

local ROUNDS, TURN = 5, 0.008

--- One disturbance can spoil a turn this short, so each contender's best counts.
local function least(times)
   return math.min(unpack(times))
end

---@param text string
---@return grain.Tensor
local function make_input(text)
   local shape = {}
   for size in text:match("[%dx]+"):gmatch("%d+") do
      shape[#shape + 1] = tonumber(size)
   end
   local x = grain.randn(shape)
   for kind in text:gmatch(" (%S+)") do
      if kind:find("^<") then
         x = grain.randint(0, tonumber(kind:sub(2)), shape)
      elseif kind == "mask" then
         x = x:gt(0)
      elseif kind == "uniform" then
         x = grain.rand(shape)
      elseif kind == "last" then
         x = x:movedim(2, -1):contiguous():movedim(-1, 2)
      else
         x = x:to(kind)
      end
   end
   return x
end

--- Returns the function to time, and the shape of the op's result.
---@param expression string
---@param passes "forward"|"both"
---@param inputs string
---@return function, string
local function load_case(expression, passes, inputs)
   local op = assert(loadstring("local grain, x, y, z, w = ... return " .. expression))
   local tensors, leaves = {}, {}
   for text in inputs:gmatch("%d[^,]*") do
      local x = make_input(text)
      tensors[#tensors + 1] = x
      if passes == "both" and x.dtype:find("float") then
         x.requires_grad = true
         leaves[#leaves + 1] = x
      end
   end
   local x, y, z, w = unpack(tensors)
   local result = op(grain, x, y, z, w)
   local options = { grad_outputs = result:detach() * 0 + 1 } -- ones that lie as the result does
   local function run()
      local output = op(grain, x, y, z, w)
      if leaves[1] then
         grain.grad(output, leaves, options)
      end
   end
   return run, table.concat(result.shape, "x")
end

--- Calls `run` until the collector has run, or for long enough, so that later calls map no new memory.
---@param run function
local function fill_allocator(run)
   local live, deadline = 0, seconds() + 0.1
   while live <= grain.memory().live_bytes and seconds() < deadline do
      live = grain.memory().live_bytes
      run()
   end
end

local torch = contender.start(contender.KEEP_MEMORY .. " .tools/torch/bin/python bench/ops_torch.py")
local within, without = {}, {}
report.header("op | inputs | grain, ms | PyTorch, ms | speed-up | speed-up without a scope")
for _, case in ipairs(require "ops_cases") do
   local name, inputs, ours, theirs = unpack(case)
   local passes = name:find("backward") and "both" or "forward"
   if report.wanted(name) then
      torch:send("load", theirs or ours, passes, inputs)
      local run, shape = load_case(ours, passes, inputs)
      fill_allocator(run)
      assert(torch:receive() == shape, name .. ": PyTorch's result has another shape")
      local scoped = contender.here(function()
         grain.scope(run)
      end)
      local our_time, plain_time, their_time =
         contender.race({ scoped, contender.here(run), torch }, ROUNDS, TURN, least)
      within[#within + 1] = { name = name, ratio = their_time / our_time }
      without[#without + 1] = { name = name, ratio = their_time / plain_time }
      report.row(
         name,
         (inputs:gsub("(%d)x", "%1×")),
         report.milliseconds(our_time),
         report.milliseconds(their_time),
         report.times(their_time / our_time),
         report.times(their_time / plain_time)
      )
   end
end
torch:close()
print(("\nOver %d cases in a scope, %s."):format(#within, report.summary(within)))
print(("Without a scope, %s."):format(report.summary(without)))
