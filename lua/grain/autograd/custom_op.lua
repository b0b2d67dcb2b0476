-- Ops whose forward and backward are written in Lua.

local autograd = require "grain.autograd.autograd"
local check = require "grain.core.check"
local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local gradients = require "grain.ffi.gradients"
local handles = require "grain.ffi.handles"
local invoke = require "grain.ffi.invoke"
local modes = require "grain.ffi.modes"
local pack = require "grain.core.pack"
local scopes = require "grain.tensor.scope"
local tables = require "grain.tensor.tables"
local upcalls = require "grain.core.upcalls"

jit.off(true, true) -- a trace would keep this module's closures alive, and the tensors that they hold

local is_tensor = handles.is_tensor

local DEFINITION = {
   name = check.required(check.string()),
   forward = check.required(check.callable()),
   backward = check.required(check.callable()),
}

--- The latest op of each name, for symbols to find.
---@type table<string, function>
local by_name = {}

--- The tensors that each context is saving, or has been given back.
---@type table<table, grain.Tensor[]>
local saved_by = setmetatable({}, { __mode = "k" })

--- What `forward` and `backward` share. It may also hold any fields of the op's own.
---@class grain.Context
local Context = {}
local context_meta = { __name = "context", __index = Context }

--- Saves tensors for `backward`, which raises if one was changed in place meanwhile.
---@param ... grain.Tensor
function Context:save(...)
   local saved = saved_by[self] or errors.raise("save: call it as ctx:save(x), inside forward")
   for i = 1, select("#", ...) do
      saved[#saved + 1] = check.argument("save", "each argument", (select(i, ...)), check.tensor())
   end
end

---@return grain.Tensor ...
function Context:saved()
   return unpack(saved_by[self] or errors.raise("saved: call it as ctx:saved(), inside backward"))
end

--- The tensors among some values, and the position of each.
---@param values table
---@return grain.Tensor[], integer[]
local function tensors_among(values)
   local tensors, positions = {}, {}
   for i = 1, values.n do
      if is_tensor(values[i]) then
         tensors[#tensors + 1], positions[#positions + 1] = values[i], i
      end
   end
   return tensors, positions
end

--- `backward` could give no gradient to a tensor in a table, so one that needs it is refused.
---@param op table
---@param arguments table
local function check_tables(op, arguments)
   for i = 1, modes.get("grad") and arguments.n or 0 do
      for _, item in entries(check.is_plain(arguments[i]) and arguments[i] or {}) do
         if is_tensor(item) and item.requires_grad then
            errors.raise(
               "%s: argument %d is a table with a tensor that requires a gradient; pass that tensor as an "
                  .. "argument of its own, or detach it",
               op.name,
               i
            )
         end
      end
   end
end

--- Raises if `backward` seems to have left out the nil for an argument that is no tensor, which moves the
--- later gradients to the wrong arguments. A gradient for a number is otherwise ignored, since the same op
--- may take a tensor there in another call.
---@param op table
---@param returned table
---@param positions integer[]
---@param needs_grad boolean[]
local function check_not_shifted(op, returned, positions, needs_grad)
   local stray
   for i, position in ipairs(positions) do
      for other = (positions[i - 1] or 0) + 1, position - 1 do
         stray = stray or (is_tensor(returned[other]) and other)
      end
      if stray and returned[position] == nil and (needs_grad[i] or position > returned.n) then
         errors.raise(
            "%s: backward returned a gradient for argument %d, which is not a tensor, and none for "
               .. "argument %d; return nil in the place of each argument that is not a tensor",
            op.name,
            stray,
            position
         )
      end
   end
end

--- Makes what the engine calls with the outputs' gradients and the saved tensors. It must not
--- hold the inputs, whose memory may go before backward.
---@param op table
---@param ctx grain.Context
---@param shapes string[]
---@param positions integer[]
---@param needs_grad boolean[]
---@return fun(grads: grain.Tensor[], saved: grain.Tensor[]): table
local function answerer(op, ctx, shapes, positions, needs_grad)
   return function(grads, saved)
      saved_by[ctx] = saved
      local returned, answers = pack(op.backward(ctx, unpack(grads))), {}
      saved_by[ctx] = nil
      check_not_shifted(op, returned, positions, needs_grad)
      for i, position in ipairs(positions) do
         local grad = returned[position]
         local found = is_tensor(grad) and "shape " .. tables.shape_text(grad.shape) or errors.describe(grad)
         if grad ~= nil and found ~= "shape " .. shapes[i] then
            errors.raise(
               "%s: backward returned %s for argument %d, which has shape %s",
               op.name,
               found,
               position,
               shapes[i]
            )
         end
         answers[i] = grad
      end
      return answers
   end
end

--- Makes a differentiable function. `forward(ctx, ...)` runs without recording. `backward(ctx, ...)`
--- takes a gradient for each tensor that forward returned, and returns one, or nil, for each argument.
---@param definition { name: string, forward: function, backward: function }
---@return function
local function custom_op(definition)
   local op = check.options("custom_op", definition, DEFINITION)
   by_name[op.name] = function(...)
      check_tables(op, pack(...))
      local ctx, saved, shapes, needs_grad = setmetatable({}, context_meta), {}, {}, {}
      saved_by[ctx], scopes.holders[ctx] = saved, true
      if upcalls.tracer then
         upcalls.tracer.uses(op, op.name)
      end
      local results = pack(autograd.no_grad(op.forward, ctx, ...))
      saved_by[ctx] = nil
      local inputs, positions = tensors_among(pack(...))
      local outputs, places = tensors_among(results)
      if #outputs == 0 then
         errors.raise("%s: forward returned no tensor", op.name)
      end
      for i, x in ipairs(modes.get("grad") and inputs or {}) do
         shapes[i], needs_grad[i] = tables.shape_text(x.shape), x.requires_grad
      end
      for i, y in
         ipairs(
            gradients.record_custom(inputs, outputs, saved, answerer(op, ctx, shapes, positions, needs_grad))
         )
      do
         results[places[i]] = y
         if invoke.listener then
            invoke.listener("custom_result", y, outputs[i])
         end
      end
      return unpack(results, 1, results.n)
   end
   return by_name[op.name]
end

---@param name string
---@return function?
local function find(name)
   return by_name[name]
end

return { custom_op = custom_op, find = find }
