-- Every op of the runtime's registry, as a function.

local check = require "grain.core.check"
local lazy_require = require "grain.core.lazy_require"

---@class grain.ops
---@field public public table<string, function> those that are grain's functions and tensors' methods
---@field documented table<string, function> those, and the ones of grain.linalg and grain.fft
---@field takes_generator table<string, true> those that make random tensors
---@field [string] fun(...): any
local ops = { public = {}, documented = {} }

ops.takes_generator = check.set_of({
   "bernoulli",
   "bernoulli_",
   "multinomial",
   "normal",
   "normal_",
   "rand",
   "rand_like",
   "randint",
   "randn",
   "randn_like",
   "randperm",
   "uniform",
   "uniform_",
})

--- Gives a random op the option `generator`.
---@param name string
---@param op function
---@return function
local function with_generator(name, op)
   return function(...)
      local options = select("#", ...) > 0 and select(-1, ...)
      if check.is_plain(options) and options.generator ~= nil then
         return lazy_require("grain.tensor.generator").call_op(name, op, ...)
      end
      return op(...)
   end
end

require "grain.ffi.invoke"(function(name, fn, doc)
   fn = ops.takes_generator[name] and with_generator(name, fn) or fn
   ops[name] = fn
   ops.documented[name] = doc and fn
   ops.public[name] = not (name:find("^linalg_") or name:find("^fft_")) and doc and fn or nil
end)

return ops
