-- Features used together. cases.lua has the table, and spec/cuda runs its rows for a GPU.

local cases = require "spec.combinations.cases"
local mpi = require "spec.support.mpi"

describe("in one process,", function()
   cases.define({ cuda = false, ranks = false })
end)

mpi.describe("on two ranks,", function()
   cases.define({ cuda = false, ranks = true })
end)
