-- Loads grain once, before busted starts to insulate files from each other, and adds assertions.

local assert = require "luassert"
local grain = require "grain"
local say = require "say"

local PRELOADED =
   "chain data optim compile custom_op init fit scope gradcheck allclose seed save vmap Generator"
for name in PRELOADED:gmatch("%S+") do
   assert(grain[name])
end
for _, format in ipairs({ "hdf5", "safetensors" }) do -- they share state with `save`
   require("grain.files." .. format)
end
require "grain.tensor.sizes" -- the FFI lets a type be defined only once

-- Otherwise `assert.same` could pass over keys.
local iteration = require "grain.tensor.iteration"
_G.next, _G.pairs = iteration.next, iteration.pairs

local function flatten(value, out)
   if type(value) ~= "table" then
      out[#out + 1] = value == true and 1 or value or 0
      return out
   end
   for _, item in ipairs(grain.is_tensor(value) and value:flatten():totable() or value) do
      flatten(item, out)
   end
   return out
end

local function register(name, find_problem)
   say:set("assertion." .. name, "%s")
   assert:register("assertion", name, function(state, arguments)
      local problem = find_problem(unpack(arguments, 1, arguments.n))
      state.failure_message = problem
      return not problem
   end, "assertion." .. name, "assertion." .. name)
end

-- assert.close(expected, actual, tolerance): numbers, nested lists or tensors, element by element.
-- The tolerance is absolute below 1 and relative above. Infinities and NaNs must match.
register("close", function(expected, actual, tolerance)
   if grain.is_tensor(expected) and grain.is_tensor(actual) then
      assert.same(expected.shape, actual.shape)
   end
   assert.is_not_nil(actual)
   local wanted, found = flatten(expected, {}), flatten(actual, {})
   if #wanted ~= #found then
      return ("expected %d values but got %d"):format(#wanted, #found)
   end
   for i, a in ipairs(wanted) do
      local b = found[i]
      local near = math.abs(a) < math.huge
         and math.abs(a - b) <= (tolerance or 1e-6) * math.max(1, math.abs(a))
      if not (near or a == b or (a ~= a and b ~= b)) then
         return ("element %d of %d: expected %.9g but got %.9g"):format(i, #wanted, a, b)
      end
   end
end)

-- assert.raises(text, fn, ...): the call fails with a message that contains the text.
register("raises", function(text, fn, ...)
   local ok, message = pcall(fn, ...)
   if ok or not tostring(message):find(text, 1, true) then
      return ("expected an error with %q but got %s"):format(text, ok and "none" or tostring(message))
   end
end)
