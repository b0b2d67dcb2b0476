-- Running the worker with bounded memory, and again after each call that ends it.

local system = require "spec.support.system"

local MOST_MEGABYTES, OUT_OF_TIME, LONGEST_REPORT = 1500, 128 + 27, 1000

local VARIABLES = "HOME=. GRAIN_CACHE=. HF_HUB_CACHE=hub HF_HUB_OFFLINE=1 OPENBLAS_NUM_THREADS=1"

--- AddressSanitizer reserves terabytes of addresses, so under it the bound is on each allocation.
local function memory_bound()
   if not os.getenv("ASAN_OPTIONS") then
      return "ulimit -v " .. MOST_MEGABYTES * 1024
   end
   return 'export ASAN_OPTIONS="$ASAN_OPTIONS:allocator_may_return_null=1:max_allocation_size_mb="'
      .. MOST_MEGABYTES
end

local function command(settings, folder, subject, call, trial)
   local root = system.run("pwd"):gsub("\n$", "")
   local code = ("{ root = %q, subjects = %q, seed = %d, patience = %g, pattern = %s }"):format(
      root,
      settings.subjects,
      settings.seed,
      settings.patience,
      settings.pattern and ("%q"):format(settings.pattern) or "nil"
   )
   code = ('require "spec.property.worker"(%s, %d, %d, %d)'):format(code, subject, call, trial)
   local path = ('LUA_PATH=%s"/?.lua;$LUA_PATH"'):format(system.quote(root))
   return ("cd %s && %s && %s %s %s; exit $?"):format(
      system.quote(folder),
      memory_bound(),
      VARIABLES,
      path,
      system.lua(code)
   )
end

--- Returns the faults, a line for each, and what the last worker printed. The settings are:
---
---   subjects   the module that lists them
---   seed       a whole number
---   patience   the seconds of processor time after which a call counts as hanging
---   pattern    if given, every spoil is tried on the subjects whose titles match it; otherwise, a sample
return function(settings)
   local folder, subject, call, trial = system.folder(), 1, 1, 1
   while true do
      local output, status = system.run(command(settings, folder, subject, call, trial))
      local faults = system.read(folder .. "/faults")
      if output:find("made %d+ calls") then
         return faults .. (status == 0 and "" or output), output
      end
      local where
      subject, call, trial, where = system.read(folder .. "/position"):match("^(%d+) (%d+) (%d+) ([^\n]*)")
      assert(subject, output)
      local cause = status == OUT_OF_TIME and "it hangs"
         or ("the process ended with status %d: %s"):format(
            status,
            output:sub(-LONGEST_REPORT):gsub("%c", " ")
         )
      system.write(folder .. "/faults", ("%s%s: %s\n"):format(faults, where, cause))
      if call == "0" then -- the valid calls themselves ended it
         subject = subject + 1
      end
      trial = trial + 1
   end
end
