-- `grain.vmap`: a function of one sample, run on a whole batch at once.
--
-- This file takes the arguments and results apart. runtime/dispatch/batching.c explains the rest.

local check = require "grain.core.check"
local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local handles = require "grain.ffi.handles"
local invoke = require "grain.ffi.invoke"
local modes = require "grain.ffi.modes"
local no_yield = require "grain.core.no_yield"
local ops = require "grain.tensor.ops"
local pack = require "grain.core.pack"
local tables = require "grain.tensor.tables"
local transforms = require "grain.ffi.transforms"

jit.off(true, true) -- a JIT trace would keep this module's closures alive, and the tensors that they hold

local is_tensor, is_plain = handles.is_tensor, check.is_plain

local DEEPEST = 100

---@param value any
---@param depth? integer
---@return boolean
local function are_axes(value, depth)
   if not is_plain(value) then
      return value == false or (check.integer().test(value) and value ~= 0)
   end
   for _, item in entries(value) do
      if (depth or 0) > DEEPEST or not are_axes(item, (depth or 0) + 1) then
         return false
      end
   end
   return true
end

local axes_rule = check.rule("an axis from 1, false, or a table of those", are_axes)

local OPTIONS = {
   in_axes = axes_rule(1),
   out_axes = axes_rule(1),
   randomness = check.one_of({ "different", "same" }, "different"),
   chunk_size = check.count(),
}

--- A copy of nested tables with `fn(tensor, axis)` in place of each tensor. `axes` is one axis for them all,
--- or a table like `value`. Whatever has `false` is left as it is.
---@param option "in_axes"|"out_axes"
---@param value any
---@param axes any
---@param fn fun(x: grain.Tensor, axis: integer): any
---@param place? string the keys that led here
---@return any
local function each_tensor(option, value, axes, fn, place)
   if axes == false then
      return value
   elseif not is_plain(axes) then
      return tables.map("vmap", value, function(item)
         if not is_tensor(item) then
            return item
         elseif axes == nil then
            errors.raise("vmap: '%s' has no axis for %s; false leaves one unmapped", option, place)
         end
         return fn(item, axes)
      end)
   elseif not is_plain(value) then
      errors.raise("vmap: '%s' has a table for %s, which is %s", option, place, errors.describe(value))
   end
   local copy = {}
   for key, item in entries(value) do
      local inner = place and ("%s[%s]"):format(place, errors.describe(key))
         or (option == "in_axes" and "argument " or "result ") .. key
      copy[key] = each_tensor(option, item, axes[key], fn, inner)
   end
   return copy
end

---@param what "an argument"|"a result"
---@param shape integer[]
---@param axis integer
local function check_axis(what, shape, axis)
   if math.abs(axis) > #shape then
      errors.raise("vmap: %s of shape %s has no axis %d", what, tables.shape_text(shape), axis)
   end
end

---@param arguments table
---@param in_axes any
---@return integer
local function count_samples(arguments, in_axes)
   local count
   each_tensor("in_axes", arguments, in_axes, function(x, axis)
      check_axis("an argument", x.shape, axis)
      if count and x:size(axis) ~= count then
         errors.raise(
            "vmap: one argument has %d samples, but another has %d (axis %d of shape %s)",
            count,
            x:size(axis),
            axis,
            tables.shape_text(x.shape)
         )
      end
      count = x:size(axis)
   end)
   if not count then
      errors.raise("vmap: there is no tensor among the arguments to map over")
   end
   return invoke.is_size(count) and count.value or count -- under `export`, which C then refuses
end

--- Runs inside the vmap. Returns the results, packed.
---@param fn function|grain.Chain
---@param arguments table
---@param o table
---@return table
local function call(fn, arguments, o)
   local mapped = each_tensor("in_axes", arguments, o.in_axes, function(x, axis)
      return transforms.map(axis == 1 and x or ops.movedim(x, axis, 1))
   end)
   local results, unmapped = pack(fn(unpack(mapped, 1, arguments.n))), {}
   return each_tensor("out_axes", results, o.out_axes, function(y, axis)
      unmapped[y] = unmapped[y] or transforms.unmap(y)
      check_axis("a result", unmapped[y].shape, axis)
      return axis == 1 and unmapped[y] or ops.movedim(unmapped[y], 1, axis)
   end)
end

--- A compiled function's plan is for one sample, so inside a vmap it runs eagerly.
---@param fn function|grain.Chain
---@param arguments table packed
---@param count integer
---@param o table
---@return table results packed
local function run(fn, arguments, count, o)
   local alike = o.randomness == "same"
   return no_yield("vmap", modes.with, "eager", true, function()
      return transforms.at_new_level("vmap", count, alike, call, fn, arguments, o)
   end)
end

--- Joins the same result of each chunk.
---@param parts any[]
---@param axes any
---@param made table<table, table> by the first chunk's table, since one may hold itself
---@return any
local function joined(parts, axes, made)
   if axes and is_tensor(parts[1]) then
      return ops.cat(parts, axes)
   elseif not (axes and is_plain(parts[1])) then
      return parts[1]
   elseif made[parts[1]] then
      return made[parts[1]]
   end
   local whole = {}
   made[parts[1]] = whole
   for key in entries(parts[1]) do
      local inner = {}
      for i, part in ipairs(parts) do
         inner[i] = part[key]
      end
      whole[key] = joined(inner, is_plain(axes) and axes[key] or not is_plain(axes) and axes, made)
   end
   return whole
end

---@param fn function|grain.Chain
---@param arguments table packed
---@param count integer
---@param o table
---@return table results packed
local function run_in_chunks(fn, arguments, count, o)
   local parts = {}
   for first = 1, count, o.chunk_size do
      local size = math.min(o.chunk_size, count - first + 1)
      local chunk = each_tensor("in_axes", arguments, o.in_axes, function(x, axis)
         return ops.narrow(x, axis, first, size)
      end)
      parts[#parts + 1] = run(fn, chunk, size, o)
   end
   return joined(parts, o.out_axes, {})
end

--- Tells the listener that the results come from the mapped arguments, which it cannot see through a vmap.
---@param results table
---@param arguments table
---@param o table
local function report(results, arguments, o)
   each_tensor("out_axes", results, o.out_axes, function(y)
      each_tensor("in_axes", arguments, o.in_axes, function(x)
         invoke.listener("vmap", y, x)
      end)
   end)
end

--- Returns a function that gives what calling `fn` on each sample and stacking the results would, but runs
--- `fn` only once. Its arguments and results may be nested tables. `in_axes` is the axis of the samples in
--- every tensor, or a list with an entry for each argument, where `false` is one that all samples share.
---@param fn function|grain.Chain
---@param options? table in_axes, out_axes, randomness, chunk_size
---@return function
local function vmap(fn, options)
   check.argument("vmap", "fn", fn, check.callable())
   local o = check.options("vmap", options, OPTIONS)
   if o.chunk_size and o.randomness == "same" then
      errors.raise("vmap: each chunk draws for itself, so 'chunk_size' needs randomness = \"different\"")
   end
   return function(...)
      local arguments = pack(...)
      local count = count_samples(arguments, o.in_axes)
      local results = (count > (o.chunk_size or count) and run_in_chunks or run)(fn, arguments, count, o)
      if invoke.listener then
         report(results, arguments, o)
      end
      return unpack(results, 1, results.n)
   end
end

return { vmap = vmap }
