-- Turning a recorded program into an ONNX graph, node by node.
--
-- Each node is lowered to the ops that have translators. A translator takes a call and returns a value for
-- each of its outputs; or nothing, to have the op taken apart after all.

local Call = require "grain.onnx.call"
local Sizes = require "grain.onnx.sizes"
local check = require "grain.core.check"
local errors = require "grain.core.errors"
local graph = require "grain.symbol.graph"
local views = require "grain.onnx.translators.views"

jit.off(true, true) -- a trace would keep this module's closures alive, and the tensors that they hold

local TRANSLATORS = check.merge(
   require "grain.onnx.translators.elementwise",
   require "grain.onnx.translators.indexing",
   require "grain.onnx.translators.layers",
   require "grain.onnx.translators.random",
   require "grain.onnx.translators.recurrent",
   require "grain.onnx.translators.reductions",
   require "grain.onnx.translators.windows"
)
local ALL_KEPT = " " .. table.concat(check.names(TRANSLATORS), " ") .. " "

---@class grain.OnnxTranslation
---@field g grain.OnnxGraph
---@field probes grain.Probes
---@field inputs string[]
---@field values table<integer, grain.OnnxValue[]> by a node's position
---@field checks string[] int64 zeros, which fail to compute if an assumption does not hold
---@field masks table<string, integer> a number for each mask so far
---@field mask_count integer
local Translation = {}
Translation.__index = Translation

---@param g grain.OnnxGraph
---@param probes grain.Probes
---@param inputs string[]
---@return grain.OnnxTranslation
function Translation.new(g, probes, inputs)
   return setmetatable(
      { g = g, probes = probes, inputs = inputs, values = {}, checks = {}, masks = {}, mask_count = 0 },
      Translation
   )
end

---@param ref grain.Ref
---@return grain.OnnxValue
function Translation:value_of(ref)
   return self.values[self.probes.program.positions[ref.node]][ref.result]
end

-- Sizes that the model read ---------------------------------------------------------------------

