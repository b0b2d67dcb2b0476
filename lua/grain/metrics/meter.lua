-- A built-in metric's meter. Labels in the shape of the output may mean three things: a yes or no for each
-- element, several labels for each sample, or one class in one-hot form.
--
-- A batch of multi-label data may look one-hot by chance. So a meter keeps a tally for each meaning that is
-- still possible, and chooses only when asked for its value, which thus does not depend on the batching.

local check = require "grain.core.check"
local errors = require "grain.core.errors"
local predictions = require "grain.metrics.predictions"
local tables = require "grain.tensor.tables"

--- A metric's running value. A metric of the script's own has a meter with the same four public methods.
---@class grain.Meter
---@field who string
---@field kind grain.MetricKind
---@field options table
---@field task? string what such labels are known to mean
---@field thresholded? boolean the user has given a threshold, which one-hot labels would not need
---@field plain table the tally of class labels, or of every element as a yes or no
---@field one_hot table the tally of the rows as classes
---@field by_label table[] a tally for each label, if the metric is a mean over them
---@field seen table<string, boolean> by the names in FACTS
local Meter = {}
Meter.__index = Meter

--- What a meter may have seen: labels in the output's shape; among those, rows that are not one-hot; scores
--- that are not probabilities, with no threshold; and more than two axes, with no `axis` to go by.
local FACTS = { "rows", "not_one_hot", "logits", "no_axis" }

--- The first saved number of a meter that has seen labels in the output's shape. No tally starts with it.
local ROWS_MARK = -math.huge

function Meter:refuse_logits()
   if self.seen.logits and self.seen.not_one_hot then
      errors.raise("%s: some scores are not probabilities; for logits, set threshold = 0", self.who)
   end
end

--- Whether the task is binary. Only a tally of predicted class indices can have more than two classes.
---@return boolean
function Meter:is_yes_or_no()
   return (self.plain.classes or 2) <= 2
end

function Meter:refuse_unknown_axis()
   if self.seen.no_axis and self.seen.not_one_hot and self.options.average and self:is_yes_or_no() then
      errors.raise(
         "%s: labels with more than two axes may be masks, or several labels on one axis; "
            .. 'set task = "binary" or "multilabel"',
         self.who
      )
   end
end

---@param output grain.Tensor
---@param labels grain.Tensor
function Meter:add_as_one_hot(output, labels)
   local is_scored = output.dtype:find("float") ~= nil
   local is_possible = not (self.seen.not_one_hot or self.task or self.thresholded)
   local axis = is_possible and predictions.one_hot_axis(labels, self.options.axis)
   if not axis or not (is_scored or predictions.one_hot_axis(output, axis) == axis) then
      self.seen.not_one_hot = true
      return
   end
   self.kind.add(
      self.one_hot,
      predictions.of_rows(self.who, output, labels, check.merge(self.options, { axis = axis }))
   )
   if self.kind.options.threshold and not self.options.threshold then
      self.seen.logits = self.seen.logits or output:lt(0):any():item() or output:gt(1):any():item()
   end
end

---@param output grain.Tensor
---@param labels grain.Tensor
function Meter:add_by_label(output, labels)
   local axis = self.options.axis
   if output.ndim > 2 and axis == -1 and self.task ~= "multilabel" then
      self.seen.no_axis = true
      if output.dtype:find("float") then -- predicted classes may yet turn out to be more than two
         self:refuse_unknown_axis()
      end
      return
   end
   for i = 1, output:size(axis) do
      self.by_label[i] = self.by_label[i] or {}
      local p = predictions.read(self.who, output:narrow(axis, i, 1), labels:narrow(axis, i, 1), self.options)
      self.kind.add(self.by_label[i], p)
   end
end

--- Whether the labels have the output's shape, with room for several in each sample. Masks of one channel,
--- and a column, have not.
---@param output grain.Tensor
---@param labels grain.Tensor
---@return boolean
function Meter:has_rows(output, labels)
   return self.task ~= "binary"
      and output.ndim > 1
      and output:numel() > 0
      and tables.shape_text(output.shape) == tables.shape_text(labels.shape)
      and output:size(self.options.axis) > 1
      and (self.task ~= nil or output.ndim ~= 4 or output:size(2) > 1)
end

---@param output grain.Tensor
---@param labels grain.Tensor
function Meter:add(output, labels)
   output = check.argument(self.who, "output", output, check.tensor()):detach()
   labels = check.argument(self.who, "labels", labels, check.tensor()):detach()
   if not self:has_rows(output, labels) then
      return self.kind.add(self.plain, predictions.read(self.who, output, labels, self.options))
   elseif self.task == "multiclass" then
      return self.kind.add(
         self.plain,
         predictions.of_rows(self.who, output, labels, self.options, self.kind.needs_one_hot)
      )
   end
   self.seen.rows = true
   self:add_as_one_hot(output, labels)
   self:refuse_logits()
   if not self.seen.logits then
      self.kind.add(self.plain, predictions.read(self.who, output, labels, self.options))
      if self.kind.is_by_label and self.kind.is_by_label(self.options) and self:is_yes_or_no() then
         self:add_by_label(output, labels)
      end
   end
end

---@return any
function Meter:value()
   self:refuse_logits()
   self:refuse_unknown_axis()
   if self.seen.rows and not self.seen.not_one_hot then
      return self.kind.value(self.one_hot, self.options)
   elseif self.seen.rows and self.kind.of_labels and self:is_yes_or_no() then
      return self.kind.of_labels(self.plain, self.by_label, self.options)
   end
   return self.kind.value(self.plain, self.options)
end

---@param put fun(number: number)
function Meter:write(put)
   if self.seen.rows then
      put(ROWS_MARK)
      for _, fact in ipairs(FACTS) do
         put(self.seen[fact] and 1 or 0)
      end
      self.kind.write(self.one_hot, put)
      put(#self.by_label)
      for _, tally in ipairs(self.by_label) do
         self.kind.write(tally, put)
      end
   end
   self.kind.write(self.plain, put)
end

---@param take fun(): number
function Meter:read(take)
   local first = take() --[[@as number?]]
   if first == ROWS_MARK then
      for _, fact in ipairs(FACTS) do
         self.seen[fact] = take() ~= 0 or self.seen[fact]
      end
      self.kind.read(self.one_hot, take)
      for i = 1, take() do
         self.by_label[i] = self.by_label[i] or {}
         self.kind.read(self.by_label[i], take)
      end
      first = nil
   end
   self.kind.read(self.plain, function()
      local number = first or take()
      first = nil
      return number
   end)
end

---@param who string
---@param kind grain.MetricKind
---@param options table checked
---@param known { task?: string, thresholded?: boolean } as in the state
---@return grain.Meter
return function(who, kind, options, known)
   return setmetatable({
      who = who,
      kind = kind,
      options = options,
      task = options.task or (not kind.options.task and "multiclass") or known.task,
      thresholded = known.thresholded,
      plain = {},
      one_hot = {},
      by_label = {},
      seen = {},
   }, Meter)
end
