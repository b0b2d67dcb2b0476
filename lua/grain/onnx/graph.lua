-- An ONNX graph that is being built. A value is its name.

local check = require "grain.core.check"
local tables = require "grain.tensor.tables"

local BOOLS = check.set_of({
   "And",
   "Equal",
   "Greater",
   "GreaterOrEqual",
   "IsNaN",
   "Less",
   "LessOrEqual",
   "Not",
   "Or",
   "Xor",
})
local INDICES = check.set_of({ "ArgMax", "ArgMin", "NonZero", "Shape", "Size" })

---@class grain.OnnxNode
---@field op string
---@field inputs string[] "" for one that is left out
---@field outputs string[]
---@field attributes table<string, any>

---@class grain.OnnxGraph
---@field nodes grain.OnnxNode[]
---@field stored { name: string, tensor: grain.Tensor }[]
---@field dtypes table<string, string> of every value
---@field prefix string of the next nodes' names
---@field private made table<string, string[]> the outputs of each node or constant so far, by its text
---@field private counts table<string, integer> how often each name has been asked for
local Graph = {}
Graph.__index = Graph

--- ONNX's number for each dtype.
Graph.TYPES = {
   float32 = 1,
   uint8 = 2,
   int8 = 3,
   int16 = 5,
   int32 = 6,
   int64 = 7,
   bool = 9,
   float16 = 10,
   float64 = 11,
   bfloat16 = 16,
}

---@return grain.OnnxGraph
function Graph.new()
   return setmetatable({ nodes = {}, stored = {}, dtypes = {}, prefix = "", made = {}, counts = {} }, Graph)
end

--- A new value, with this name or else one like it.
---@param name string
---@param dtype string
---@return string
function Graph:declare(name, dtype)
   local free = name
   while self.dtypes[free] do
      self.counts[name] = (self.counts[name] or 1) + 1
      free = name .. "_" .. self.counts[name]
   end
   self.dtypes[free] = dtype
   return free
end

---@param name string
---@param tensor grain.Tensor
---@return string
function Graph:store(name, tensor)
   name = self:declare(name, tensor.dtype)
   self.stored[#self.stored + 1] = { name = name, tensor = tensor }
   return name
end

---@param value any a number, a string or a list of those
---@param format string for a number
---@return string
local function text_of(value, format)
   if type(value) ~= "table" then
      return type(value) == "number" and format:format(value) or value
   end
   local items = {}
   for i, item in ipairs(value) do
      items[i] = text_of(item, format)
   end
   return "[" .. table.concat(items, ",") .. "]"
end

--- A scalar, or a vector.
---@param value number|number[]
---@param dtype string
---@return string
function Graph:constant(value, dtype)
   local key = dtype .. text_of(value, " %a")
   self.made[key] = self.made[key] or { self:store(text_of(value, "%g"), tables.to_tensor(value, dtype)) }
   return self.made[key][1]
end

--- The name of each input. See `add` for what those may be.
---@private
---@param inputs any[]
---@return string[]
function Graph:names_of(inputs)
   local names, dtype = {}, nil
   for _, input in ipairs(inputs) do
      dtype = self.dtypes[input] or dtype
   end
   for i, input in ipairs(inputs) do
      if type(input) == "table" then
         names[i] = self:constant(input, "int64")
      elseif type(input) == "number" then
         names[i] = self:constant(input, dtype)
      else
         names[i] = input or ""
      end
   end
   return names
end

---@private
---@param op string
---@param inputs string[]
---@return string
function Graph:result_dtype(op, inputs)
   if BOOLS[op] then
      return "bool"
   elseif INDICES[op] then
      return "int64"
   end
   return self.dtypes[inputs[op == "Where" and 2 or 1]]
end

--- Adds a node, unless there is one like it, and returns its outputs. Among the inputs, a number takes the
--- dtype of the last value there, a list is an int64 vector, and false is one that is left out.
---@param op string
---@param inputs any[]
---@param attributes? table<string, any>
---@param dtypes? string[] of the outputs, if the first input or the operator does not tell
---@return string ...
function Graph:add(op, inputs, attributes, dtypes)
   local names = self:names_of(inputs)
   attributes = attributes or {}
   dtypes = dtypes or { self:result_dtype(op, names) }
   local key = { op, #dtypes, unpack(names) }
   for _, name in ipairs(check.names(attributes)) do
      key[#key + 1] = name .. "=" .. text_of(attributes[name], "%a")
   end
   local text = table.concat(key, "\n")
   if not self.made[text] or op:find("^Random") then
      local outputs = {}
      for i, own in ipairs(dtypes) do
         outputs[i] = self:declare(self.prefix .. "/" .. op, own)
      end
      self.made[text] = outputs
      self.nodes[#self.nodes + 1] = { op = op, inputs = names, outputs = outputs, attributes = attributes }
   end
   return unpack(self.made[text])
end

---@param x string
---@param dtype string
---@return string
function Graph:cast(x, dtype)
   return self.dtypes[x] == dtype and x or (self:add("Cast", { x }, { to = Graph.TYPES[dtype] }, { dtype }))
end

--- The size of an axis that counts from 0, as a vector of one.
---@param x string
---@param axis integer
---@return string
function Graph:size(x, axis)
   return (self:add("Shape", { x }, { start = axis, ["end"] = axis + 1 }))
end

--- 0, 1, ..., count - 1
---@param count string an int64 vector of one
---@return string
function Graph:iota(count)
   return (self:add("Range", { 0, self:add("Squeeze", { count }), 1 }))
end

return Graph
