-- Probes: runs of a recorded program on tensors without data, each with other sizes for the dynamic axes.
--
-- Each lowers the program node by node. Comparing their listings shows which numbers depend on those axes. A
-- probe is dropped when an op fails in it, as one does if two axes had to stay equal, or if the model has a
-- longest input.

local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local graph = require "grain.symbol.graph"
local probe_shapes = require "grain.onnx.probe_shapes"
local series = require "grain.onnx.series"
local symbols = require "grain.ffi.symbols"

local DIFFERS = "its ops differ with the sizes of the dynamic axes, so one graph cannot serve them all"

---@class grain.Probe
---@field number integer
---@field shapes integer[][] of the inputs
---@field results table<integer, grain.Tensor[]> by a node's position
---@field listing? table of the latest node

---@class grain.Probes
---@field program grain.Program
---@field axes grain.DynamicAxis[]
---@field live grain.Probe[]
---@field is_ambiguous boolean whether some node has had more than one translation that fits them all
local Probes = {}
Probes.__index = Probes

---@param program grain.Program
---@param examples grain.Tensor[]
---@param masks integer[] for each, a bit for each dynamic axis
---@param run integer how many consecutive sizes to add to the usual ones
---@return grain.Probes
function Probes.new(program, examples, masks, run)
   local axes, live = probe_shapes.dynamic_axes(examples, masks), {}
   for i, shapes in ipairs(probe_shapes.choose(examples, axes, run)) do
      live[i] = { number = i, shapes = shapes, results = {} }
   end
   return setmetatable({ program = program, axes = axes, live = live, is_ambiguous = false }, Probes)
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

--- A dynamic axis that has one size in all of these probes, if there is any.
---@param among grain.Probe[]
---@return grain.DynamicAxis?
function Probes:fixed_axis(among)
   for _, axis in ipairs(self.axes) do
      if not series.varies(self:input_shape(axis.input, among)[axis.axis]) then
         return axis
      end
   end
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
         local true_count = 1000 + (probe.number + mask_number) ^ 2
         local results, listing = symbols.lower(tree, given, kept, true_count)
         if not results then
            problem = problem or listing
         elseif survivors[1] and not have_same_ranks(results, survivors[1].results[position]) then
            problem = problem or DIFFERS
         else
            probe.results[position], probe.listing = results, listing
            table.insert(survivors, probe)
         end
      end
   end)
   if not survivors[1] then
      errors.raise("%s", problem)
   end
   local has_dropped = #survivors < #self.live
   self.live = survivors
   local fixed = has_dropped and self:fixed_axis(survivors)
   if fixed then
      errors.raise(
         "it fixes axis %d of input %d, which is dynamic; at other sizes: %s",
         fixed.axis,
         fixed.input,
         problem
      )
   end
   return has_dropped
end

-- Comparing listings ---------------------------------------------------------------------------

--- These fields of a listing name tensors, so they must be the same in every probe.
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
      if key == "storage" then -- whether an op gives a view or a copy may depend on the sizes
         tree[key] = first.storage
      else
         tree[key] = merged(items, must_agree or PLACES[key])
      end
   end
   return tree
end

--- Ops take short cuts at a size of 1, so a probe in which a varying size has shrunk to that is not typical.
---@param count integer of the node's inputs
---@return table<grain.Probe, true>
function Probes:atypical(count)
   local found = {}
   for i = 1, count do
      for axis = 1, #(self.live[1].listing.tensors[i].shape or {}) do
         local largest = 0
         for _, probe in ipairs(self.live) do
            largest = math.max(largest, probe.listing.tensors[i].shape[axis])
         end
         for _, probe in ipairs(self.live) do
            if largest > 1 and probe.listing.tensors[i].shape[axis] <= 1 then
               found[probe] = true
            end
         end
      end
   end
   return found
end

--- The latest node's listing, for several probes at once; and those probes. They are the typical ones, and
--- any other that ran the same ops.
---@param count integer of the node's inputs
---@return table, grain.Probe[]
function Probes:listing(count)
   local atypical, chosen, others = self:atypical(count), {}, {}
   for _, probe in ipairs(self.live) do
      table.insert(atypical[probe] and others or chosen, probe)
   end
   if not chosen[1] then
      errors.raise(DIFFERS)
   end
   for _, probe in ipairs(others) do
      if pcall(merged, { chosen[1].listing, probe.listing }) then
         table.insert(chosen, probe)
      end
   end
   -- One size of an axis does not tell a short cut from another computation.
   if #chosen < #self.live and self:fixed_axis(chosen) then
      errors.raise(DIFFERS)
   end
   local listings = {}
   for i, probe in ipairs(chosen) do
      listings[i] = probe.listing
   end
   return merged(listings), chosen
end

return Probes
