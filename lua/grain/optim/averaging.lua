-- A model whose weights are an average of another's over its training.

local Chain = require("grain.chain.base").Chain
local autograd = require "grain.autograd.autograd"
local check = require "grain.core.check"
local errors = require "grain.core.errors"
local members = require "grain.chain.members"
local ops = require "grain.tensor.ops"
local tables = require "grain.tensor.tables"

local OPTIONS = { decay = check.fraction(), use_buffers = check.boolean(false) }

--- A copy of a model, in its field `module`, whose weights are the mean of those that `update_parameters` has
--- seen. With `decay`, they are an exponential moving average. Buffers are copied, unless `use_buffers`.
---@class grain.AveragedModel: grain.Chain
local AveragedModel = Chain:extend("AveragedModel")

--- A half would lose the small updates, so the average of one is float32.
---@param model grain.Chain
---@param options? table decay, use_buffers
function AveragedModel:init(model, options)
   check.argument("AveragedModel", "model", model, members.CHAIN)
   self.options = check.options("AveragedModel", options, OPTIONS)
   local first = members.first_tensor(model)
   if not first then
      return errors.raise("AveragedModel: the model has no parameters")
   end
   self.module = model:clone()
   for _, parameter in ipairs(self.module:parameters()) do
      if parameter.dtype:find("float16") then
         self.module:to("float32")
      end
      parameter.requires_grad = false
   end
   self.n_averaged = members.buffer(ops.zeros({}, { dtype = "int64", device = first.device }))
end

--- Adds the model's present weights to the average. It can be part of a compiled step.
---@param model grain.Chain
---@return grain.Chain self
function AveragedModel:update_parameters(model)
   local who = "update_parameters"
   members.check_self(who, self, AveragedModel)
   local averages, names = members.tensors(self.module)
   local values, their_names = members.tensors(check.argument(who, "model", model, members.CHAIN))
   for i = 1, math.max(#names, #their_names) do
      if
         names[i] ~= their_names[i]
         or tables.shape_text(averages[i].shape) ~= tables.shape_text(values[i].shape)
      then
         errors.raise(
            "%s: the model differs from the one that is averaged, at '%s'",
            who,
            names[i] or their_names[i]
         )
      end
   end
   local o, count = self.options, self.n_averaged:to("float64")
   local share = o.decay and count:eq(0):to("float64"):clamp(1 - o.decay) or 1 / (count + 1)
   autograd.with_grad(false, function()
      for i, average in ipairs(averages) do
         if average.dtype:find("float") and (o.use_buffers or members.role(average) == "parameter") then
            average:lerp_(values[i]:to(average.device), share:to(average.device))
         else
            average:copy_(values[i])
         end
      end
      self.n_averaged:add_(1)
   end)
   return self
end
jit.off(AveragedModel.update_parameters, true) -- a JIT trace would keep its closure alive, and so the model

---@param ... any
---@return any ...
function AveragedModel:forward(...)
   return self.module(...)
end

return { AveragedModel = AveragedModel }
