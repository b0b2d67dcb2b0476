-- Inferring shapes, by running a program on tensors that have no data.

local autograd = require "grain.autograd.autograd"
local errors = require "grain.core.errors"
local evaluation = require "grain.symbol.evaluation"
local graph = require "grain.symbol.graph"
local handles = require "grain.ffi.handles"
local ops = require "grain.tensor.ops"
local rules = require "grain.symbol.rules"
local schemas = require "grain.ffi.schemas"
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
---@return grain.Tensor?
local function placeholder_for(x)
   return settle({ shape = x.shape, dtype = x.dtype })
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
   local schema, model = schemas.of(node.op), first_known(node, fetch)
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

--- Returns the form of each variable by name, and the outputs' shapes.
---@param who string
---@param program grain.Program
---@param given table<string, { shape?: integer[], dtype?: string }>
---@return table<string, grain.Form>, integer[][]
function shapes.infer(who, program, given)
   local forms, leaves = {}, {}
   local function form_at(ref, result)
      return leaves[program.positions[ref.node]] or { tensor = result(ref) }
   end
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
   local function step(run, i, result)
      local node, name = program.nodes[i], program.names[i]
      if node.op == "variable" or node.op == "constant" then
         local own = node.op == "variable" and given[name] or NONE
         if own.shape and not unify(own.shape, node.shape) then
            errors.raise("it was given shape %s, but has shape %s", text(own.shape), text(node.shape))
         end
         leaves[i] = { shape = unify(own.shape, node.shape), dtype = own.dtype or node.dtype }
         forms[name] = node.op == "variable" and leaves[i] or forms[name]
         return
      end
      local function fetch(ref)
         return form_at(ref, result)
      end
      if not graph.SPECIAL[node.op] then
         deduce(node, fetch)
      end
      -- A variable's shape may be known only now, at its first use.
      local model = first_known(node, fetch)
      local args = graph.map(node.args, graph.is_ref, function(ref)
         local position, x = program.positions[ref.node], tensor_for(fetch(ref), ref, model)
         if leaves[position] then
            run:supply(position, { x })
         end
         return x
      end, graph.parameters_of(node.op))
      if node.op == "custom" then -- its Lua code may do anything with a tensor, so it gets real ones
         local results = evaluation.custom(graph.map(args, handles.is_tensor, zeros_for))
         run:supply(i, graph.map(results, handles.is_tensor, placeholder_for))
      elseif node.op == "grad" then
         run:supply(i, args.wrt)
      else
         run:apply(i)
      end
   end
   local function shape_of(ref, result)
      return tensor_for(form_at(ref, result), ref).shape
   end
   evaluation.prepare(program)
   return forms, autograd.with_grad(true, evaluation.each, who, program, { device = "meta" }, step, shape_of)
end

--- Whether an error of `infer` says only that a shape depends on values, as that of x[mask] does.
---@param problem any
---@return boolean
function shapes.needs_values(problem)
   return tostring(problem):find(NEEDS_VALUES, 1, true) ~= nil
end

return shapes
