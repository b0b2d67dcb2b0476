-- Reading a classifier's output and its labels, for metrics.

local errors = require "grain.core.errors"
local native = require "grain.ffi.native"
local tables = require "grain.tensor.tables"

local shape_text = tables.shape_text

local predictions = {}

---@class grain.Predictions
---@field who string
---@field form "classes"|"binary"|"indices" a score for each class, one for class 1, or the class itself
---@field scores grain.Tensor one row, or one element, for each label
---@field labels grain.Tensor a vector
---@field classes number math.huge if unknown
---@field options table

---@param who string
---@param output grain.Tensor
---@param labels grain.Tensor
---@param options table ignore_index, axis, threshold
---@return grain.Predictions
function predictions.read(who, output, labels, options)
   local count, wanted = labels:numel(), shape_text(labels.shape)
   local p = { who = who, labels = labels:detach():reshape(count), options = options }
   if shape_text(output.shape) == wanted then
      p.form = (output.dtype:find("float") or output.dtype == "bool") and "binary" or "indices"
      p.scores, p.classes = output:detach():reshape(count), p.form == "binary" and 2 or math.huge
      return p
   end
   local rest, classes = output.shape, output.ndim > 0 and output:size(options.axis) or 0
   local axis = options.axis % (output.ndim + 1)
   if classes == 0 then
      errors.raise("%s: scores of shape %s have no classes", who, shape_text(rest))
   elseif table.remove(rest, axis) and shape_text(rest) ~= wanted then
      errors.raise(
         "%s: scores of shape %s need labels of shape %s, not %s",
         who,
         shape_text(output.shape),
         shape_text(rest),
         wanted
      )
   end
   local rows = output:detach():unsqueeze(-1):transpose(axis, -1)
   p.form, p.classes = classes == 1 and "binary" or "classes", math.max(classes, 2)
   p.scores = rows:reshape(classes == 1 and { count } or { count, classes })
   return p
end

---@param x grain.Tensor
---@return boolean
local function is_zeros_and_ones(x)
   return x:eq(0):sum():item() + x:eq(1):sum():item() == x:numel()
end

--- The axis along which a tensor is one-hot, if any: the given one or else, as in images, the second.
---@param x grain.Tensor
---@param axis integer
---@return integer?
function predictions.one_hot_axis(x, axis)
   for _, candidate in ipairs(is_zeros_and_ones(x) and { axis, axis == -1 and 2 or nil } or {}) do
      if x:size(candidate) > 1 and x:eq(1):sum(candidate):eq(1):all():item() then
         return candidate
      end
   end
end

--- How far from 1 probabilities may add up. Whatever their dtype is now, they may have been computed in half
--- precision, or written to a file with a few digits.
local ROUNDING = 1e-2

--- Whether each row has no negative number, and adds up to 1.
---@param x grain.Tensor
---@param axis integer
---@return grain.Tensor
local function are_probabilities(x, axis)
   return (x:to("float32"):sum(axis) - 1):abs():lt(ROUNDING):logical_and(x:min(axis):ge(0))
end

--- Like `read`, for labels that give each class a probability. The likeliest is the class, and a row of
--- zeros is ignored.
---@param who string
---@param output grain.Tensor
---@param labels grain.Tensor in the output's shape
---@param options table
---@param needs_one_hot? boolean
---@return grain.Predictions
function predictions.of_rows(who, output, labels, options, needs_one_hot)
   local axis = options.axis
   labels = labels.dtype:find("float") and labels or labels:to("float32")
   local is_empty = labels:eq(0):all(axis)
   local is_valid = are_probabilities(labels, axis):logical_or(is_empty):all():item()
   if not is_valid or (needs_one_hot and not is_zeros_and_ones(labels)) then
      errors.raise(
         "%s: labels in the shape of the scores must be one-hot%s",
         who,
         needs_one_hot and "" or ", or probabilities"
      )
   end
   local classes = labels:argmax(axis):masked_fill(is_empty, options.ignore_index)
   return (
      predictions.read(who, output.dtype:find("float") and output or output:to("float32"), classes, options)
   )
end

--- Calls `visit(label, index)` for each label that is not ignored. Both count from 0.
---@param p grain.Predictions
---@param visit fun(label: integer, index: integer)
function predictions.each(p, visit)
   local labels = native.values(p.labels)
   for i = 0, p.labels:numel() - 1 do
      local label = labels[i]
      if label ~= p.options.ignore_index then
         if label < 0 or label >= p.classes or label % 1 ~= 0 then
            local range = p.classes < math.huge and "one of 0.." .. p.classes - 1 or "a class"
            errors.raise(
               "%s: label %s at position %d is not %s (labels count from 0)",
               p.who,
               label,
               i + 1,
               range
            )
         end
         visit(label, i)
      end
   end
end

--- Calls `visit(label, predicted)` for each label that is not ignored.
---@param p grain.Predictions
---@param visit fun(label: integer, predicted: integer)
function predictions.each_choice(p, visit)
   local values, threshold =
      native.values(p.form == "classes" and p.scores:argmax(2) or p.scores), p.options.threshold
   predictions.each(p, function(label, i)
      local value = values[i]
      if p.form ~= "binary" and value < 0 then
         errors.raise("%s: the prediction %s at position %d is not a class", p.who, value, i + 1)
      elseif p.form ~= "binary" then
         return visit(label, value)
      elseif not threshold and (value < 0 or value > 1) then
         errors.raise(
            "%s: the score %g at position %d is not a probability; for logits, set threshold = 0",
            p.who,
            value,
            i + 1
         )
      end
      visit(label, value > (threshold or 0.5) and 1 or 0)
   end)
end

--- The scores, which must have an axis of classes.
---@param p grain.Predictions
---@return grain.Tensor
function predictions.rows(p)
   if p.form ~= "classes" then
      errors.raise(
         "%s: this needs a score for each of at least two classes, on an axis that the labels lack",
         p.who
      )
   end
   return p.scores
end

--- The scores as log-probabilities, whether they are logits or probabilities. Probabilities are not
--- normalised again, which would break their ties. A small batch of logits may look like probabilities by
--- chance, so the tally remembers that it has seen logits.
---@param p grain.Predictions
---@param dtype string
---@param tally table
---@return grain.Tensor
function predictions.log_probabilities(p, dtype, tally)
   local rows = predictions.rows(p)
   tally.has_logits = tally.has_logits or not are_probabilities(rows, 2):all():item()
   return tally.has_logits and rows:to(dtype):log_softmax(2) or rows:to(dtype):log()
end

return predictions
