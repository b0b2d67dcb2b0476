-- Inferring shapes, by replaying a program on tensors that have no data.

local autograd = require "grain.autograd.autograd"
local errors = require "grain.core.errors"
local graph = require "grain.symbol.graph"
local handles = require "grain.ffi.handles"
local ops = require "grain.tensor.ops"
local replay = require "grain.symbol.replay"
local rules = require "grain.symbol.rules"
local symbols = require "grain.ffi.symbols"
local tables = require "grain.tensor.tables"

local shapes = {}

--- What is known of a variable.
---@class grain.Form
---@field shape? integer[] -1 is a size not yet known
---@field dtype? string
---@field init? fun(x: grain.Tensor) the first values that its first user suggests
---@field tensor? grain.Tensor its placeholder, once the shape is whole

local NONE, NEEDS_VALUES = {}, "the shape of its result depends on a tensor's values"

---@param shape integer[]
---@return string
local function text(shape)
   return (tables.shape_text(shape):gsub("%-1", "?"))
end
shapes.text = text

--- The shape that fits both, or nil.
---@param a integer[]?
---@param b integer[]?
---@return integer[]?
local function unify(a, b)
   if not (a and b) or #a ~= #b then
      return not (a and b) and (a or b) or nil
   end
   local shape = {}
   for i = 1, #a do
      if a[i] ~= b[i] and a[i] ~= -1 and b[i] ~= -1 then
         return nil
      end
      shape[i] = math.max(a[i], b[i])
   end
   return shape
end

--- Floats ask for gradients, since some ops check more when they will be differentiated.
---@param form grain.Form
---@return grain.Tensor?
local function settle(form)
   if not form.tensor and form.shape and math.min(0, unpack(form.shape)) == 0 then
      form.dtype = form.dtype or "float32"
      form.tensor = symbols.placeholder(form.shape, form.dtype)
      form.tensor.requires_grad = form.dtype:find("float") ~= nil
   end
   return form.tensor
end

---@param x grain.Tensor
---@return grain.Form
local function form_of(x)
   return x.device == "meta" and { tensor = x } or { shape = x.shape, dtype = x.dtype }
end

---@param node grain.Node
---@param fetch fun(ref: grain.Ref): grain.Form
---@return grain.Tensor?
local function first_known(node, fetch)
   for _, ref in ipairs(node.inputs) do
      if settle(fetch(ref)) then
         return fetch(ref).tensor
      end
   end
end

--- Completes the shapes of a node's inputs from what its layer and its op imply.
---@param node grain.Node
---@param fetch fun(ref: grain.Ref): grain.Form
local function deduce(node, fetch)
   local schema, model = symbols.schema(node.op), first_known(node, fetch)
   local known, own = { model and model.shape }, rules.by_op[node.op] or NONE
   for i, name in ipairs(model and schema or NONE) do
      local form = graph.is_ref(node.args[name]) and fetch(node.args[name])
      if form and model then
         local rule = own[name] or (i == 2 and own["*"]) or (schema.elementwise and rules.elementwise) or NONE
         local shape, asked = form.tensor and form.tensor.shape or form.shape, (node.shapes or NONE)[name]
         if shape and asked and not unify(shape, asked) then
            errors.raise("'%s' has shape %s, but the layer needs %s", name, text(shape), text(asked))
         elseif not settle(form) and (i == 1 or known[schema[1]] or schema.elementwise) then
            shape = unify(shape, asked)
            form.shape = unify(shape, rule.shape and rule.shape(known, node.args)) or shape
            local dtype = rule.wide and model.dtype:find("float16") and "float32" or model.dtype
            form.dtype = form.dtype or rule.dtype or (dtype:find("float") and dtype or nil)
         end
         form.init, known[name] = form.init or rule.init, settle(form) and form.tensor.shape
      end
   end
end

---@param x grain.Tensor
---@return grain.Tensor
local function zeros_for(x)
   return ops.zeros(x.shape, { dtype = x.dtype })
end

---@param node grain.Node
---@param args table
---@return grain.Tensor[]
local function results_of(node, args)
   if node.op == "grad" then
      return args.wrt
   elseif node.op == "custom" then -- its Lua code may do anything with a tensor, so it gets real ones
      args = graph.map(args, handles.is_tensor, zeros_for)
   end
   local ok, results = pcall(replay.apply, node, args, NONE)
   if not ok and tostring(results):find("has no values to read", 1, true) then
      errors.raise("%s: %s", node.op, NEEDS_VALUES)
   end
   return (errors.propagate(ok, results))
end

--- Returns the form of each variable by name, and the outputs' shapes.
---@param who string
---@param program grain.Program
---@param given table<string, { shape?: integer[], dtype?: string }>
---@return table<string, grain.Form>, integer[][]
function shapes.infer(who, program, given)
   local forms = {}
   local function tensor_for(form, ref, model)
      if not settle(form) then
         errors.raise(
            "cannot infer the shape of '%s'%s%s; give it",
            graph.name_of(program, ref),
            form.shape and " (" .. text(form.shape) .. ")" or "",
            model and " from an input of shape " .. text(model.shape) or ""
         )
      end
      return form.tensor
   end
   local function step(node, name, fetch)
      if node.op == "variable" or node.op == "constant" then
         local own = node.op == "variable" and given[name] or NONE
         if own.shape and not unify(own.shape, node.shape) then
            errors.raise("it was given shape %s, but has shape %s", text(own.shape), text(node.shape))
         end
         local form = { shape = unify(own.shape, node.shape), dtype = own.dtype or node.dtype }
         forms[name] = node.op == "variable" and form or forms[name]
         return { form }
      elseif not graph.SPECIAL[node.op] then
         deduce(node, fetch)
      end
      local model = first_known(node, fetch)
      local args = graph.map(node.args, graph.is_ref, function(ref)
         return tensor_for(fetch(ref), ref, model)
      end, graph.parameters_of(node.op))
      local results = {}
      for i, y in ipairs(results_of(node, args)) do
         results[i] = form_of(y)
      end
      return results
   end
   local outputs = autograd.with_grad(true, replay.each, who, program, step)
   for i, form in ipairs(outputs) do
      outputs[i] = tensor_for(form, program.outputs[i]).shape
   end
   return forms, outputs
end

--- Whether an error of `infer` says only that a shape depends on values, as that of x[mask] does.
---@param problem any
---@return boolean
function shapes.needs_values(problem)
   return tostring(problem):find(NEEDS_VALUES, 1, true) ~= nil
end

return shapes
