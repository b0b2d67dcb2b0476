-- Translators of views. Each takes a call, the value to view and which of the outputs is wanted. That value
-- may be of any dtype, since a write views the places of the elements too.

local series = require "grain.onnx.series"

---@type table<string, fun(c: grain.OnnxCall, x: string, output: integer): string>
local views = {}

local TO_THE_END = 2 ^ 53

--- ONNX's 0 keeps the input's size, and its -1 takes what is left, so few sizes need computing.
function views.reshape(c, x)
   local from, to, asked, open = c.inputs[1].shape, c.outputs[1].shape, {}, nil
   if series.match(from, to) then
      return x
   end
   for axis, size in ipairs(to) do
      if size == 0 then
         return (c.g:add("Reshape", { x, c.sizes:vector(to) }, { allowzero = 1 }))
      end
      local is_kept = series.varies(size) and from[axis] and from[axis] - size == 0
      asked[axis] = is_kept and 0 or size
      -- Only one size can be left open. The best is one that no tensor at hand has.
      if series.varies(asked[axis]) and (not open or c.sizes:find(asked[open])) then
         open = axis
      end
   end
   if open then
      asked[open] = -1
   end
   return (c.g:add("Reshape", { x, c.sizes:vector(asked) }))
end
views.view = views.reshape

function views.permute(c, x)
   return c.args.axes[2] and c.g:add("Transpose", { x }, { perm = c.args.axes }) or x
end

function views.expand(c, x)
   local from, to, asked = c.inputs[1].shape, c.outputs[1].shape, {}
   for axis, size in ipairs(to) do
      asked[axis] = (from[axis + #from - #to] or 1) - size == 0 and 1 or size
   end
   return series.match(from, to) and x or (c.g:add("Expand", { x, c.sizes:vector(asked) }))
end

--- A position, counted from the end if that makes it fixed.
---@param position any
---@param size any
---@return any
local function from_either_end(position, size)
   local back = position - size
   if not series.varies(position) or series.varies(back) then
      return position
   end
   return back < 0 and back or TO_THE_END
end

--- Where a slice ends. Any place will do that is after its last element, and no later than the next would be.
--- So this looks for one distance from the end of the axis that does in every probe.
---@param c grain.OnnxCall
---@param size any
---@param start any
---@param count any
---@param step any
---@return any
local function end_of_slice(c, size, start, count, step)
   local next_place = start + count * step
   local just_after = next_place - step + 1
   local least = math.max(select(2, series.range(size - next_place)), 0)
   local most = series.range(size - just_after)
   if least > most or least > 0 and not series.varies(size) then
      return just_after
   elseif least < most and series.varies(count) then
      c.sizes:note_ambiguity()
   end
   return least == 0 and TO_THE_END or -least
end

---@param c grain.OnnxCall
---@param x string
---@param start any[] for each axis, as the next two are
---@param count any[]
---@param step any[]
---@return string
local function slice(c, x, start, count, step)
   local starts, ends, axes, steps = {}, {}, {}, {}
   for axis, size in ipairs(c.inputs[1].shape) do
      if count[axis] - size ~= 0 then
         local i = #axes + 1
         axes[i], starts[i], steps[i] = axis - 1, from_either_end(start[axis], size), step[axis] or 1
         ends[i] = count[axis] == 0 and starts[i] or end_of_slice(c, size, start[axis], count[axis], steps[i])
      end
   end
   if not axes[1] then
      return x
   end
   return (c.g:add("Slice", { x, c.sizes:vector(starts), c.sizes:vector(ends), axes, c.sizes:vector(steps) }))
end

function views.slice(c, x)
   return slice(c, x, c.args.start, c.outputs[1].shape, c.args.step)
end

function views.pieces(c, x, output)
   local axis = c.args.axis + 1
   if c.args.drops_axis then
      return (c.g:add("Gather", { x, c.g:constant(output - 1, "int64") }, { axis = axis - 1 }))
   end
   local start = 0
   for i = 1, output - 1 do
      start = start + c.outputs[i].shape[axis]
   end
   return slice(c, x, { [axis] = start }, c.outputs[output].shape, {})
end

--- With its two axes last and joined, a diagonal is every (columns + 1)th element.
function views.diagonal(c, x)
   local g, args, from, to = c.g, c.args, c.inputs[1].shape, c.outputs[1].shape
   local order, joined, rows, columns = {}, {}, from[args.axis1 + 1], from[args.axis2 + 1]
   for axis = 0, #from - 1 do
      if axis ~= args.axis1 and axis ~= args.axis2 then
         table.insert(order, axis)
         table.insert(joined, from[axis + 1])
      end
   end
   order[#from - 1], order[#from], joined[#from - 1] = args.axis1, args.axis2, rows * columns
   local first = series.map(math.max, args.offset, 0) + series.map(math.max, 0 - args.offset, 0) * columns
   local steps = g:add("Mul", { g:iota(c.sizes:vector({ to[#to] })), c.sizes:scalar(columns + 1, "int64") })
   x = g:add(
      "Reshape",
      { g:add("Transpose", { x }, { perm = order }), c.sizes:vector(joined) },
      { allowzero = 1 }
   )
   return (g:add("Gather", { x, g:add("Add", { steps, c.sizes:scalar(first, "int64") }) }, { axis = -1 }))
end

--- Each spatial axis becomes taps x positions. Then all the axes of taps come first.
function views.view_windows(c, x)
   local g, w, to, rank, order = c.g, c.args, c.outputs[1].shape, #c.args.size, { 0, 1 }
   local function multiples(count, step)
      return (g:add("Mul", { g:iota(c.sizes:vector({ count })), c.sizes:scalar(step, "int64") }))
   end
   for i = 1, rank do
      local taps = g:add("Unsqueeze", { multiples(w.size[i], w.dilation[i]), { 1 } })
      x = g:add(
         "Gather",
         { x, g:add("Add", { taps, multiples(to[2 + rank + i], w.stride[i]) }) },
         { axis = 2 * i }
      )
      order[2 + i], order[2 + rank + i] = 2 * i, 2 * i + 1
   end
   return (g:add("Transpose", { x }, { perm = order }))
end

return views
