-- A built-in metric's meter. Labels in the shape of the output may mean three things: a yes or no for each
-- element, several labels for each sample, or one class in one-hot form.
--
-- A batch of multi-label data may happen to look one-hot. So a meter keeps a tally for each reading that is
-- still possible, and chooses when it is asked for its value, which then does not depend on the batches.

local check = require "grain.core.check"
local errors = require "grain.core.errors"
local predictions = require "grain.metrics.predictions"
local tables = require "grain.tensor.tables"

--- The metric over the batches so far.
---@class grain.Meter
---@field add fun(output: any, target: any, samples: number)
---@field value fun(): any
---@field write fun(put: fun(number: number))
---@field read fun(take: fun(): number)

---@class grain.MeterState
---@field who string
---@field kind grain.MetricKind
---@field options table
---@field task? string what such labels are known to mean
---@field thresholded? boolean the user has given a threshold, which one-hot labels would not need
---@field plain table the tally of class labels, or of every element as a yes or no
---@field one_hot table the tally of the rows as classes
---@field by_label table[] a tally for each label, if the metric is a mean over them
---@field seen table<string, boolean> by the names in FACTS

--- What a meter may have seen: labels in the output's shape; among those, rows that are not one-hot; scores
--- that are not probabilities, with no threshold; and more than two axes, with no `axis` to go by.
local FACTS = { "rows", "not_one_hot", "logits", "no_axis" }

--- Starts the numbers of a meter that has seen labels in the output's shape. No tally starts with it.
local ROWS_MARK = -math.huge

---@param m grain.MeterState
local function refuse_logits(m)
   if m.seen.logits and m.seen.not_one_hot then
      errors.raise("%s: some scores are not probabilities; for logits, set threshold = 0", m.who)
   end
end

--- Only a tally of predicted classes has more than two.
---@param m grain.MeterState
---@return boolean
local function is_yes_or_no(m)
   return (m.plain.classes or 2) <= 2
end

---@param m grain.MeterState
local function refuse_unknown_axis(m)
   if m.seen.no_axis and m.seen.not_one_hot and m.options.average and is_yes_or_no(m) then
      errors.raise(
         "%s: labels with more than two axes may be masks, or several labels on one axis; "
            .. 'set task = "binary" or "multilabel"',
         m.who
      )
   end
end

---@param m grain.MeterState
---@param output grain.Tensor
---@param labels grain.Tensor
local function add_as_one_hot(m, output, labels)
   local is_scored = output.dtype:find("float") ~= nil
   local is_possible = not (m.seen.not_one_hot or m.task or m.thresholded)
   local axis = is_possible and predictions.one_hot_axis(labels, m.options.axis)
   if not axis or not (is_scored or predictions.one_hot_axis(output, axis) == axis) then
      m.seen.not_one_hot = true
      return
   end
   m.kind.add(m.one_hot, predictions.of_rows(m.who, output, labels, check.merge(m.options, { axis = axis })))
   if m.kind.options.threshold and not m.options.threshold then
      m.seen.logits = m.seen.logits or output:lt(0):any():item() or output:gt(1):any():item()
   end
end

---@param m grain.MeterState
---@param output grain.Tensor
---@param labels grain.Tensor
local function add_by_label(m, output, labels)
   local axis = m.options.axis
   if output.ndim > 2 and axis == -1 and m.task ~= "multilabel" then
      m.seen.no_axis = true
      if output.dtype:find("float") then -- predicted classes may yet turn out to be more than two
         refuse_unknown_axis(m)
      end
      return
   end
   for i = 1, output:size(axis) do
      m.by_label[i] = m.by_label[i] or {}
      local p = predictions.read(m.who, output:narrow(axis, i, 1), labels:narrow(axis, i, 1), m.options)
      m.kind.add(m.by_label[i], p)
   end
end

--- Whether the labels have the output's shape, with room for several in each sample. Masks of one channel,
--- and a column, have not.
---@param m grain.MeterState
---@param output grain.Tensor
---@param labels grain.Tensor
---@return boolean
local function has_rows(m, output, labels)
   return m.task ~= "binary"
      and output.ndim > 1
      and output:numel() > 0
      and tables.shape_text(output.shape) == tables.shape_text(labels.shape)
      and output:size(m.options.axis) > 1
      and (m.task ~= nil or output.ndim ~= 4 or output:size(2) > 1)
end

---@param m grain.MeterState
---@param output grain.Tensor
---@param labels grain.Tensor
local function add(m, output, labels)
   if not has_rows(m, output, labels) then
      return m.kind.add(m.plain, predictions.read(m.who, output, labels, m.options))
   elseif m.task == "multiclass" then
      return m.kind.add(m.plain, predictions.of_rows(m.who, output, labels, m.options, m.kind.needs_one_hot))
   end
   m.seen.rows = true
   add_as_one_hot(m, output, labels)
   refuse_logits(m)
   if not m.seen.logits then
      m.kind.add(m.plain, predictions.read(m.who, output, labels, m.options))
      if m.kind.is_by_label and m.kind.is_by_label(m.options) and is_yes_or_no(m) then
         add_by_label(m, output, labels)
      end
   end
end

---@param m grain.MeterState
---@return any
local function value(m)
   refuse_logits(m)
   refuse_unknown_axis(m)
   if m.seen.rows and not m.seen.not_one_hot then
      return m.kind.value(m.one_hot, m.options)
   elseif m.seen.rows and m.kind.of_labels and is_yes_or_no(m) then
      return m.kind.of_labels(m.plain, m.by_label, m.options)
   end
   return m.kind.value(m.plain, m.options)
end

---@param m grain.MeterState
---@param put fun(number: number)
local function write(m, put)
   if m.seen.rows then
      put(ROWS_MARK)
      for _, fact in ipairs(FACTS) do
         put(m.seen[fact] and 1 or 0)
      end
      m.kind.write(m.one_hot, put)
      put(#m.by_label)
      for _, tally in ipairs(m.by_label) do
         m.kind.write(tally, put)
      end
   end
   m.kind.write(m.plain, put)
end

---@param m grain.MeterState
---@param take fun(): number
local function read(m, take)
   local first = take() --[[@as number?]]
   if first == ROWS_MARK then
      for _, fact in ipairs(FACTS) do
         m.seen[fact] = take() ~= 0 or m.seen[fact]
      end
      m.kind.read(m.one_hot, take)
      for i = 1, take() do
         m.by_label[i] = m.by_label[i] or {}
         m.kind.read(m.by_label[i], take)
      end
      first = nil
   end
   m.kind.read(m.plain, function()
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
   ---@type grain.MeterState
   local m = {
      who = who,
      kind = kind,
      options = options,
      task = options.task or (not kind.options.task and "multiclass") or known.task,
      thresholded = known.thresholded,
      plain = {},
      one_hot = {},
      by_label = {},
      seen = {},
   }
   return {
      add = function(output, labels)
         check.argument(who, "output", output, check.tensor())
         add(m, output:detach(), check.argument(who, "labels", labels, check.tensor()):detach())
      end,
      value = function()
         return (value(m))
      end,
      write = function(put)
         write(m, put)
      end,
      read = function(take)
         read(m, take)
      end,
   }
end
