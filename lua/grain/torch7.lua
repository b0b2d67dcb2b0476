-- `grain.torch7`: turning the nn modules of a .t7 file into chains.

local check = require "grain.core.check"
local compare = require "grain.tensor.compare"
local errors = require "grain.core.errors"
local handles = require "grain.ffi.handles"
local members = require "grain.chain.members"
local native = require "grain.ffi.native"
local transposed = require "grain.chain.transposed"

local containers = require "grain.chain.containers"

local torch7 = {}

--- By class, without its package: each makes a chain or a function from a module.
---@type table<string, fun(module: table, conversion: grain.Torch7Conversion): any>
local CONVERTERS = check.merge(
   require "grain.torch7.containers",
   require "grain.torch7.functions",
   require "grain.torch7.layers"
)
local PACKAGES = { nn = true, cudnn = true }
local DEEPEST, MOST_MODULES = 100, 100000

--- The state of one call of `to_chain`.
---@class grain.Torch7Conversion
---@field options { dtype: string, converters: table<string, function> }
---@field path (string|integer)[] to the module being converted
---@field count integer of modules so far
---@field problems string[]
---@field known table<string, true> the problems, without their places
---@field failed table<any, true> the modules that had one
---@field taken table<number, grain.Tensor> parameters and buffers, by their first element in the file
---@field sources grain.Tensor[] what those took, kept so that no other tensor comes to start there
local Conversion = {}
Conversion.__index = Conversion

---@param module any
---@return boolean
local function is_module(module)
   return check.is_plain(module) and type(module._class) == "string"
end

--- Gives `layer[field]` the values of `x`, or ties it to the field that took the same memory.
---@param layer grain.Chain
---@param field string
---@param x any
function Conversion:take(layer, field, x)
   local target = layer:to(self.options.dtype)[field]
   if not handles.is_tensor(x) or x:numel() ~= target:numel() then
      errors.raise("its %s is not a tensor of %d elements", field, target:numel())
   end
   local place = native.first_element(x)
   local earlier = self.taken[place]
   target:detach():copy_(x:reshape(target.shape))
   local is_shared = earlier and members.role(earlier) == members.role(target)
   if is_shared and compare.equal(earlier, target) then
      layer[field] = earlier
   elseif is_shared and earlier.ndim == 2 and compare.equal(earlier:detach():t(), target) then
      layer[field] = transposed.view(earlier) -- as between a LookupTable and a Linear
   else
      self.taken[place], self.sources[#self.sources + 1] = target, x
   end
end

---@param module any
---@return any
function Conversion:attempt(module)
   if #self.path > DEEPEST or self.count > MOST_MODULES then
      errors.raise("the model holds itself, or passes %d modules or a depth of %d", MOST_MODULES, DEEPEST)
   elseif not is_module(module) then
      errors.raise("it is not an object")
   end
   local package, name = module._class:match("^(%w+)%.(.*)$")
   local own = self.options.converters[module._class]
   if own then
      return check.argument("its converter", "result", (own(module)), check.callable())
   elseif not (PACKAGES[package] and CONVERTERS[name]) then
      errors.raise("grain has no counterpart")
   end
   return (CONVERTERS[name](module, self))
end

--- A chain or a function for the module at `key` in the current one. It notes a problem and goes on,
--- so that one message names every class that is in the way.
---@param module any
---@param key? string|integer
---@return any
function Conversion:convert(module, key)
   if module and self.failed[module] then
      return containers.Identity()
   end
   local depth = #self.path
   self.path[depth + 1], self.count = key, self.count + 1
   local ok, result = pcall(self.attempt, self, module)
   if not ok and errors.is_interruption(result) then
      error(result, 0)
   elseif not ok then
      local class, why = is_module(module) and module._class or errors.describe(module), errors.reason(result)
      local place = self.path[1] and " at " .. table.concat(self.path, ".") or ""
      self.problems[#self.problems + 1] = not self.known[class .. why]
            and ("%s%s (%s)"):format(class, place, why)
         or nil
      self.known[class .. why], self.failed[is_module(module) and module] = true, true
   end
   self.path[depth + 1] = nil
   return ok and result or containers.Identity()
end

local MODULE = check.rule("an nn module that grain.load read from a .t7 file", is_module)()
local OPTIONS = {
   dtype = check.one_of({ "float32", "float64", "float16", "bfloat16" }, "float32"),
   converters = check.table({}),
}

--- Turns an nn module from a .t7 file into a chain in eval mode, or raises and names each class that it
--- cannot convert. Options: `dtype` ("float32"), and `converters`, a table from a class's name to a
--- function that makes a chain or a function from such a module.
---@param module table as `grain.load` gives it
---@param options? { dtype?: string, converters?: table<string, fun(module: table): grain.Chain|function> }
---@return grain.Chain
function torch7.to_chain(module, options)
   check.argument("to_chain", "module", module, MODULE)
   local conversion =
      { path = {}, count = 0, problems = {}, known = {}, failed = {}, taken = {}, sources = {} }
   conversion.options = check.options("to_chain", options, OPTIONS)
   local result = setmetatable(conversion, Conversion):convert(module)
   if conversion.problems[1] then
      errors.raise("to_chain: cannot convert %s", table.concat(conversion.problems, "; "))
   end
   return (members.for_inference(members.is_chain(result) and result or containers.Sequential({ result })))
end

return torch7
