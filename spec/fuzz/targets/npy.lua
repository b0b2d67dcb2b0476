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
   return support.seeds(
      ".npy",
      { grain.tensor(true), grain.arange(3), grain.zeros(0, 3), grain.ones(2, 3, 2):to("float16") }
   )
end

function npy.run(input)
   support.load_named("npy", input)
end

function npy.mutate(input)
   local width = input:byte(7) == 1 and 2 or 4
   return mutations.of_header(input, 8 + width, width, WORDS)
end

return npy
