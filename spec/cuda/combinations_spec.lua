-- A GPU together with each other feature. spec/combinations/cases.lua has the table.

local cases = require "spec.combinations.cases"
local gpu = require "spec.support.gpu"
local grain = require "grain"
local mpi = require "spec.support.mpi"

if not gpu.wanted then
   return
end

describe("in one process,", function()
   cases.define({ cuda = true, ranks = false })
end)

if
   package.searchpath("grain.libgrain_nccl", package.cpath)
   and (gpu.emulated or grain.cuda.device_count() > 1)
then
   mpi.describe("on two ranks,", function()
      cases.define({ cuda = true, ranks = true })
   end)
else
   pending("on two ranks (skipped: this needs NCCL, and a GPU for each)")
end
