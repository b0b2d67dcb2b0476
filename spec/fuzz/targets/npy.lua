-- NumPy's .npy files.

local grain = require "grain"
local mutations = require "spec.fuzz.mutations"
local support = require "spec.fuzz.support"

local WORDS = mutations.words [=[
   '' '|b1' '>u2' '<u4' '>u8' '<f2' '>f8' '|V4' '|V0' '|O' '<U3' '<c8' () (0,) (1,1,1,1,1,1,1) (2L,3L) []
   ('','|V8') ('x','<f4',(2,)) ('y','|u1',(0,)) [('a','<i2'),('b','>u2')] 'fortran_order':True,'shape' u'a'
]=]

local npy = {}

function npy.seeds()
   local seeds = support.fixtures("%.npy$")
   for i, dtype in ipairs({ "bool", "uint8", "int16", "int64", "float16", "float64" }) do
      local shape = ({ {}, { 0, 3 }, { 2, 3, 2 } })[i % 3 + 1]
      table.insert(seeds, support.saved(grain.ones(shape, { dtype = dtype }), ".npy"))
   end
   return seeds
end

function npy.run(input)
   support.load_named("npy", input)
end

function npy.mutate(input)
   local width = input:byte(7) == 1 and 2 or 4
   return mutations.of_header(input, 8 + width, width, WORDS)
end

return npy
