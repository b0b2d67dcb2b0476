-- `jvp`, `jacobian` and `hessian`: derivatives of functions, made of backward passes and `vmap`.
--
-- A backward pass gives u -> J^T u. That is linear in u, so a second pass through the first gives v -> J v.
-- A Jacobian is either of those, mapped over the rows of an identity matrix.

local check = require "grain.core.check"
local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local gradients = require "grain.ffi.gradients"
local handles = require "grain.ffi.handles"
local modes = require "grain.ffi.modes"
local ops = require "grain.tensor.ops"
local pack = require "grain.core.pack"
local tables = require "grain.tensor.tables"
local transforms = require "grain.ffi.transforms"
local vmap = require("grain.autograd.vmap").vmap

jit.off(true, true) -- a JIT trace would keep this module's closures alive, and the tensors that they hold

local is_tensor = handles.is_tensor

local derivatives = {}

local CALLABLE = check.callable()
local ARGUMENTS = check.list("a list with an entry for each argument", type, 1)()
local HESSIAN = { chunk_size = check.count() }
local JACOBIAN = check.merge(HESSIAN, { mode = check.one_of({ "reverse", "forward" }, "reverse") })

--- The tensors in nested tables, and a function that makes those tables again around other values.
---@param who string
---@param tree any
---@return grain.Tensor[], fun(values: any[]): any
local function flatten(who, tree)
   local tensors, places = {}, {}
   local pattern = tables.map(who, tree, function(value)
      if not is_tensor(value) then
         return value
      end
      local function place() end
      tensors[#tensors + 1], places[place] = value, #tensors + 1
      return place
   end)
   return tensors,
      function(values)
         return tables.map(who, pattern, function(value)
            return places[value] and values[places[value]] or value
         end)
      end
end

--- A call of a function, recorded with respect to its arguments.
---@class grain.Linearization
---@field xs grain.Tensor[] what the function got in place of the arguments' tensors
---@field ys grain.Tensor[] the tensors of its results
---@field like_xs fun(values: any[]): any
---@field like_ys fun(values: any[]): any
---@field is_recorded boolean whether the caller may want gradients of the derivatives

--- Each argument gets a node of its own, since `fn` may also reach that tensor in another way.
---@param who string
---@param fn function|grain.Chain
---@param argument any
---@return grain.Linearization
local function linearize(who, fn, argument)
   local wants_graph, xs, own = modes.get("grad"), {}, {}
   local given, like_xs = flatten(who, argument)
   for i, x in ipairs(given) do
      if not x.dtype:find("float") then
         errors.raise("%s: an input is %s, but only floating-point tensors have derivatives", who, x.dtype)
      elseif wants_graph and x.requires_grad then
         xs[i] = ops.view(x, x.shape)
      else
         xs[i] = ops.detach(x)
         xs[i].requires_grad, own[#own + 1] = true, xs[i]
      end
   end
   if not xs[1] then
      errors.raise("%s: expected a tensor, or tables of them, but got %s", who, errors.describe(argument))
   end
   local result = modes.with("grad", true, modes.with, "eager", true, fn, like_xs(xs))
   local ys, like_ys = flatten(who, result)
   if not ys[1] then
      errors.raise("%s: the function must return a tensor, or tables of them", who)
   end
   local is_recorded = wants_graph and transforms.reaches_other_leaves(ys, own)
   return { xs = xs, ys = ys, like_xs = like_xs, like_ys = like_ys, is_recorded = is_recorded }
end

--- The gradients of `xs`, for a seed of each of `ys` that has one. They are zeros where nothing arrives.
---@param ys grain.Tensor[]
---@param seeds table<integer, grain.Tensor>
---@param xs grain.Tensor[]
---@param create_graph boolean
---@return grain.Tensor[]
local function pull_back(ys, seeds, xs, create_graph)
   local outputs, given = {}, {}
   for i, y in ipairs(ys) do
      if y.requires_grad and seeds[i] then
         outputs[#outputs + 1], given[#given + 1] = y, seeds[i]
      end
   end
   local grads = outputs[1] and gradients.backward(outputs, given, xs, true, create_graph) or {}
   for i, x in ipairs(xs) do
      grads[i] = grads[i] or ops.zeros_like(x)
   end
   return grads
end

--- Returns v -> J v.
---@param call grain.Linearization
---@return fun(tangents: table<integer, grain.Tensor>, create_graph: boolean): grain.Tensor[]
local function push_forward(call)
   local us = {}
   for i, y in ipairs(call.ys) do
      us[i] =
         ops.zeros_like(y, { dtype = not y.dtype:find("float") and "float32" or nil, requires_grad = true })
   end
   local grads = modes.with("tangents", true, pull_back, call.ys, us, call.xs, true)
   return function(tangents, create_graph)
      return pull_back(grads, tangents, us, create_graph)
   end
end

--- The tangent of each of the inputs' tensors, in the order of `flatten`.
---@param inputs any[]
---@param tangents any[]
---@return grain.Tensor[]
local function match_tangents(inputs, tangents)
   local xs, like_xs = flatten("jvp", inputs)
   local marks, vs, seen = {}, {}, {}
   for i in ipairs(xs) do
      marks[i] = setmetatable({ i }, marks)
   end
   local function match(pattern, tangent)
      if getmetatable(pattern) == marks then
         local wanted = "shape " .. tables.shape_text(xs[pattern[1]].shape)
         local found = is_tensor(tangent) and "shape " .. tables.shape_text(tangent.shape)
            or errors.describe(tangent)
         if found ~= wanted then
            errors.raise("jvp: an input of %s needs a tangent of that shape, not %s", wanted, found)
         elseif vs[pattern[1]] then
            errors.raise("jvp: a table is among the inputs twice; pass a copy of it")
         end
         vs[pattern[1]] = tangent
      elseif check.is_plain(pattern) and not seen[pattern] then
         seen[pattern] = true
         for key, item in entries(pattern) do
            match(item, check.is_plain(tangent) and tangent[key] or nil)
         end
         seen[pattern] = nil
      end
   end
   match(like_xs(marks), tangents)
   return vs
end

--- Returns `fn(unpack(inputs))`, and how that changes as the inputs move along the tangents: the
--- Jacobian-vector product. If `fn` has several results, each of the two is a list.
---@param fn function|grain.Chain
---@param inputs any[]
---@param tangents any[] one like each input
---@return any y, any dy
function derivatives.jvp(fn, inputs, tangents)
   check.argument("jvp", "fn", fn, CALLABLE)
   check.argument("jvp", "inputs", inputs, ARGUMENTS)
   if #check.argument("jvp", "tangents", tangents, ARGUMENTS) ~= #inputs then
      errors.raise("jvp: there are %d inputs but %d tangents", #inputs, #tangents)
   end
   local vs = match_tangents(inputs, tangents)
   local call = linearize("jvp", function(xs)
      local results = pack(fn(check.results("jvp", xs, #xs)))
      return results.n > 1 and { unpack(results, 1, results.n) } or results[1]
   end, inputs)
   local create_graph, ys = call.is_recorded, {}
   for _, v in ipairs(vs) do
      create_graph = create_graph or (modes.get("grad") and v.requires_grad)
   end
   local dys = push_forward(call)(vs, create_graph)
   for i, y in ipairs(call.ys) do
      ys[i] = call.is_recorded and y or ops.detach(y)
   end
   return call.like_ys(ys), call.like_ys(dys)
end

--- Applies `linear` to each unit tensor of the shape of `model`. Each result has those along its first axis.
---@param model grain.Tensor
---@param linear fun(unit: grain.Tensor): grain.Tensor[]
---@param chunk_size? integer
---@return grain.Tensor[]
local function over_basis(model, linear, chunk_size)
   local places = ops.arange(model:numel(), { dtype = "int64", device = model.device })
   return vmap(function(place)
      return linear(ops.eq(places, place):view(model.shape):to(model.dtype))
   end, { chunk_size = chunk_size })(places)
end

--- The block of each result and each input, as results x inputs.
---@param call grain.Linearization
---@param o table
---@return grain.Tensor[][]
local function blocks_of(call, o)
   local blocks = {}
   if o.mode ~= "forward" then
      for i, y in ipairs(call.ys) do
         blocks[i] = over_basis(y, function(unit)
            return pull_back({ y }, { unit }, call.xs, call.is_recorded)
         end, o.chunk_size)
      end
      return blocks
   end
   local push = push_forward(call)
   for j, x in ipairs(call.xs) do
      local columns = over_basis(x, function(unit)
         return push({ [j] = unit }, call.is_recorded)
      end, o.chunk_size)
      for i, column in ipairs(columns) do
         blocks[i] = blocks[i] or {}
         blocks[i][j] = ops.movedim(column, 1, -1)
      end
   end
   return blocks
end

---@param who string
---@param fn function|grain.Chain
---@param x any
---@param o table
---@return any
local function jacobian(who, fn, x, o)
   local call = linearize(who, fn, x)
   local rows = blocks_of(call, o)
   for i, y in ipairs(call.ys) do
      for j, input in ipairs(call.xs) do
         local shape = y.shape
         rows[i][j] = ops.reshape(rows[i][j], table.move(input.shape, 1, input.ndim, y.ndim + 1, shape))
      end
      rows[i] = call.like_xs(rows[i])
   end
   return call.like_ys(rows)
end

--- The derivative of each element of `fn(x)` by each element of `x`, with the axes of the first and then
--- those of the second. For tables of tensors, it is a table like the result, of tables like `x`. Mode
--- "forward" is faster when `x` is much smaller than the result.
---@param fn function|grain.Chain
---@param x grain.Tensor|table
---@param options? table mode, chunk_size
---@return any
function derivatives.jacobian(fn, x, options)
   check.argument("jacobian", "fn", fn, CALLABLE)
   return (jacobian("jacobian", fn, x, check.options("jacobian", options, JACOBIAN)))
end

--- The second derivatives of a function that gives one number, with the axes of `x` twice over. For a table
--- of tensors, it is a table of tables.
---@param fn function|grain.Chain
---@param x grain.Tensor|table
---@param options? table chunk_size
---@return any
function derivatives.hessian(fn, x, options)
   check.argument("hessian", "fn", fn, CALLABLE)
   local function gradient(at)
      local xs, like_xs = flatten("hessian", at)
      local y = fn(at)
      if not is_tensor(y) or y:numel() ~= 1 then
         local found = is_tensor(y) and "shape " .. tables.shape_text(y.shape) or errors.describe(y)
         errors.raise("hessian: the function must return a tensor of one element, not %s", found)
      end
      return like_xs(pull_back({ y }, { ops.ones_like(y) }, xs, true))
   end
   return (jacobian("hessian", gradient, x, check.options("hessian", options, HESSIAN)))
end

return derivatives
