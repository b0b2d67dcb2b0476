-- Counts the launches and the memory traffic of a step in bfloat16. It needs no GPU and times
-- nothing: the emulation lists each launch instead of running it.
-- Usage: bench/gpu_counts [--ops] [gpt2] [resnet50] [decode] [lora]

package.path = arg[0]:gsub("[^/]*$", "?.lua;", 1) .. package.path
local grain = require "grain"
local handles = require "grain.ffi.handles"
local make_step = require "gpu_workloads"
local report = require "lib.report"

local by_op = arg[1] == "--ops" and table.remove(arg, 1)
local list = assert(io.open(os.getenv("GRAIN_EMULATED_COUNTS") or "", "a+"))

local TARGETS = {
   { "gpt2", "GPT-2 small, 8 × 1,024", "under 500 and 35" },
   { "resnet50", "ResNet-50, 256 × 224 × 224", "under 700 and 103" },
   { "decode", "Llama 135M, one token", "" },
   { "lora", "Llama 135M, LoRA on 4 × 512", "" },
}

---@class bench.Count
---@field name string
---@field launches integer
---@field gigabytes number

--- What one call asks of the device: in all, and for each op.
---@param run function
---@return bench.Count, bench.Count[]
local function count(run)
   grain.cuda.synchronize()
   list:seek("end")
   run()
   grain.cuda.synchronize()
   local total, ops, named = { launches = 0, gigabytes = 0 }, {}, {}
   for name, bytes in list:read("*a"):gmatch("(%S+) (%d+)\n") do
      if not named[name] then
         named[name] = { name = name, launches = 0, gigabytes = 0 }
         ops[#ops + 1] = named[name]
      end
      for _, each in ipairs({ total, named[name] }) do
         each.launches, each.gigabytes = each.launches + 1, each.gigabytes + bytes / 1e9
      end
   end
   table.sort(ops, function(a, b)
      return a.gigabytes > b.gigabytes
   end)
   return total, ops
end

--- How many full garbage collections grain makes during a call.
---@param run function
---@return integer
local function collections_in(run)
   local collections, collect = 0, handles.collect
   function handles.collect() ---@diagnostic disable-line: duplicate-set-field
      collections = collections + 1
      collect()
   end
   run()
   handles.collect = collect
   return collections
end

report.header(
   "step | launches, compiled | GB | target | launches, eager | GB | full collections in 10 eager steps"
)
for _, target in ipairs(TARGETS) do
   if report.wanted(target[1]) then
      local step = make_step(target[1], "cuda")
      local function repeated(fn, times)
         return function()
            for _ = 1, times do
               fn()
            end
         end
      end
      repeated(step, 2)()
      local collected, eager = collections_in(repeated(step, 10)), count(repeated(step, 1))
      local compiled_step = grain.compile(step)
      repeated(compiled_step, 4)()
      local compiled, ops = count(repeated(compiled_step, 1))
      report.row(
         target[2],
         compiled.launches,
         report.figure(compiled.gigabytes),
         target[3],
         eager.launches,
         report.figure(eager.gigabytes),
         collected
      )
      for _, op in ipairs(by_op and ops or {}) do
         report.row("  " .. op.name, op.launches, report.figure(op.gigabytes), "", "", "", "")
      end
   end
end
