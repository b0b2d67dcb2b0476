-- Executors: a program bound to tensors.
--
-- A compiled function keeps no autograd graph, so a training forward also computes the gradients, and
-- `backward` hands them over. Where it cannot, `backward` repeats the forward pass from the random
-- state and the auxiliaries that it started with, and then discards its effects on both.

local autograd = require "grain.autograd.autograd"
local check = require "grain.core.check"
local compile = require("grain.compile.compile").compile
local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local evaluation = require "grain.symbol.evaluation"
local handles = require "grain.ffi.handles"
local next = require "grain.core.next"
local ops = require "grain.tensor.ops"
local shapes = require "grain.symbol.shapes"
local symbols = require "grain.ffi.symbols"

local is_tensor, TENSOR, NONE = handles.is_tensor, check.tensor(), {}

local executor = {}

---@class grain.Executor
---@field inputs table<string, grain.Tensor>
---@field auxiliaries table<string, grain.Tensor>
---@field grads table<string, grain.Tensor>
---@field outputs? grain.Tensor[]
local Executor = {}
local meta = { __name = "executor", __index = Executor }

--- The key of an executor's own state.
local STATE = {}

-- Arguments ------------------------------------------------------------------------------------

--- A table by name, from one by name or by position in `names`.
---@param who string
---@param kind string such as "input"
---@param given table?
---@param names string[]
---@param rule grain.Rule
---@return table<string, any>
function executor.by_name(who, kind, given, names, rule)
   local values, known = {}, {}
   for _, name in ipairs(names) do
      known[name] = true
   end
   for key, value in entries(check.argument(who, kind .. "s", given, check.table(NONE))) do
      local name = names[key] or key
      if type(name) == "number" then
         errors.raise("%s: there is no %s %s; there are %d", who, kind, name, #names)
      elseif not known[name] then
         check.unknown(who, kind, name, known)
      elseif values[name] ~= nil then
         errors.raise("%s: '%s' is given twice", who, name)
      end
      values[name] = check.argument(who, tostring(name), value, rule)
   end
   return values
end

local REQUEST = check.one_of({ "write", "add", "null" })
executor.GRAD_REQ = check.rule(REQUEST.what .. ", or a table of those", function(value)
   return REQUEST.test(value) or check.is_plain(value)
end)()

--- By default, every floating-point input but a frozen parameter is written.
---@param who string
---@param program grain.Program
---@param inputs table<string, grain.Tensor>
---@param grad_req string|table?
---@return table<string, string>
local function requests_for(who, program, inputs, grad_req)
   local each = type(grad_req) == "table"
      and executor.by_name(who, "input", grad_req, program.inputs, REQUEST)
   local requests = {}
   for name, x in entries(inputs) do
      local is_float, frozen =
         x.dtype:find("float"), program.variables[name].value == x and not x.requires_grad
      local request = each and (each[name] or "null") or (is_float and not frozen and (grad_req or "write"))
      requests[name] = request ~= "null" and request or nil
      if requests[name] and not is_float then
         errors.raise("%s: '%s' holds %s, which has no gradient", who, name, x.dtype)
      end
   end
   return requests
end

-- Passes ---------------------------------------------------------------------------------------

---@param tensors table<any, grain.Tensor>
---@return table<any, grain.Tensor>
local function copies(tensors)
   local result = {}
   for key, x in entries(tensors) do
      result[key] = ops.clone(ops.detach(x))
   end
   return result
end

--- Makes the function of one pass. Given `heads`, it also returns the requested gradients.
---@param program grain.Program
---@param requests table<string, string>
---@param device string
---@return function
local function pass_of(program, requests, device)
   local varied, constants, grad_nodes, wanted = {}, {}, 0, check.names(requests)
   for _, node in ipairs(program.nodes) do
      if node.op == "constant" then
         constants[node] = ops.to(ops.detach(node.value), { device = device }):keep()
      end
      for _, ref in ipairs(node.op == "grad" and node.args.wrt or NONE) do
         varied[program.names[program.positions[ref.node]]] = true
      end
      grad_nodes = grad_nodes + (node.op == "grad" and 1 or 0)
   end

   local function pass(inputs, auxiliaries, train, heads)
      local tensors, targets, names, grads = autograd.detach(check.merge(inputs, auxiliaries)), {}, {}, {}
      for name in entries(varied) do
         tensors[name].requires_grad = true
      end
      for _, name in ipairs(heads and wanted or NONE) do
         if tensors[name].dtype:find("float") then
            tensors[name].requires_grad, targets[#targets + 1], names[#names + 1] = true, tensors[name], name
         end
      end
      local mode = { train = train, create_graph = heads ~= nil or grad_nodes > 1, constants = constants }
      local outputs = evaluation.run("forward", program, tensors, mode)
      for i, grad in ipairs(heads and evaluation.gradients(outputs, heads, targets, NONE) or NONE) do
         grads[names[i]] = grad
      end
      return autograd.detach(outputs), grads
   end

   return function(...)
      return autograd.with_grad(true, pass, ...)
   end
end

---@param ... table<any, grain.Tensor>
local function keep_all(...)
   for _, tensors in ipairs({ ... }) do
      for _, x in entries(tensors) do
         x:keep()
      end
   end
end

local FORWARD = { train = check.boolean(false) }

--- Binds any new inputs, which may have new shapes, and returns the list of outputs.
---@param inputs? table by name or by position
---@param options? { train?: boolean }
---@return grain.Tensor[]
function Executor:forward(inputs, options)
   local state = rawget(check.argument("forward", "self", self, executor.EXECUTOR), STATE)
   local train = check.options("forward", options, FORWARD).train
   local given = executor.by_name("forward", "input", inputs, state.program.inputs, TENSOR)
   for name, x in entries(given) do
      given[name] = ops.to(x, { device = state.device })
   end
   local last = { train = train, inputs = {}, versions = {}, random = state.random:clone() }
   for _, name in ipairs(state.program.inputs) do
      last.inputs[name] = check.argument("forward", name, given[name] or self.inputs[name], TENSOR)
   end
   last.auxiliaries, state.last = next(state.requests) and copies(self.auxiliaries) or NONE, nil

   local ahead = train and not state.takes_heads and next(state.requests) and NONE or nil
   local outputs, grads = state.pass(last.inputs, self.auxiliaries, train, ahead)
   for name, x in entries(last.inputs) do
      last.versions[name] = symbols.version(x)
   end
   for name, x in entries(given) do
      self.inputs[name] = x
   end
   keep_all(given, outputs, grads, last.auxiliaries, { last.random })
   self.outputs, state.last, last.grads, last.outputs = outputs, last, ahead and grads, check.merge(outputs)
   return outputs
end

---@param state table
---@param heads table<integer, grain.Tensor>
---@return table<string, grain.Tensor>
local function repeat_pass(state, heads)
   local last, now = state.last, state.random:clone()
   for name, x in entries(last.inputs) do
      if symbols.version(x) ~= last.versions[name] then
         errors.raise("backward: '%s' was changed in place after forward; run forward again", name)
      end
   end
   state.random:copy_(last.random)
   local ok, problem, grads = pcall(state.pass, last.inputs, copies(last.auxiliaries), last.train, heads)
   state.random:copy_(now)
   errors.propagate(ok, problem)
   return grads
end

---@param heads any
---@param outputs grain.Tensor[]
---@return table<integer, grain.Tensor>
local function checked_heads(heads, outputs)
   heads = is_tensor(heads) and { heads } or heads
   if not check.is_list_of(heads, is_tensor) or #heads ~= #outputs then
      errors.raise("backward: give one gradient, a tensor, for each of the %d outputs", #outputs)
   end
   for i, head in ipairs(heads) do
      local found, wanted = shapes.text(head.shape), shapes.text(outputs[i].shape)
      if found ~= wanted then
         errors.raise("backward: gradient %d has shape %s, but that output has shape %s", i, found, wanted)
      end
   end
   return autograd.detach(heads)
end

--- Writes or adds to `grads`, for the last forward pass.
---@param heads? grain.Tensor|grain.Tensor[] the outputs' gradients; all ones if not given
function Executor:backward(heads)
   local state = rawget(check.argument("backward", "self", self, executor.EXECUTOR), STATE)
   local last = state.last
   if not last then
      errors.raise("backward: run forward first")
   end
   local seeds = heads ~= nil and checked_heads(heads, last.outputs) or NONE
   state.takes_heads = heads ~= nil
   if not next(state.requests) then
      return
   end
   for name, grad in entries(heads == nil and last.grads or repeat_pass(state, seeds)) do
      local held, adds = self.grads[name], state.requests[name] == "add"
      if
         is_tensor(held)
         and held.dtype == grad.dtype
         and shapes.text(held.shape) == shapes.text(grad.shape)
      then
         ops[adds and "add_" or "copy_"](ops.detach(held), grad)
      elseif adds and held then
         errors.raise("backward: cannot add to the gradient of '%s', whose shape or dtype has changed", name)
      else
         self.grads[name] = grad:clone():keep()
      end
   end
end

executor.EXECUTOR = check.rule("an executor", function(value)
   return getmetatable(value) == meta and rawget(value, STATE)
end)()

-- Binding --------------------------------------------------------------------------------------

--- Checks the shapes, and tells whether the pass can be compiled: it must read no values.
---@param who string
---@param program grain.Program
---@param tensors table<string, grain.Tensor>
---@return boolean
local function is_static(who, program, tensors)
   local ok, problem = pcall(shapes.infer, who, program, tensors)
   if not ok and not shapes.needs_values(problem) then
      errors.propagate(ok, problem)
   end
   for _, node in ipairs(program.nodes) do
      ok = ok and node.op ~= "custom"
   end
   return ok
end

---@param who string
---@param program grain.Program
---@param device string
---@param tensors table<string, grain.Tensor> for the variables that bring no value, or another
---@param grad_req? string|table
---@return grain.Executor
function executor.new(who, program, device, tensors, grad_req)
   local self, missing = { inputs = {}, auxiliaries = {}, grads = {} }, {}
   for _, field in ipairs({ "inputs", "auxiliaries" }) do
      for _, name in ipairs(program[field]) do
         local x = tensors[name] or program.variables[name].value
         self[field][name], missing[#missing + 1] =
            x and ops.to(x, { device = device }), not x and name or nil
      end
   end
   if missing[1] then
      errors.raise("%s: no tensor is given for '%s'", who, table.concat(missing, "', '"))
   end
   local requests = requests_for(who, program, self.inputs, grad_req)
   local eager = pass_of(evaluation.prepare(program), requests, device)
   local pass = is_static(who, program, check.merge(self.inputs, self.auxiliaries)) and compile(eager)
      or eager
   for name in entries(requests) do
      self.grads[name] = ops.zeros_like(self.inputs[name])
   end
   local random = symbols.random_state(device)
   self[STATE] = { program = program, device = device, requests = requests, pass = pass, random = random }
   return setmetatable(self, meta)
end

return executor
