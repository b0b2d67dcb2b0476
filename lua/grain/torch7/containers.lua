-- Converters for Torch7's modules that hold other modules.

local Chain = require("grain.chain.base").Chain
local Sequential = require("grain.chain.containers").Sequential
local check = require "grain.core.check"
local errors = require "grain.core.errors"
local fields = require "grain.torch7.fields"
local ops = require "grain.tensor.ops"

local converters = {}

local TABLE = check.table()

---@param module table
---@param conversion grain.Torch7Conversion
---@return any[]
local function inner_layers(module, conversion)
   local layers = {}
   for i, inner in ipairs(fields.get(module, "modules", TABLE)) do
      layers[i] = conversion:convert(inner, i)
   end
   return layers
end

function converters.Sequential(module, conversion)
   return Sequential(inner_layers(module, conversion))
end

--- It holds a copy of one model for each GPU.
function converters.DataParallelTable(module, conversion)
   return conversion:convert(fields.get(module, "modules", TABLE)[1], 1)
end

--- Layers that run side by side and give a list, which `join`, if there is one, makes a tensor.
---@class grain.Torch7Branches: grain.Chain
local Branches = Chain:extend("Branches")

---@param layers any[]
---@param options { join?: function, splits?: boolean } with `splits`, each takes its own item of a list
function Branches:init(layers, options)
   for i, layer in ipairs(layers) do
      self[i] = layer
   end
   self.count, self.join, self.splits = #layers, options.join, options.splits
end

---@param x any
---@return any
function Branches:forward(x)
   local results = {}
   for i = 1, self.count do
      results[i] = self[i](self.splits and x[i] or x)
   end
   return self.join and self.join(results) or results
end

function converters.ConcatTable(module, conversion)
   return Branches(inner_layers(module, conversion), {})
end

function converters.ParallelTable(module, conversion)
   return Branches(inner_layers(module, conversion), { splits = true })
end

--- Pads each tensor with zeros, evenly, to the largest size on every axis but one.
---@param list grain.Tensor[]
---@param joined_axis integer
---@return grain.Tensor[]
local function centred(list, joined_axis)
   local largest, padded = {}, {}
   for _, x in ipairs(list) do
      for axis, size in ipairs(x.shape) do
         largest[axis] = math.max(largest[axis] or 0, size)
      end
   end
   for i, x in ipairs(list) do
      local margins = {}
      for axis = x.ndim, 1, -1 do
         local spare = axis == joined_axis and 0 or largest[axis] - x:size(axis)
         table.insert(margins, math.floor(spare / 2))
         table.insert(margins, math.ceil(spare / 2))
      end
      padded[i] = ops.pad(x, margins)
   end
   return padded
end

---@param centres boolean
---@return function
local function concatenation(centres)
   return function(module, conversion)
      local axis = fields.get(module, "dimension", check.count())
      local function join(list)
         return ops.cat(centres and centred(list, axis) or list, axis)
      end
      return Branches(inner_layers(module, conversion), { join = join })
   end
end

converters.Concat, converters.DepthConcat = concatenation(false), concatenation(true)

--- Layers in a graph. Step i takes the results of the steps in its `sources`, or the graph's input if
--- there are none; picks item `select` of that; and runs layer i, if there is one.
---@class grain.Torch7Graph: grain.Chain
local Graph = Chain:extend("Graph")

---@param input any a tensor, or a list of them
---@return any
function Graph:forward(input)
   local results = {}
   for i, step in ipairs(self.steps) do
      local list = {}
      for j, source in ipairs(step.sources) do
         list[j] = results[source]
      end
      local x = list[2] and list or list[1] or input
      x = step.select and x[step.select] or x
      results[i] = self[i] and self[i](x) or x
   end
   return results[self.last]
end

local NODES = check.list("a list of tables", check.is_plain)()

--- `forwardnodes` is sorted, and each node's `mapindex` lists the `data` of those that feed it.
function converters.gModule(module, conversion)
   local graph, places = Graph(), {}
   graph.steps = {}
   for i, node in ipairs(fields.get(module, "forwardnodes", NODES)) do
      local data, sources = fields.get(node, "data", TABLE), {}
      for j, source in ipairs(fields.get(data, "mapindex", check.table({}))) do
         sources[j] = places[source] or errors.raise("its nodes are out of order, or from too old an nngraph")
      end
      places[data], graph.steps[i] =
         i, { sources = sources, select = fields.optional(data, "selectindex", check.count()) }
      graph[i] = data.module and conversion:convert(data.module, i)
   end
   graph.last = places[fields.get(module, "outnode", TABLE).data]
      or errors.raise("its output is not among its nodes")
   return graph
end

return converters
