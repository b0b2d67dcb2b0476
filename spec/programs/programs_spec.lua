-- A sample of the random programs of scripts/compare-programs, with PyTorch's stored results.

local grain = require "grain"
local records = require "spec.programs.records"
local replay = require "spec.programs.replay"

--- The first difference in the sample, if any; and what was compared up to there.
local function first_difference()
   local file, counts, found = assert(io.popen("gzip -dc spec/programs/sample.gz")), {}, nil
   for program in records.programs(file) do
      if not found then
         local problem, place = replay(program, counts)
         found = problem and ("seed %d: %s: %s"):format(program.seed, program.steps[place].code, problem)
      end
   end
   file:close()
   return found, counts
end

local function one_result_off(fn)
   return function(...)
      local results = fn(...)
      results[1] = results[1] + 1
      return results
   end
end

-- A function of grain's, what is done to its result, and what the comparison must then say.
-- stylua: ignore
local FAULTS = {
   { "matmul", function(y) return y.dtype == "float32" and y * (1 + 2e-5) or y end, "matmul.*element" },
   { "mul", function(y) return y.requires_grad and y:detach():lerp(y, 0.999) or y end, "gradients.*element" },
   { "sum", function(y) return y:to("float64") end, "float64, but in PyTorch" },
   { "permute", grain.clone, "afterwards" },
   { "cat", function() error("planted") end, "only grain raises" },
   { "compile", one_result_off, "compiled" },
}

describe("random programs", function()
   it("#kernels give PyTorch's values, gradients and errors, and the same when compiled", function()
      local difference, counts = first_difference()
      assert.is_nil(difference)
      assert.is_true(counts["statements compared"] > 400)
      assert.is_true(counts["second gradients compared"] > 0 and counts["programs replayed from a plan"] > 0)
   end)

   for _, fault in ipairs(FAULTS) do
      it("show a fault that is planted in " .. fault[1], function()
         local sound = grain[fault[1]]
         finally(function()
            grain[fault[1]] = sound
         end)
         grain[fault[1]] = function(...)
            return fault[2](sound(...))
         end
         assert.matches(fault[3], first_difference() or "none")
      end)
   end
end)
