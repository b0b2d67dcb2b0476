-- Probes: runs of a recorded program on tensors without data, each with other sizes for the dynamic axes.
--
-- Each lowers the program node by node. Comparing their listings shows which numbers depend on those axes. A
-- probe is dropped when an op fails in it, as one does if two axes had to stay equal, or if the model has a
-- longest input.

local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local graph = require "grain.symbol.graph"
local series = require "grain.onnx.series"
local symbols = require "grain.ffi.symbols"

--- Each is a factor and then a term for a size. Small steps tell how sizes are rounded; multiples suit a
--- model that needs them; and the farthest, each way, show up a limit.
local MOVES = {
   { 1, 1 },
   { 2, 0 },
   { 3, 0 },
   { 1, -1 },
   { 1, 2 },
   { 1, 3 },
   { 1, -2 },
   { 0.5, 0 },
   { 32, 0 },
   { 1000, 0 },
   { 0, 1 },
}
local FEW_MOVES, MOST_TWINS, MOST_ELEMENTS = 4, 6, 2 ^ 44
--- Even where no axis is dynamic, the count of a mask's true elements must be seen to vary.
local FEWEST = 5
local DIFFERS = "its ops differ with the sizes of the dynamic axes, so one graph cannot serve them all"

---@class grain.DynamicAxis
---@field input integer
---@field axis integer
---@field size integer in the example; but 2 for 1, which broadcasts and so shows too little

---@class grain.Probe
---@field number integer
---@field shapes integer[][] of the inputs
---@field results table<integer, grain.Tensor[]> by a node's position
---@field listing? table of the latest node

---@class grain.Probes
---@field program grain.Program
---@field axes grain.DynamicAxis[]
---@field live grain.Probe[]
local Probes = {}
Probes.__index = Probes

