-- `grain.recompute`: activation checkpointing.
--
-- runtime/autograd/recompute.c makes the second run of a block see the tensors that the first saw. This file
-- does the same for what lives in Lua: the arguments' tables, the chains' fields and modes, and math.random.

local check = require "grain.core.check"
local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local handles = require "grain.ffi.handles"
local invoke = require "grain.ffi.invoke"
local modes = require "grain.ffi.modes"
local no_yield = require "grain.core.no_yield"
local pack = require "grain.core.pack"
local random = require "grain.ffi.random"
local regions = require "grain.ffi.regions"
local scopes = require "grain.tensor.scope"
local tables = require "grain.tensor.tables"
local transforms = require "grain.ffi.transforms"
local upcalls = require "grain.core.upcalls"

jit.off(true, true) -- a JIT trace would keep this module's closures alive, and the tensors that they hold

local CALLABLE = check.callable()
local ABSENT, PLACEHOLDER = {}, {}

--- For each table, the values that some of its entries had when they were first used.
---@alias grain.FieldLog table<table, table<any, any>>

---@param log grain.FieldLog
---@param holder table
---@param key any
local function note(log, holder, key)
   local values, value = log[holder] or {}, holder[key]
   log[holder] = values
   if key ~= nil and key == key and values[key] == nil then
      values[key] = value == nil and ABSENT or value
   end
end

--- Gives the entries those values, having noted their present ones in `undo`.
---@param log grain.FieldLog
---@param undo? grain.FieldLog
local function restore(log, undo)
   for holder, values in entries(log) do
      for key, value in entries(values) do
         if undo then
            note(undo, holder, key)
         end
         if rawequal(value, ABSENT) then
            holder[key] = nil
         else
            holder[key] = value
         end
      end
   end
end

--- Calls the block, and tells `on_field` of each field of a chain that it uses. A replay would hide its reads
--- and writes, so compiled functions run eagerly meanwhile.
---@param on_field fun(holder: table, key: any)
---@param block function|grain.Chain
---@param arguments table packed
---@return any ...
local function call(on_field, block, arguments)
   local outer = upcalls.on_field
   local function finish(...)
      upcalls.on_field = outer
      return errors.propagate(...)
   end
   upcalls.on_field = on_field
   return finish(
      pcall(modes.with, "eager", true, no_yield, "recompute", block, unpack(arguments, 1, arguments.n))
   )
end

--- A copy of the arguments with placeholders for their tensors, and a list of those tensors.
---@param arguments table
---@return table, grain.Tensor[]
local function take_tensors(arguments)
   local tensors, placeholders = {}, {}
   local pattern = tables.map("recompute", arguments, function(value)
      if handles.is_tensor(value) and not placeholders[value] then
         tensors[#tensors + 1] = value
         placeholders[value] = setmetatable({ #tensors }, PLACEHOLDER)
      end
      return placeholders[value] or value
   end)
   return pattern, tensors
end

--- Makes the function that runs a block again as it is about to run now. It must not hold the inputs, which
--- the region frees as soon as backward has passed.
---@param block function|grain.Chain
---@param pattern table
---@param fields grain.FieldLog
---@param rerunner? grain.Rerunner
---@return fun(inputs: grain.Tensor[])
local function second_run(block, pattern, fields, rerunner)
   local autocast, generator = modes.get("autocast"), modes.get("generator")
   local rewind_random = random.mark_lua_state()
   return function(inputs)
      local arguments = tables.map("recompute", pattern, function(value)
         return getmetatable(value) == PLACEHOLDER and inputs[value[1]] or value
      end)
      local undo, undo_random = {}, random.mark_lua_state()
      local function on_field(holder, key)
         note(undo, holder, key)
      end
      local function run()
         modes.with("grad", true, modes.with, "autocast", autocast, call, on_field, block, arguments)
      end
      local ok, problem = pcall(function()
         restore(fields, undo)
         rewind_random()
         if rerunner then
            modes.with("generator", generator, rerunner, inputs, run)
         else
            modes.with("generator", generator, run)
         end
      end)
      restore(undo)
      undo_random()
      errors.propagate(ok, problem)
   end
end

--- As `block(...)`, but the block keeps no activations for backward, which runs it again instead. Gradients,
--- random draws and running statistics are those of the plain call.
---@param block function|grain.Chain
---@param ... any
---@return any ...
local function recompute(block, ...)
   check.argument("recompute", "block", block, CALLABLE)
   if not modes.get("grad") or invoke.observer or transforms.is_mapping() then
      return block(...)
   end
   local arguments, fields, outer = pack(...), {}, upcalls.on_field
   local pattern, inputs = take_tensors(arguments)
   local function on_field(holder, key)
      note(fields, holder, key)
      if outer then
         outer(holder, key)
      end
   end
   local function first_run()
      return call(on_field, block, arguments)
   end
   scopes.holders[fields] = true
   local rerunner = invoke.listener and upcalls.listen_again(inputs)
   return regions.run(inputs, first_run, second_run(block, pattern, fields, rerunner))
end

return { recompute = recompute }
