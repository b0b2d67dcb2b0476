-- The list of PyTorch's common functions, against grain and against the manual.

describe("scripts/pytorch-coverage", function()
   local groups = dofile("spec/coverage/coverage.lua")()

   it("finds at least 90% of PyTorch's common functions", function()
      local present, missing = 0, 0
      for _, group in ipairs(groups) do
         present, missing = present + #group.same + #group.renamed, missing + #group.missing
      end
      assert.is_true(present >= 9 * missing)
   end)

   it("misses exactly those that the manual says are left out", function()
      local manual =
         require("spec.support.system").read("docs/from-pytorch.md"):match("## What grain lacks.*")
      local listed, missing = {}, {}
      for names in manual:gmatch("\n|[^|]*|([^|]*)|") do
         for name in names:gmatch("`(.-)`") do
            listed[name] = true
         end
      end
      for _, group in ipairs(groups) do
         for _, name in ipairs(group.missing) do
            missing[name] = true
         end
      end
      assert.same(listed, missing)
   end)
end)
