-- NumPy's .npz archives.

local grain = require "grain"
local support = require "spec.fuzz.support"

local npz = {}

function npz.seeds()
   return support.seeds(
      ".npz",
      { {}, { x = grain.ones(2) }, { a = grain.arange(3), ["b/é"] = grain.zeros(0) } }
   )
end

function npz.run(input)
   support.load_named("npz", input)
end

return npz
