-- Running Lua on several ranks, for specs.

local system = require "spec.support.system"

local mpi = {}

local module = package.searchpath("grain.libgrain", package.cpath):gsub("%.so$", "_mpi.so")
mpi.available = select(2, system.run("command -v mpirun && test -f " .. system.quote(module))) == 0

--- `describe`, or a note that it cannot run here.
function mpi.describe(name, body)
   local busted = require "busted"
   if mpi.available then
      busted.describe(name, body)
   else
      busted.pending(name .. " (skipped: this needs mpirun, and a build with MPI)")
   end
end

--- Specs may run as root, and on fewer cores than ranks. The ranks share memory, and use no network.
mpi.LAUNCH = "timeout -k 5 120 mpirun --allow-run-as-root --oversubscribe --stdin none"
local ONE_HOST = "--mca pml ob1 --mca btl self,vader --mca oob_tcp_if_include lo"

--- The command that runs code on so many ranks.
function mpi.command(ranks, code, options)
   return ("%s %s %s -n %d %s"):format(mpi.LAUNCH, ONE_HOST, options or "", ranks, system.lua(code))
end

--- Returns what was printed, and the exit status.
function mpi.run(ranks, code, options)
   return system.run(mpi.command(ranks, code, options))
end

--- Runs the body of a function on each rank. Returns the list of its results, by rank + 1. `launch` makes
--- the command from the code, in place of `mpi.command`.
function mpi.results(ranks, body, launch)
   local folder, results = system.folder(), {}
   local code = ([[
      local distributed = grain.distributed
      local result = (function() %s end)()
      grain.save({ result }, %q .. "/" .. distributed.rank() .. ".h5")
   ]]):format(body, folder)
   local output, status = system.run((launch or mpi.command)(ranks, code))
   assert(status == 0, output)
   for rank = 1, ranks do
      results[rank] = require("grain").load(("%s/%d.h5"):format(folder, rank - 1))[1]
   end
   return results, output
end

return mpi
