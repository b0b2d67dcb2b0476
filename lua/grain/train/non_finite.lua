-- Reporting NaNs and infinities in the loss, the gradients, or the tensors that a checkpoint would hold.

local check = require "grain.core.check"
local errors = require "grain.core.errors"
local members = require "grain.chain.members"
local optimizer = require "grain.optim.optimizer"

jit.off(true, true) -- a JIT trace would keep this module's closures alive, and the tensors that they hold

local non_finite = {}

local ADVICE = "grain.detect_anomaly names the first op to give a NaN"

---@param t grain.Training
---@param subject string
---@param is_nan boolean
---@param batch integer
function non_finite.raise(t, subject, is_nan, batch)
   errors.raise(
      "fit: %s is %s at batch %d of epoch %d; check the data, lower the learning rate (now %g) "
         .. "or set clip_norm. %s",
      subject,
      is_nan and "NaN" or "infinite",
      batch,
      #t.history + 1,
      t.config.optimizer.lr,
      ADVICE
   )
end

--- Re-raises an update's error. One about a non-finite loss or gradient gains the batch, epoch and advice.
---@param t grain.Training
---@param problem any
---@param batch integer
function non_finite.propagate(t, problem, batch)
   local text = type(problem) == "string" and problem or ""
   local loss = text:match("the loss must be finite, not (%S+)")
   local position, gradient = text:match("the gradient of parameter (%d+) is (%a+)")
   if loss then
      non_finite.raise(t, "the loss", loss == "nan", batch)
   elseif position then
      local _, _, names = members.tensors(t.model)
      local own = names[optimizer.parameters(t.config.optimizer)[tonumber(position)]]
      local subject = own and ("'%s'"):format(own[1]) or "parameter " .. position
      non_finite.raise(t, "the gradient of " .. subject, gradient == "NaN", batch)
   end
   error(problem, 0)
end

--- How many elements are not finite, in each tensor that has any.
---@param t grain.Training
---@return table<string, integer>
function non_finite.count_non_finite(t)
   local counts, opt = {}, t.config.optimizer
   local function count(name, x)
      local sum = x.dtype:find("float") and x:detach():sum():item() or 0
      if sum - sum ~= 0 then
         counts[name] = (counts[name] or 0) + x:numel() - x:isfinite():sum():item()
      end
   end
   local tensors, names = members.tensors(t.model)
   for i, x in ipairs(tensors) do
      count((members.role(x) == "buffer" and "the buffer '%s'" or "the parameter '%s'"):format(names[i]), x)
   end
   for _, x in ipairs(optimizer.parameters_outside(opt, t.model)) do
      count("a parameter outside the model", x)
   end
   for _, x in ipairs(optimizer.state_tensors(opt)) do
      count("the optimizer's state", x)
   end
   return counts
end

--- Raises instead of replacing a good checkpoint with one that has NaNs or infinities. Those present from the
--- start, as in a mask, are intentional and allowed.
---@param t grain.Training
function non_finite.check_before_saving(t)
   local counts = non_finite.count_non_finite(t)
   for _, name in ipairs(check.names(counts)) do
      if counts[name] > (t.non_finite_counts[name] or 0) then
         errors.raise(
            "fit: %s is NaN or infinite after step %d, so %s is left as it was. %s",
            name,
            t.steps,
            t.config.checkpoint,
            ADVICE
         )
      end
   end
end

return non_finite