---@param axes grain.DynamicAxis[]
---@param key fun(axis: grain.DynamicAxis): any
---@return grain.DynamicAxis[][]
local function grouped(axes, key)
   local groups, by_key = {}, {}
   for _, axis in ipairs(axes) do
      local name = key(axis)
      groups[#groups + 1] = not by_key[name] and {} or nil
      by_key[name] = by_key[name] or groups[#groups]
      table.insert(by_key[name], axis)
   end
   return groups
end

--- Calls `fn` with each set of axes that may have to change together, and how many of the moves to try on it.
---@param axes grain.DynamicAxis[]
---@param fn fun(set: grain.DynamicAxis[], moves: integer)
local function each_set(axes, fn)
   for _, field in ipairs({ "axis", "size" }) do
      for _, set in
         ipairs(grouped(axes, function(axis)
            return axis[field]
         end))
      do
         fn(set, #MOVES)
      end
   end
   fn(axes, FEW_MOVES)
   for _, twins in
      ipairs(grouped(axes, function(axis)
         return axis.axis .. " " .. axis.size
      end))
   do
      for chosen = 1, 2 ^ math.min(#twins, MOST_TWINS) - 1 do
         local set = {}
         for i, axis in ipairs(twins) do
            set[#set + 1] = bit.band(chosen, 2 ^ (math.min(i, MOST_TWINS) - 1)) > 0 and axis or nil
         end
         fn(set, FEW_MOVES)
      end
   end
end

---@param program grain.Program
---@param examples grain.Tensor[]
---@param masks integer[] for each, a bit for each dynamic axis
---@return grain.Probes
function Probes.new(program, examples, masks)
   local axes, live, seen = {}, {}, {}
   for i, x in ipairs(examples) do
      for axis, size in ipairs(x.shape) do
         axes[#axes + 1] = bit.band(masks[i], 2 ^ (axis - 1)) > 0
               and { input = i, axis = axis, size = math.max(size, 2) }
            or nil
      end
   end
   local function add(set, move, may_repeat)
      local shapes, key = {}, {}
      for i, x in ipairs(examples) do
         shapes[i] = { unpack(x.shape) }
      end
      for _, axis in ipairs(axes) do
         shapes[axis.input][axis.axis] = axis.size
      end
      for _, axis in ipairs(set) do
         shapes[axis.input][axis.axis] =
            math.max(math.floor(axis.size * move[1]) + move[2], move[1] > 0 and 2 or 1)
      end
      for i, axis in ipairs(axes) do
         key[i] = shapes[axis.input][axis.axis]
      end
      for _, shape in ipairs(shapes) do
         local elements = 1
         for _, size in ipairs(shape) do
            elements = elements * size
         end
         if elements > MOST_ELEMENTS then
            return
         end
      end
      if may_repeat or not seen[table.concat(key, " ")] then
         seen[table.concat(key, " ")], live[#live + 1] =
            true, { number = #live + 1, shapes = shapes, results = {} }
      end
   end
   add({})
   each_set(axes, function(set, moves)
      for i = 1, moves do
         add(set, MOVES[i])
      end
   end)
   while #live < FEWEST do
      add({}, nil, true)
   end
   return setmetatable({ program = program, axes = axes, live = live }, Probes)
end

--- Gives a variable its placeholders.
---@param position integer
---@param input? integer which of the model's inputs it is
function Probes:supply(position, input)
   local node = self.program.nodes[position]
   local shared = not input and { symbols.placeholder(node.shape, node.dtype) }
   for _, probe in ipairs(self.live) do
      probe.results[position] = shared or { symbols.placeholder(probe.shapes[input], node.dtype) }
   end
end

--- A number of each probe.
---@param fn fun(probe: grain.Probe): number
---@param among? grain.Probe[]
---@return any a number or a series
function Probes:collect(fn, among)
   local values = {}
   for i, probe in ipairs(among or self.live) do
      values[i] = fn(probe)
   end
   return series.of(values)
end

---@param input integer
---@param among? grain.Probe[]
---@return any[]
function Probes:input_shape(input, among)
   local shape = {}
   for axis = 1, #self.live[1].shapes[input] do
      shape[axis] = self:collect(function(probe)
         return probe.shapes[input][axis]
      end, among)
   end
   return shape
end

---@param ref grain.Ref
---@return any[]
function Probes:shape_of(ref)
   local shape, position = {}, self.program.positions[ref.node]
   for axis = 1, self.live[1].results[position][ref.result].ndim do
      shape[axis] = self:collect(function(probe)
         return probe.results[position][ref.result].shape[axis]
      end)
   end
   return shape
end

---@param a grain.Tensor[]
---@param b grain.Tensor[]
---@return boolean
local function have_same_ranks(a, b)
   for i, x in ipairs(a) do
      if not b[i] or x.ndim ~= b[i].ndim then
         return false
      end
   end
   return #a == #b
end

--- Runs a node in every probe, and drops those in which it fails. Returns whether there were any.
---@param position integer
---@param kept string the ops that are not taken apart
---@param mask_number integer tells the node's masks from others, which get other counts of true elements
---@return boolean
function Probes:run(position, kept, mask_number)
   local node, places, survivors, problem = self.program.nodes[position], {}, {}, nil
   for i, ref in ipairs(node.inputs) do
      places[ref] = { node = i - 1 }
   end
   local args = graph.map(node.args, graph.is_ref, function(ref)
      return places[ref]
   end)
   symbols.with_tree({ op = node.op, args = args, autocast = node.autocast }, function(tree)
      for _, probe in ipairs(self.live) do
         local given = {}
         for i, ref in ipairs(node.inputs) do
            given[i] = probe.results[self.program.positions[ref.node]][ref.result]
         end
         local results, listing = symbols.lower(tree, given, kept, 1000 + (probe.number + mask_number) ^ 2)
         if results and survivors[1] and not have_same_ranks(results, survivors[1].results[position]) then
            results, listing = nil, DIFFERS
         end
         probe.results[position], probe.listing, problem =
            results, listing, problem or not results and listing
         survivors[#survivors + 1] = results and probe or nil
      end
   end)
   if not survivors[1] then
      errors.raise("%s", problem)
   end
   local has_dropped = #survivors < #self.live
   self.live = survivors
   for _, axis in ipairs(has_dropped and self.axes or {}) do
      if not series.varies(self:input_shape(axis.input)[axis.axis]) then
         errors.raise(
            "it fixes axis %d of input %d, which is dynamic; at other sizes: %s",
            axis.axis,
            axis.input,
            problem
         )
      end
   end
   return has_dropped
end

-- Comparing listings ---------------------------------------------------------------------------

local PLACES = { inputs = true, outputs = true, results = true, target = true }

--- One tree for several of the same form, with a series for each number that differs.
---@param trees any[]
---@param must_agree? boolean
---@return any
local function merged(trees, must_agree)
   local first = trees[1]
   local kind = type(first)
   for i = 2, #trees do
      local other = trees[i]
      local may_differ = kind == "table" and type(other) == kind and #other == #first
         or kind == "number" and type(other) == kind and not must_agree
      if other ~= first and not may_differ then
         errors.raise(DIFFERS)
      end
   end
   if kind ~= "table" then
      return kind == "number" and series.of(trees) or first
   end
   local tree = {}
   for key in entries(first) do
      local items = {}
      for i = 1, #trees do
         items[i] = trees[i][key]
      end
      tree[key] = key == "storage" and first.storage or merged(items, must_agree or PLACES[key])
   end
   return tree
end

--- Ops take short cuts at a size of 1, so a probe in which a varying size has shrunk to that is not typical.
---@param probe grain.Probe
---@param count integer of the node's inputs
---@return boolean
function Probes:is_typical(probe, count)
   for i = 1, count do
      for axis, size in ipairs(probe.listing.tensors[i].shape or {}) do
         for _, other in ipairs(size <= 1 and self.live or {}) do
            if (other.listing.tensors[i].shape[axis] or 0) > 1 then
               return false
            end
         end
      end
   end
   return true
end

--- The latest node's listing, for several probes at once; and those probes. They are the typical ones, and
--- any other that ran the same ops.
---@param count integer of the node's inputs
---@return table, grain.Probe[]
function Probes:listing(count)
   local chosen, others, listings = {}, {}, {}
   for _, probe in ipairs(self.live) do
      table.insert(self:is_typical(probe, count) and chosen or others, probe)
   end
   for _, probe in ipairs(chosen[1] and others or errors.raise(DIFFERS)) do
      chosen[#chosen + 1] = pcall(merged, { chosen[1].listing, probe.listing }) and probe or nil
   end
   for i, probe in ipairs(chosen) do
      listings[i] = probe.listing
   end
   -- One size of an axis does not tell a short cut from another computation.
   for _, axis in ipairs(#chosen < #self.live and self.axes or {}) do
      if not series.varies(self:input_shape(axis.input, chosen)[axis.axis]) then
         errors.raise(DIFFERS)
      end
   end
   return merged(listings), chosen
end

return Probes
