-- Jobs on published models, beside their peers and the machine's limits. bench/published starts it.

package.path = arg[0]:gsub("[^/]*$", "?.lua;", 1) .. package.path
local contender = require "lib.contender"
local grain = require "grain"
local jobs = require "published_jobs"
local report = require "lib.report"

local USAGE = [[
Usage: bench/published [--alone] [--rounds=N] [PART OF A JOB'S NAME...]
  --alone      times grain without its peers
  --rounds=N   turns to take the median of (3)
The jobs are: ]]

local MB, TURN, LIMIT_TURN = 2 ^ 20, 0.4, 0.1
local FIRST_TOKEN, PROMPT = "first token", "The history of the steam engine begins with"

local is_alone, rounds = false, 3
for i = #arg, 1, -1 do -- leaves the names, for report.wanted
   if arg[i] == "--alone" then
      is_alone = table.remove(arg, i) ~= nil
   elseif arg[i]:find("^%-%-rounds=[1-9]%d*$") then
      rounds = tonumber(table.remove(arg, i):match("%d+"))
   elseif arg[i]:find("^%-") then
      io.write(USAGE)
      for _, job in ipairs(jobs) do
         io.write(job.name, ", ")
      end
      print(FIRST_TOKEN)
      os.exit(arg[i] == "--help" and 0 or 2)
   end
end

local function python(program)
   local quiet = "HF_HUB_DISABLE_PROGRESS_BARS=1 HF_HUB_VERBOSITY=error TRANSFORMERS_VERBOSITY=error"
   return ("%s .tools/peers/bin/python -W ignore bench/published_%s.py"):format(quiet, program)
end

local function write_gguf()
   local command = "{ [ -d DIR ] || { mkdir -p DIR.new && %s %s DIR.new && mv DIR.new DIR; }; } && echo ready"
   contender.output_of(command:gsub("DIR", jobs.GGUF):format(python("gguf"), jobs.SMOLLM))
end

--- Starts a job's peers, and checks that they compute what grain does.
---@param job bench.Job
---@param norm? number of grain's result
---@return bench.Contender[]
local function start_peers(job, norm)
   local started = {}
   for i, peer in ipairs(is_alone and {} or job.peers) do
      if peer[2] == "llama" then
         write_gguf()
      end
      started[i] =
         contender.start((peer.returns_memory and "" or contender.KEEP_MEMORY) .. " " .. python(peer[2]))
      started[i]:send("load", job.kind, job.model, peer[3], job.rows, job.length, unpack(peer, 4))
   end
   for i, each in ipairs(started) do
      local theirs = assert(tonumber(each:receive()))
      if norm and job.tolerance and (norm ~= norm or math.abs(theirs / norm - 1) > job.tolerance) then
         error(
            ("%s: grain's result has the norm %g, but %s gives %g"):format(
               job.name,
               norm,
               job.peers[i][1],
               theirs
            )
         )
      end
   end
   return started
end

--- A limit of the machine, with short turns, since a run of it is short.
local function limit_of(job)
   local process = contender.peak(job.limit)
   return process, {
      time = function()
         return process:time(LIMIT_TURN)
      end,
   }
end

--- Races one job. grain's figures are absent if it cannot do the job.
---@param job bench.Job
---@return table
local function measure(job)
   local ours, result = contender.start("luajit bench/published_grain.lua"), { job = job }
   local answer = ours:load(job.kind, job.model, job.format, job.rows, job.length)
   local norm, weight_bytes, loading = answer:match("^(%S+) (%d+) (%S+)$")
   local peers = start_peers(job, tonumber(norm))
   local limit, short_turns = limit_of(job)
   local field = { short_turns, unpack(peers) }
   field[#field + 1] = norm and ours or nil
   local seconds = { contender.race(field, rounds, TURN) }
   result.limit = 1 / seconds[1]
   for i, peer in ipairs(peers) do
      if seconds[i + 1] < (result.peer_seconds or math.huge) then
         result.peer, result.peer_seconds = job.peers[i][1], seconds[i + 1]
      end
      result.peer_megabytes = math.min(result.peer_megabytes or math.huge, peer:megabytes())
      peer:close()
   end
   if norm then
      result.seconds, result.megabytes = seconds[#field], ours:megabytes()
      result.weight_bytes, result.loading = tonumber(weight_bytes), tonumber(loading)
   else
      io.stderr:write(job.name, " is ", answer, "\n")
   end
   ours:close()
   limit:close()
   return result
end

local function shown(format, value)
   return value and format(value) or "–"
end

local function print_speed(result)
   local job, seconds = result.job, result.seconds
   local work = seconds and (job.gflop or job.length * result.weight_bytes / 1e9)
   local limit = job.limit == "memory" and "GB/s" or "GOP/s in " .. job.limit
   report.row(
      job.name,
      seconds and report.milliseconds(seconds) or "missing",
      result.peer or "–",
      shown(report.milliseconds, result.peer_seconds),
      shown(report.times, seconds and result.peer and result.peer_seconds / seconds),
      shown(report.times, job.target),
      shown(report.percent, seconds and work / seconds / result.limit),
      report.figure(result.limit) .. " " .. limit
   )
end

local function print_memory(result)
   local job = result.job
   local ratio, target
   if job.kind == "decode" then
      local needed = (result.weight_bytes + (job.length + 1) * jobs.CACHE_BYTES) / MB
      ratio, target = ("%s of the weights and cache"):format(report.times(result.megabytes / needed)), 1.3
   else
      ratio, target =
         result.peer and report.times(result.megabytes / result.peer_megabytes) .. " of the peer's", 0.5
   end
   report.row(
      job.name,
      report.figure(result.loading),
      report.figure(result.megabytes),
      shown(report.figure, result.peer_megabytes),
      ratio or "–",
      "under " .. report.times(target)
   )
end

local function print_first_token()
   local function process(command, model)
      local line = ("OMP_NUM_THREADS=%d %s %s '%s'"):format(grain.threads(), command, model, PROMPT)
      return contender.here(function()
         contender.output_of(line)
      end)
   end
   local field = { process("luajit bench/published_grain.lua", jobs.SMOLLM) }
   if not is_alone then
      write_gguf()
      field[2] = process(contender.KEEP_MEMORY .. " " .. python("llama"), jobs.GGUF .. "/f16.gguf")
   end
   local ours, theirs = contender.race(field, rounds, 0.01)
   io.write(
      ("\nFrom process start to a first token in bfloat16 takes %s ms, for a target of 300"):format(
         report.milliseconds(ours)
      )
   )
   print(theirs and ("; llama-cpp-python takes %s ms in f16."):format(report.milliseconds(theirs)) or ".")
end

local function peer_versions()
   local script = "from importlib.metadata import version as v; print(', '.join(n + ' ' + v(n) for n in"
      .. " 'llama-cpp-python onnxruntime torch transformers peft'.split()))"
   return contender.output_of(('.tools/peers/bin/python -c "%s"'):format(script))
end

local with_memory = {}
report.header("job | grain, ms | fastest peer | its ms | speed-up | target | grain's share | of the limit")
for _, job in ipairs(jobs) do
   if report.wanted(job.name) then
      local result = measure(job)
      print_speed(result)
      if result.seconds and (job.kind == "decode" or job.kind == "lora") then
         with_memory[#with_memory + 1] = result
      end
   end
end
if with_memory[1] then
   print()
   report.header("peak MB | grain, loading | grain, running | leanest peer | running, as a ratio | target")
   for _, result in ipairs(with_memory) do
      print_memory(result)
   end
end
if report.wanted(FIRST_TOKEN) then
   print_first_token()
end
print(
   ("\n%d threads of %s, with %s%s."):format(
      grain.threads(),
      report.processor("model name"),
      grain.instruction_set(),
      is_alone and "" or "; " .. peer_versions()
   )
)
