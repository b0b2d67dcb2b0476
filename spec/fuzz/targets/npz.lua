-- NumPy's .npz archives.

local grain = require "grain"
local support = require "spec.fuzz.support"

local npz = {}

function npz.seeds()
   local seeds = support.fixtures("%.npz$")
   for _, named in ipairs({ {}, { x = grain.ones(2) }, { a = grain.arange(3), ["b/é"] = grain.zeros(0) } }) do
      table.insert(seeds, support.saved(named, ".npz"))
   end
   return seeds
end

function npz.run(input)
   support.load_named("npz", input)
end

return npz
