-- Translators of the ops that join, pad, gather and scatter.

local Call = require "grain.onnx.call"
local series = require "grain.onnx.series"

---@type table<string, fun(c: grain.OnnxCall): string?>
local translators = {}

function translators.transfer(c)
   return c:input(1)
end

function translators.to_index(c)
   return c:input(1, "int64")
end

function translators.iota(c)
   return c.g:iota(c.sizes:vector(c.outputs[1].shape))
end

--- The graph leaves grain's checks of values out.
function translators.within(c)
   return c.g:constant(1, "bool")
end

function translators.check_labels(c)
   local labels = c:input(1)
   return (c.g:add("Where", { c.g:add("Equal", { labels, c.args.ignore_index }), 0, labels }))
end

function translators.cat(c)
   local parts = {}
   for i = 1, #c.inputs do
      parts[i] = c:input(i, c.outputs[1].dtype)
   end
   return (c.g:add("Concat", parts, { axis = c.args.axis }))
end

local PADDING = { constant = "constant", reflect = "reflect", replicate = "edge" }

function translators.pad(c)
   local rank, mode, pads, crops = #c.inputs[1].shape, PADDING[c.args.mode], {}, false
   for axis = 1, rank do
      local pair = 2 * (rank - axis)
      pads[axis], pads[rank + axis] = c.args.pad[pair + 1] or 0, c.args.pad[pair + 2] or 0
   end
   for _, amount in ipairs(pads) do
      crops = crops or series.map(math.min, amount, 0) ~= 0
   end
   if not mode or rank == 0 or crops and mode ~= "constant" then
      return nil
   end
   local value = c.sizes:scalar(c.args.value, Call.wide(c.outputs[1].dtype))
   return (c.g:add("Pad", { c:operand(1), c.sizes:vector(pads), value }, { mode = mode }))
end

function translators.roll(c)
   local g, axes, x = c.g, c.args.axis, c:input(1)
   local y = axes[1] and x or g:add("Reshape", { x, { -1 } })
   for i, shift in ipairs(c.args.shifts) do
      local axis = (axes[i] or 0) % (axes[1] and #c.inputs[1].shape or 1)
      local size = g:size(y, axis)
      local places = g:add(
         "Mod",
         { g:add("Sub", { g:iota(size), c.sizes:scalar(shift, "int64") }), (g:add("Max", { size, 1 })) }
      )
      y = g:add("Gather", { y, places }, { axis = axis })
   end
   return axes[1] and y or (g:add("Reshape", { y, (g:add("Shape", { x })) }, { allowzero = 1 }))
end

function translators.embedding(c)
   return (c.g:add("Gather", { c:input(2), c:input(1, "int64") }))
end

function translators.index_select(c)
   return (c.g:add("Gather", { c:input(1), c:input(2, "int64") }, { axis = c.args.axis }))
end

function translators.gather(c)
   if not c.inputs[1].shape[1] then
      return c:input(1)
   end
   return (c.g:add("GatherElements", { c:input(1), c:input(2, "int64") }, { axis = c.args.axis }))
end

function translators.scatter_into(c)
   local g, x, values = c.g, c:operand(1), c:operand(3)
   if not c.inputs[1].shape[1] then
      return c.args.add and g:add("Add", { x, values }) or values
   end
   local attributes = { axis = c.args.axis, reduction = c.args.add and "add" or "none" }
   return (g:add("ScatterElements", { x, c:input(2), values }, attributes))
end

function translators.true_places(c)
   local flat = c.g:add("Reshape", { c:input(1, "bool"), { -1 } })
   return (c.g:add("Squeeze", { c.g:add("NonZero", { flat }), { 0 } }))
end

return translators
