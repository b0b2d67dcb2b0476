-- The built-in metrics. Each accumulates batches in a tally, so its value does not depend on the batch size.

local check = require "grain.core.check"
local confusion = require "grain.metrics.confusion"
local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local native = require "grain.ffi.native"
local ops = require "grain.tensor.ops"
local predictions = require "grain.metrics.predictions"

---@class grain.MetricKind
---@field options table<string, grain.Rule>
---@field add fun(tally: table, p: grain.Predictions)
---@field value fun(tally: table, options: table): any
---@field write fun(tally: table, put: fun(number: number)) gives the tally as numbers
---@field read fun(tally: table, take: fun(): number) adds those numbers to a tally
---@field better? "min"|"max" none if the value is not a number
---@field needs_one_hot? boolean whether soft labels have no class that would do
---@field is_by_label? fun(options: table): boolean whether multi-label data needs a tally for each label
---@field of_labels? fun(pooled: table, by_label: table[], options: table): number the value for such data

local LABELS = { ignore_index = check.integer(-100), axis = check.integer(-1) }
local TASKS = check.merge(LABELS, { task = check.one_of({ "binary", "multiclass", "multilabel" }) })
local CHOICES = check.merge(TASKS, { threshold = check.number() })

---@type table<string, grain.MetricKind>
local kinds = {}

---@param tally table
---@param value number
local function add_to_mean(tally, value)
   tally.sum, tally.count = (tally.sum or 0) + value, (tally.count or 0) + 1
end

---@param tally table
---@return number
local function mean(tally)
   return (tally.sum or 0) / (tally.count or 0)
end

--- What the metrics that are means have in common, and those that count pairs of classes.
local MEAN = {
   value = mean,
   write = function(tally, put)
      put(tally.sum or 0)
      put(tally.count or 0)
   end,
   read = function(tally, take)
      tally.sum = (tally.sum or 0) + take()
      tally.count = (tally.count or 0) + take()
   end,
}
local PAIRS = { add = confusion.add, write = confusion.write, read = confusion.read }

kinds.accuracy = check.merge(MEAN, {
   options = CHOICES,
   better = "max",
   add = function(tally, p)
      predictions.each_choice(p, function(label, predicted)
         add_to_mean(tally, label == predicted and 1 or 0)
      end)
   end,
})

kinds.top_k = check.merge(MEAN, {
   options = check.merge(LABELS, { k = check.count(5) }),
   better = "max",
   -- Of equal scores the first class ranks higher, as in argmax. A NaN outranks everything.
   add = function(tally, p)
      local scores, classes = native.values(predictions.rows(p)), p.classes
      predictions.each(p, function(label, i)
         local own, ahead = scores[i * classes + label], 0
         for class = 0, classes - 1 do
            local score = scores[i * classes + class]
            ahead = ahead + ((score < own or (score == own and class >= label)) and 0 or 1)
         end
         add_to_mean(tally, ahead < p.options.k and 1 or 0)
      end)
   end,
})

kinds.perplexity = check.merge(MEAN, {
   options = LABELS,
   better = "min",
   needs_one_hot = true,
   value = function(tally)
      return math.exp(mean(tally))
   end,
   add = function(tally, p)
      local options = { ignore_index = p.options.ignore_index, reduction = "none" }
      local dtype = p.scores.dtype == "float64" and "float64" or "float32"
      local logs = predictions.log_probabilities(p, dtype, tally)
      local losses = native.values(ops.nll_loss(logs, p.labels, options))
      predictions.each(p, function(_, i)
         add_to_mean(tally, losses[i])
      end)
   end,
})

for name, share in entries({ precision = 0, f1 = 0.5, recall = 1 }) do
   kinds[name] = check.merge(PAIRS, {
      options = check.merge(CHOICES, { average = check.one_of({ "binary", "macro", "micro", "weighted" }) }),
      better = "max",
      value = function(tally, options)
         return (confusion.score(name, tally, share, options.average))
      end,
      is_by_label = function(options)
         return options.average == "macro" or options.average == "weighted"
      end,
      of_labels = function(merged, by_label, options)
         local tallies = by_label[1] and by_label or { merged }
         return (confusion.score_labels(name, tallies, share, options.average == "weighted"))
      end,
   })
end

kinds.confusion_matrix = check.merge(
   PAIRS,
   { options = check.merge(CHOICES, { names = check.strings() }), value = confusion.matrix }
)

--- The ROC AUC: the chance that a positive outscores a negative, with ties counting as half.
---@param positives number[]
---@param negatives number[]
---@return number
local function area(positives, negatives)
   table.sort(positives)
   table.sort(negatives)
   local below, up_to, wins = 0, 0, 0
   for _, score in ipairs(positives) do
      while up_to < #negatives and negatives[up_to + 1] <= score do
         up_to = up_to + 1
      end
      while below < up_to and negatives[below + 1] < score do
         below = below + 1
      end
      wins = wins + (below + up_to) / 2
   end
   return wins / (#positives * #negatives)
end

--- The mean over the classes of all these tallies, but for those without both a positive and a negative.
---@param tallies table[]
---@return number
local function mean_area(tallies)
   local areas = {}
   for _, tally in ipairs(tallies) do
      if tally.has_nan then
         return 0 / 0
      end
      for _, class in ipairs(tally) do
         if class[true][1] and class[false][1] then
            add_to_mean(areas, area(class[true], class[false]))
         end
      end
   end
   return mean(areas)
end

-- The tally lists the classes, each with the scores of its own samples and of the others.
kinds.auc = {
   options = TASKS,
   better = "max",
   add = function(tally, p)
      local width, first, scores = 1, 1, p.scores
      if p.form == "indices" then
         errors.raise("auc: this needs scores, not predicted classes of %s", scores.dtype)
      elseif p.form == "classes" then
         width, first, scores = p.classes, 0, predictions.log_probabilities(p, "float64", tally)
      end
      local values = native.values(scores)
      for column = 1, width do
         tally[column] = tally[column] or { [true] = {}, [false] = {} }
      end
      predictions.each(p, function(label, i)
         for column = 0, width - 1 do
            local score, list = values[i * width + column], tally[column + 1][label == first + column]
            list[#list + 1], tally.has_nan = score, tally.has_nan or score ~= score
         end
      end)
   end,
   value = function(tally)
      return (mean_area({ tally }))
   end,
   is_by_label = function()
      return true
   end,
   of_labels = function(merged, by_label)
      return (mean_area(by_label[1] and by_label or { merged }))
   end,
   write = function(tally, put)
      put(tally.has_nan and 1 or 0)
      put(#tally)
      for _, class in ipairs(tally) do
         for _, scores in ipairs({ class[true], class[false] }) do
            put(#scores)
            for _, score in ipairs(scores) do
               put(score)
            end
         end
      end
   end,
   read = function(tally, take)
      tally.has_nan = take() ~= 0 or tally.has_nan
      for column = 1, take() do
         tally[column] = tally[column] or { [true] = {}, [false] = {} }
         for _, scores in ipairs({ tally[column][true], tally[column][false] }) do
            for _ = 1, take() do
               scores[#scores + 1] = take()
            end
         end
      end
   end,
}

return { kinds = kinds, MEAN = MEAN }
