-- Recording the ops that a function calls on real tensors, as a program.
--
-- The program must hold for other inputs, so the recorder also watches what else the function learns
-- about a tensor. A size that it reads is checked on every run. Reading a value is an error, and so is
-- using a tensor that the runtime made other than by an op.

local calls = require "grain.symbol.calls"
local check = require "grain.core.check"
local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local gradients = require "grain.ffi.gradients"
local graph = require "grain.symbol.graph"
local handles = require "grain.ffi.handles"
local invoke = require "grain.ffi.invoke"
local native = require "grain.ffi.native"
local ops = require "grain.tensor.ops"

local is_tensor = handles.is_tensor

---@class grain.Recorder
---@field nodes grain.Node[]
---@field refs table<grain.Tensor, grain.Ref>
---@field computed table<grain.Tensor, true> the inputs, and the results of ops
---@field foreign table<grain.Tensor, true>
---@field guards table<grain.Ref, integer[]> the sizes that each is held to
---@field copies grain.Node[] those that stand between the constants and their users
---@field watches table<table, table<string, any>> what replaces each watched module's functions
---@field writes? boolean whether any op was in place
local Recorder = {}
Recorder.__index = Recorder

---@param node grain.Node
---@return grain.Ref
function Recorder:add(node)
   self.nodes[#self.nodes + 1] = graph.node(node)
   return graph.ref(node)
end

--- Any tensor from elsewhere is stored with the model, as it is now.
---@param x grain.Tensor
---@return grain.Ref
function Recorder:ref_to(x)
   if self.foreign[x] then
      errors.raise("export: the model uses a gradient, a file or a compiled function, which are not ops")
   elseif not self.refs[x] then
      local node = calls.holder(x)
      node.value, self.refs[x] = ops.clone(ops.detach(x)):keep(), self:add(node)
      if node.op == "constant" then
         node.op, node.kind, node.role = "variable", "constant", "auxiliary"
         self.refs[x] = self:add({ op = "detach", args = { x = self.refs[x] } })
         self.copies[#self.copies + 1] = self.refs[x].node
      end
   end
   return self.refs[x]
end

--- Holds a computed tensor to its rank and dtype, and returns the sizes to fill in.
---@param x grain.Tensor
---@return integer[]
function Recorder:guard(x)
   local ref = self.refs[x]
   if not self.guards[ref] then
      self.guards[ref] = {}
      for axis = 1, x.ndim do
         self.guards[ref][axis] = -1
      end
      self:add({
         op = "fixed_shape",
         args = { x = ref, shape = self.guards[ref], dtype = x.dtype },
         results = 0,
      })
   end
   return self.guards[ref]
end

---@param op string
---@param run function
---@param ... any
---@return any ...
function Recorder:record(op, run, ...)
   local args = graph.map(calls.by_name(op, is_tensor, ...), is_tensor, function(x)
      return self:ref_to(x)
   end, graph.parameters_of(op))
   args.device = nil -- a file does not depend on the device
   local results = { run(...) }
   local node = self:add({ op = op, args = args, results = #results }).node
   for i, y in ipairs(results) do
      self.refs[y], self.computed[y] = graph.ref(node, i), true
   end
   self.writes = self.writes or calls.writes(op)
   return unpack(results)
end

-- Watching -------------------------------------------------------------------------------------

--- Swaps the watched functions for their replacements, or back.
function Recorder:toggle()
   for module, functions in entries(self.watches) do
      for name, other in entries(functions) do
         module[name], functions[name] = other or nil, module[name] or false
      end
   end
end

--- Calls `fn` with the watches swapped: on, if they were off.
---@param fn function
---@param ... any
---@return any ...
function Recorder:toggled(fn, ...)
   local function finish(...)
      self:toggle()
      return errors.propagate(...)
   end
   self:toggle()
   return finish(pcall(fn, ...))
end

--- What `native.describe` gives, but noting the sizes that are read.
---@param x grain.Tensor
---@return any
function Recorder:describe(x)
   if not self.computed[x] then
      return native.describe(x)
   end
   local sizes, shape, numel, info = self:guard(x), x.shape, x:numel(), native.describe(x)
   local function size(_, index)
      sizes[index + 1] = shape[index + 1]
      return shape[index + 1]
   end
   return setmetatable({ shape = setmetatable({}, { __index = size }) }, {
      __index = function(_, field)
         for index = 0, field == "numel" and #shape - 1 or -1 do
            size(nil, index)
         end
         return field == "numel" and numel or info[field]
      end,
   })
end

---@return table<table, table<string, function>>
function Recorder:make_watches()
   local result = handles.result
   local function unwatched(fn)
      return function(...)
         return self:toggled(fn, ...)
      end
   end
   local function reader(name)
      return unwatched(function(x)
         if self.computed[x] or (self.writes and self.refs[x]) then
            errors.raise("export: the model reads a tensor's values, so its ops may differ for another input")
         end
         return native[name](x)
      end)
   end
   return {
      [invoke] = {
         observer = unwatched(function(...)
            return self:record(...)
         end),
      },
      [native] = {
         describe = unwatched(function(x)
            return self:describe(x)
         end),
         from_values = unwatched(native.from_values),
         item = reader("item"),
         values = reader("values"),
      },
      [handles] = {
         result = function(index)
            local x = result(index)
            self.foreign[x or self] = not self.refs[x] or nil
            return x
         end,
      },
      -- A custom op is the ops of its forward.
      [gradients] = {
         record_custom = function(_, outputs)
            return outputs
         end,
      },
   }
end

-- Recording ------------------------------------------------------------------------------------

---@param value any
---@param into grain.Tensor[]
---@param depth integer
---@return grain.Tensor[]
local function flatten(value, into, depth)
   if is_tensor(value) then
      into[#into + 1] = value
   elseif
      type(value) == "table"
      and not getmetatable(value)
      and #value == table.maxn(value)
      and value[1]
      and depth < 32
   then
      for _, item in ipairs(value) do
         flatten(item, into, depth + 1)
      end
   else
      errors.raise("export: the model must return tensors or lists of them, not %s", errors.describe(value))
   end
   return into
end

--- Returns the program, whose variables hold their values, and its inputs.
---@param fn any a chain or a function
---@param examples grain.Tensor[]
---@return grain.Program, grain.Ref[]
return function(fn, examples)
   local self = setmetatable({ nodes = {}, guards = {}, copies = {} }, Recorder)
   for _, field in ipairs({ "refs", "computed", "foreign" }) do
      self[field] = setmetatable({}, { __mode = "k" })
   end
   self.watches = self:make_watches()
   local inputs, arguments, outputs = {}, {}, {}
   for i, example in ipairs(examples) do
      local x = ops.clone(ops.detach(example))
      inputs[i] = self:add({ op = "variable", kind = "input", shape = x.shape, dtype = x.dtype })
      arguments[i], self.refs[x], self.computed[x] = x, inputs[i], true
      self:guard(x)
   end
   local results = { self:toggled(fn, check.results("export", arguments, #arguments)) }
   for i, y in ipairs(flatten(results[1] and results, {}, 0)) do
      outputs[i] = self:ref_to(y)
   end
   -- A constant that an op writes into must start afresh on each run.
   for _, node in ipairs(self.writes and self.copies or {}) do
      node.op = "clone"
   end
   return graph.program(outputs, self.nodes), inputs
end
