-- Calls every public function with spoilt arguments. By default it takes a sample; for every spoil in
-- every place, which takes minutes, give a pattern for the subjects' titles:
--
--    GRAIN_SPOIL=. GRAIN_SEED=2 scripts/test spec/property
--    GRAIN_SPOIL=grain.conv scripts/test spec/property

local run = require "spec.property.run"

describe("a call with spoilt arguments", function()
   it("gives a right result, or an error in grain's words that changes nothing", function()
      local faults, summary = run({
         subjects = "spec.property.subjects",
         seed = tonumber(os.getenv("GRAIN_SEED") or 1),
         patience = 30,
         pattern = os.getenv("GRAIN_SPOIL"),
      })
      assert(faults == "", faults)
      assert.matches("made [1-9]%d* calls", summary)
   end)

   it("is found out if it does otherwise", function()
      local faults = run({ subjects = "spec.property.planted", seed = 1, patience = 0.4, pattern = "." })
      assert.matches('lenient with 2 = "2": accepted', faults)
      assert.matches("raw with 2 = 13: misplaced error", faults)
      assert.matches("hasty with 2 = 13: an argument changed", faults)
      assert.matches("aliasing with 1 = first:transpose%(1, %-1%): result 1 differs", faults)
      assert.matches("crashing with 2 = 13: the process ended with status 139", faults)
      assert.matches("hanging with 2 = 13: it hangs", faults)
      assert.matches("there is no valid call", faults)
      assert.no_matches("sound", faults)
   end)
end)
