-- Contenders: programs that are timed in alternating turns, so that all see the same load on the machine.
--
-- A contender reads requests, which are lines of fields separated by tabs, and answers each with a line:
--    load FIELD...    gets ready to time what the fields describe
--    time SECONDS     runs that for about so long, and answers with the seconds for each run
-- Between requests it is stopped, since thread pools spin for a while after their work.

local grain = require "grain"
local process = require "lib.process"
local timing = require "lib.timing"

---@class bench.Contender
---@field command string
---@field pid string
---@field requests file*
---@field answers file*
local Contender = {}
Contender.__index = Contender

local contender = { root = (arg[0]:match("^(.*)/") or ".") .. "/.." }

--- Tells glibc to keep the memory that a program frees.
contender.KEEP_MEMORY = "MALLOC_TRIM_THRESHOLD_=4000000000 MALLOC_MMAP_THRESHOLD_=4000000000"

--- Runs a shell command in the project's root, and returns the first line that it prints.
---@param command string
---@return string
function contender.output_of(command)
   local pipe = assert(io.popen(("cd '%s' && %s"):format(contender.root, command)))
   local line = pipe:read()
   pipe:close()
   return assert(line, "this failed: " .. command)
end

--- Starts a program in the project's root, with as many threads as grain has. It dies with this process.
---@param command string which may begin with variables to set, as for env
---@return bench.Contender
function contender.start(command)
   local fifo = contender.output_of('name=$(mktemp -u) && mkfifo "$name" && echo "$name"')
   local script = "cd '%s' && echo $$ && OMP_NUM_THREADS=%d exec setpriv --pdeathsig KILL env %s <'%s'"
   local answers = assert(io.popen(script:format(contender.root, grain.threads(), command, fifo)))
   local self = { command = command, answers = answers, pid = answers:read(), requests = io.open(fifo, "w") }
   os.remove(fifo)
   return setmetatable(self, Contender)
end

local is_peak_built = false

--- A limit of the machine, as a contender: a run is a billion operations of multiply-adds, or bytes read.
---@param kind? "float32"|"bfloat16"|"int8"|"memory" float32 by default
---@return bench.Contender
function contender.peak(kind)
   if not is_peak_built then
      local narrow = grain.instruction_set() == "avx2" and "-mno-avx512f" or ""
      local build =
         "mkdir -p .tools && cc -O2 -march=native %s -fopenmp bench/peak.c -o .tools/peak && echo built"
      is_peak_built = contender.output_of(build:format(narrow)) ~= nil
   end
   return contender.start("OMP_PROC_BIND=true .tools/peak " .. (kind or "float32"))
end

--- A function of this process, as a contender.
---@param fn function
---@return bench.Contender
function contender.here(fn)
   local sample = timing.sampler(fn)
   return {
      time = function(_, budget)
         return sample(budget)
      end,
   }
end

---@param name string
function Contender:signal(name)
   os.execute(("kill -%s %s"):format(name, self.pid))
end

--- Sends a request, without waiting for the answer.
---@param ... string|number
function Contender:send(...)
   self:signal("CONT")
   self.requests:write(table.concat({ ... }, "\t"), "\n")
   self.requests:flush()
end

---@return string
function Contender:receive()
   local answer = assert(self.answers:read(), "this failed: " .. self.command)
   self:signal("STOP")
   return answer
end

---@param ... string|number
---@return string
function Contender:load(...)
   self:send("load", ...)
   return self:receive()
end

--- It first waits, since this process cannot be stopped, and its workers spin for 2 ms after a turn.
---@param budget number
---@return number seconds for each run
function Contender:time(budget)
   os.execute("sleep 0.003")
   self:send("time", budget)
   return assert(tonumber(self:receive()))
end

--- The most memory that the process has held.
---@return number
function Contender:megabytes()
   return process.status("VmHWM", self.pid) / 1024
end

function Contender:close()
   self:signal("KILL")
   self.requests:close()
   self.answers:close()
end

--- Gives each contender a turn of `budget` seconds to warm up, then `rounds` more. Returns the median
--- seconds for a run of each.
---@param contenders bench.Contender[]
---@param rounds integer
---@param budget number
---@param summarise? fun(seconds: number[]): number in place of the median
---@return number ...
function contender.race(contenders, rounds, budget, summarise)
   local samples, results = {}, {}
   for i, each in ipairs(contenders) do
      each:time(budget)
      samples[i] = {}
   end
   for round = 1, rounds do
      for i, each in ipairs(contenders) do
         samples[i][round] = each:time(budget)
      end
   end
   for i, times in ipairs(samples) do
      results[i] = (summarise or timing.median)(times)
   end
   return unpack(results)
end

return contender
