-- Choosing the inputs' shapes for the probes (see probes.lua).

--- A move takes a size to `size * factor + step`. Small steps tell how sizes are rounded; multiples suit a
--- model that needs them; and the farthest, each way, show up a limit.
local MOVES = {
   { factor = 1, step = 1 },
   { factor = 2, step = 0 },
   { factor = 3, step = 0 },
   { factor = 1, step = -1 },
   { factor = 1, step = 2 },
   { factor = 1, step = 3 },
   { factor = 1, step = -2 },
   { factor = 0.5, step = 0 },
   { factor = 32, step = 0 },
   { factor = 1000, step = 0 },
   { factor = 0, step = 1 },
}
local FEW_MOVES = { unpack(MOVES, 1, 4) }
local MOST_TWINS, MOST_ELEMENTS = 6, 2 ^ 44
--- Even where no axis is dynamic, the count of a mask's true elements must be seen to vary.
local FEWEST_PROBES = 5

---@class grain.DynamicAxis
---@field input integer
---@field axis integer
---@field size integer in the example; but 2 for 1, which broadcasts and so shows too little

local probe_shapes = {}

---@param examples grain.Tensor[]
---@param masks integer[] for each, a bit for each dynamic axis
---@return grain.DynamicAxis[]
function probe_shapes.dynamic_axes(examples, masks)
   local axes = {}
   for i, x in ipairs(examples) do
      for axis, size in ipairs(x.shape) do
         if bit.band(masks[i], 2 ^ (axis - 1)) > 0 then
            table.insert(axes, { input = i, axis = axis, size = math.max(size, 2) })
         end
      end
   end
   return axes
end

--- The groups of axes that agree in these fields.
---@param axes grain.DynamicAxis[]
---@param first string
---@param second? string
---@return grain.DynamicAxis[][]
local function grouped(axes, first, second)
   local groups, by_key = {}, {}
   for _, axis in ipairs(axes) do
      local key = axis[first] .. " " .. (axis[second] or "")
      if not by_key[key] then
         by_key[key] = {}
         table.insert(groups, by_key[key])
      end
      table.insert(by_key[key], axis)
   end
   return groups
end

--- Each subset but the empty one. The axes from MOST_TWINS on stay together.
---@param twins grain.DynamicAxis[]
---@return grain.DynamicAxis[][]
local function subsets(twins)
   local sets = {}
   for chosen = 1, 2 ^ math.min(#twins, MOST_TWINS) - 1 do
      sets[chosen] = {}
      for i, axis in ipairs(twins) do
         if bit.band(chosen, 2 ^ (math.min(i, MOST_TWINS) - 1)) > 0 then
            table.insert(sets[chosen], axis)
         end
      end
   end
   return sets
end

--- The inputs' shapes after a move of some of the dynamic axes.
---@param examples grain.Tensor[]
---@param axes grain.DynamicAxis[]
---@param moved grain.DynamicAxis[]
---@param move { factor: number, step: integer }
---@return integer[][]
local function shapes_after(examples, axes, moved, move)
   local shapes = {}
   for i, x in ipairs(examples) do
      shapes[i] = { unpack(x.shape) }
   end
   for _, axis in ipairs(axes) do
      shapes[axis.input][axis.axis] = axis.size
   end
   for _, axis in ipairs(moved) do
      local least = move.factor > 0 and 2 or 1
      shapes[axis.input][axis.axis] = math.max(math.floor(axis.size * move.factor) + move.step, least)
   end
   return shapes
end

--- A text that tells these shapes from others; or nil if one is too large.
---@param shapes integer[][]
---@return string?
local function key_of(shapes)
   local texts = {}
   for i, shape in ipairs(shapes) do
      local elements = 1
      for _, size in ipairs(shape) do
         elements = elements * size
      end
      if elements > MOST_ELEMENTS then
         return nil
      end
      texts[i] = table.concat(shape, "x")
   end
   return table.concat(texts, " ")
end

--- The inputs' shapes for each probe. Axes at the same position, or of the same size, may have to change
--- together, so each such group is moved as one.
---@param examples grain.Tensor[]
---@param axes grain.DynamicAxis[]
---@param run integer how many consecutive sizes after the example's to add
---@return integer[][][]
function probe_shapes.choose(examples, axes, run)
   local unmoved = shapes_after(examples, axes, {}, MOVES[1])
   local chosen, seen = { unmoved }, { [key_of(unmoved) or ""] = true }
   local function try(sets, moves)
      for _, set in ipairs(sets) do
         for _, move in ipairs(moves) do
            local shapes = shapes_after(examples, axes, set, move)
            local key = key_of(shapes)
            if key and not seen[key] then
               seen[key] = true
               table.insert(chosen, shapes)
            end
         end
      end
   end
   local moves = { unpack(MOVES) }
   for step = 1, run do
      table.insert(moves, { factor = 1, step = step })
   end
   try(grouped(axes, "axis"), moves)
   try(grouped(axes, "size"), moves)
   try({ axes }, FEW_MOVES)
   for _, twins in ipairs(grouped(axes, "axis", "size")) do
      try(subsets(twins), FEW_MOVES)
   end
   for i = #chosen + 1, FEWEST_PROBES do
      chosen[i] = unmoved
   end
   return chosen
end

return probe_shapes