--- ONNX has no assertion, but an index that is out of range is an error.
---@param holds string
---@param text string
function Translation:require(holds, text)
   local g = self.g
   local index, prefix = g:cast(g:add("Not", { holds }), "int64"), g.prefix
   g.prefix = "the model was exported only for " .. text
   self.checks[#self.checks + 1] = g:add("Gather", { { 0 }, index })
   g.prefix = prefix
end

local ARITHMETIC = { ["+"] = "Add", ["-"] = "Sub", ["*"] = "Mul", ["/"] = "Div", ["^"] = "Pow" }
local COMPARISONS = { ["<"] = "Less", ["<="] = "LessOrEqual", ["=="] = "Equal", ["~="] = "Equal" }

--- The size of an axis that counts as in Lua.
---@param x grain.Ref
---@param axis integer
---@return string a vector of one
function Translation:axis_size(x, axis)
   local from_zero = axis > 0 and axis - 1 or #self.probes:shape_of(x) + axis
   return self.g:size(Call.read(self:value_of(x)), from_zero)
end

---@param x number|grain.Ref a number, or a node that computes one
---@return string a float64 vector of one
function Translation:number(x)
   if graph.is_ref(x) then
      return self.g:cast(self:value_of(x --[[@as grain.Ref]]).name, "float64")
   end
   return self.g:constant({
      x --[[@as number]],
   }, "float64")
end

--- Splitting into pieces of one size gives more of them on a longer axis, but the graph has the example's.
---@param node grain.Node
---@param count integer of the pieces
function Translation:require_pieces(node, count)
   local g, args = self.g, node.args --[[@as table]]
   local is_list = type(args.sizes) == "table" and not graph.is_ref(args.sizes)
   if not self.probes.axes[1] or is_list and args.sizes[2] then
      return
   end
   local length = g:cast(self:axis_size(args.x, args.axis or 1), "float64")
   local pieces =
      g:add("Ceil", { g:add("Div", { length, self:number(is_list and args.sizes[1] or args.sizes) }) })
   self:require(g:add("Equal", { g:add("Max", { pieces, 1 }), count }), "a split into " .. count)
end

--- The ops of runtime/graph/sizes.c. Their results are vectors of one.
---@param node grain.Node
---@param has_failed boolean in some probe
---@return string?
function Translation:size_node(node, has_failed)
   local g, args = self.g, node.args --[[@as table]]
   if node.op == "axis_size" then
      return self:axis_size(args.x, args.axis)
   elseif node.op == "fixed_shape" then
      for axis, size in ipairs(args.shape) do
         if has_failed and size >= 0 then
            self:require(g:add("Equal", { self:axis_size(args.x, axis), size }), "a size of " .. size)
         end
      end
      return nil
   end
   local a, b, sign = self:number(args.a), self:number(args.b), args.sign
   if COMPARISONS[sign] then
      local holds = g:add(COMPARISONS[sign], { a, b })
      local text = ("%s %s %s"):format(tonumber(args.a) or "size", sign, tonumber(args.b) or "size")
      return self:require(sign == "~=" and g:add("Not", { holds }) or holds, text)
   elseif sign == "%" then
      return (g:add("Sub", { a, g:add("Mul", { g:add("Floor", { g:add("Div", { a, b }) }), b }) }))
   end
   return (g:add(ARITHMETIC[sign], { a, b }))
end

-- Ops -------------------------------------------------------------------------------------------

--- A tensor that no op has made is new memory, which holds zeros as far as anything can tell.
---@param c grain.OnnxCall
---@param tensors grain.OnnxTensor[]
---@param place integer
---@return grain.OnnxTensor|false
local function tensor_at(c, tensors, place)
   local x = tensors[place]
   if x and not x.number and not x.value then
      local is_new = x.storage == place and not x.has_data
      x.value = { name = is_new and c:full(x.shape, 0, x.dtype) or nil, writes = 0 }
   end
   return x or false
end

---@param c grain.OnnxCall
local function translate_view(c)
   local parent = c.inputs[1].value
   for i, y in ipairs(c.outputs) do
      local function view(x)
         return views[c.op](c, x, i)
      end
      local base = y.storage == c.inputs[1].storage and (parent.base or parent) or nil
      y.value = {
         name = view(Call.read(parent)),
         base = base,
         parent = base and parent,
         view = view,
         writes = base and base.writes or 0,
      }
      c.sizes:learn_shape(y.value.name, y.shape)
   end
end

--- Returns false if the translator declines.
---@param c grain.OnnxCall
---@return boolean
local function translate_op(c)
   local names = { TRANSLATORS[c.op](c) }
   if not names[1] then
      return false
   end
   for i, y in ipairs(c.outputs) do
      local name = c.g:cast(names[i], Call.held(y.dtype))
      if y.value then
         c:write(y.value, name)
      else
         y.value = { name = name, writes = 0 }
         c.sizes:learn_shape(name, y.shape)
      end
   end
   return true
end

--- Returns the values of the node's results; or else the op that was declined.
---@param node grain.Node
---@return grain.OnnxValue[]?, string?
function Translation:translate_listing(node)
   local listing, probes = self.probes:listing(#node.inputs)
   local tensors, sizes = listing.tensors, Sizes.new(self.g, self.probes)
   for i, name in ipairs(self.inputs) do
      sizes:learn_shape(name, self.probes:input_shape(i, probes))
   end
   for i, ref in ipairs(node.inputs) do
      local x, value = tensors[i], self:value_of(ref)
      x.value = value
      if x.number then
         sizes:learn(x.number, function()
            return value.name
         end)
      else
         sizes:learn_shape(Call.read(value), x.shape)
      end
   end
   local shared = setmetatable({ g = self.g, sizes = sizes }, Call)
   for _, c in ipairs(listing.calls) do
      c.g, c.sizes = self.g, sizes
      for i, place in ipairs(c.inputs) do
         c.inputs[i] = tensor_at(shared, tensors, place)
      end
      for i, place in ipairs(c.outputs) do
         -- Any other output is written into memory that is already there, and so has a value.
         local is_new = views[c.op] or tensors[place].storage == place and not c.target
         c.outputs[i] = is_new and tensors[place] or tensor_at(shared, tensors, place)
      end
      if views[c.op] then
         translate_view(setmetatable(c, Call))
      elseif not (TRANSLATORS[c.op] and translate_op(setmetatable(c, Call))) then
         return nil, c.op
      end
   end
   local values = {}
   for i, place in ipairs(listing.results) do
      values[i] = tensor_at(shared, tensors, place).value
   end
   return values
end

--- The same mask must have the same count of true elements each time, and another mask another.
---@param node grain.Node
---@return integer
function Translation:mask_number(node)
   local name = node.inputs[1] and self:value_of(node.inputs[1]).name or ""
   for _, ref in ipairs(node.inputs) do
      local own = self:value_of(ref).name
      if own and self.g.dtypes[own] == "bool" then
         name = own
      end
   end
   if not self.masks[name] then
      self.mask_count = self.mask_count + 1
      self.masks[name] = self.mask_count
   end
   return self.masks[name]
end

local SIZE_OPS = check.set_of({ "axis_size", "fixed_shape", "size_arithmetic", "size_check" })

--- Notes what translating a node may write, and returns a function that undoes it.
---@param node grain.Node
---@return function
function Translation:checkpoint(node)
   local saved = {}
   for i, ref in ipairs(node.inputs) do
      local base = self:value_of(ref).base or self:value_of(ref)
      saved[i] = { value = base, name = base.name }
   end
   return function()
      for _, entry in ipairs(saved) do
         entry.value.name = entry.name
         entry.value.writes = entry.value.writes + 1 -- so that its views are made again
      end
   end
end

--- Translates a node that is not a variable.
---@param position integer
function Translation:add(position)
   local node, kept = self.probes.program.nodes[position], ALL_KEPT
   local has_failed = self.probes:run(position, kept, self:mask_number(node))
   if SIZE_OPS[node.op] then
      self.values[position] = { { name = self:size_node(node, has_failed), writes = 0 } }
      return
   end
   local undo = self:checkpoint(node)
   local declined
   self.values[position], declined = self:translate_listing(node)
   while declined do
      local fewer = kept:gsub(" " .. declined .. " ", " ")
      if fewer == kept then
         errors.raise("it cannot be written with ONNX's operators")
      end
      kept = fewer
      undo()
      self.probes:run(position, kept, self:mask_number(node))
      self.values[position], declined = self:translate_listing(node)
   end
   if node.op == "split" then
      self:require_pieces(node, #self.values[position])
   end
end

--- Gives a variable its value: that of one of the model's inputs, or else a stored one.
---@param position integer
function Translation:add_variable(position)
   local g, program = self.g, self.probes.program
   local node, input = program.nodes[position], self.inputs[position]
   local name = input or g:store(program.names[position], node.value)
   g.dtypes[name] = node.dtype
   local value = { name = g:cast(name, Call.held(node.dtype)), writes = 0 }
   if not input then
      value.kept_as = name
   end
   self.values[position] = { value }
   self.probes:supply(position, input and position)
end

return Translation
