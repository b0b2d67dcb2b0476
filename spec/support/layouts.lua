-- Random shapes and memory layouts, and reading a tensor back without the kernels that rearrange it.

local grain = require "grain"
local random = math.random

local layouts = {}

--- Sizes on either side of each vector's, block's and tile's width.
local SIZES = { 1, 2, 3, 5, 7, 8, 9, 16, 17, 31, 33, 63, 65, 130, 257, 1023, 1025, 4100 }

function layouts.pick(list)
   return list[random(#list)]
end

--- A shape of up to `most` elements.
function layouts.shape(rank, most)
   local shape, count = {}, 1
   for i = 1, rank do
      local size
      repeat
         size = layouts.pick(SIZES)
      until count * size <= most
      count = count * size
      table.insert(shape, random(i), size)
   end
   return shape, count
end

--- Calls `fn(place, n)` for each position in row-major order. `place` counts from 0, and `n` from 1.
function layouts.each(shape, fn)
   local place, count = {}, 1
   for axis, size in ipairs(shape) do
      place[axis], count = 0, count * size
   end
   for n = 1, count do
      fn(place, n)
      for axis = #shape, 1, -1 do
         place[axis] = (place[axis] + 1) % shape[axis]
         if place[axis] > 0 then
            break
         end
      end
   end
end

--- The row-major position, from 1, of a place in a shape that broadcasts; with `index` along `axis`.
function layouts.position(shape, place, axis, index)
   local n = 0
   for i, size in ipairs(shape) do
      n = n * size + (i == axis and index or place[i]) % size
   end
   return n + 1
end

--- A tensor whose axes lie in a random order, perhaps with gaps, and its values in row-major order.
---@param shape integer[]
---@param draw fun(): number
---@param dtype? string
function layouts.tensor(shape, draw, dtype)
   local order, stored, region, back, count = {}, {}, {}, {}, 1
   for axis = 1, #shape do
      table.insert(order, random(2) == 1 and axis or random(axis), axis)
   end
   for i, axis in ipairs(order) do
      local step, skip = random(8) == 1 and 2 or 1, random(6) == 1 and 1 or 0
      stored[i], region[i], back[axis] = skip + (shape[axis] - 1) * step + 1, { skip + 1, -1, step }, i
      count = count * stored[i]
   end
   local memory, values, at = {}, {}, {}
   for i = 1, count do
      memory[i] = draw()
   end
   layouts.each(shape, function(place, n)
      for i, axis in ipairs(order) do
         at[i] = region[i][1] - 1 + place[axis] * region[i][3]
      end
      values[n] = memory[layouts.position(stored, at)]
   end)
   return grain.tensor(memory, { dtype = dtype }):view(stored)[region]:permute(back), values
end

--- The values of each line along an axis, in row-major order of the other axes.
function layouts.lines(shape, values, axis)
   local others, lines = { unpack(shape) }, {}
   others[axis] = 1
   layouts.each(others, function(place, n)
      lines[n] = {}
      for i = 1, shape[axis] do
         lines[n][i] = values[layouts.position(shape, place, axis, i - 1)]
      end
   end)
   return lines
end

return layouts
