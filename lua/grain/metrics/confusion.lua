-- The confusion matrix, and the metrics computed from it: precision, recall and F1.

local check = require "grain.core.check"
local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local native = require "grain.ffi.native"
local predictions = require "grain.metrics.predictions"
local printing = require "grain.core.printing"

local MOST_CLASSES = 10000

local confusion = {}

--- The tally's `counts[label][predicted]` holds only the pairs that occur.
---@param tally table
---@param p grain.Predictions
function confusion.add(tally, p)
   local counts, highest = tally.counts or {}, p.classes < math.huge and p.classes - 1 or 1
   predictions.each_choice(p, function(label, predicted)
      counts[label] = counts[label] or {}
      counts[label][predicted] = (counts[label][predicted] or 0) + 1
      highest = math.max(highest, label, predicted)
   end)
   tally.counts, tally.classes = counts, math.max(tally.classes or 0, highest + 1)
end

---@param tally table
---@param put fun(number: number)
function confusion.write(tally, put)
   for label, row in entries(tally.counts or {}) do
      for predicted, count in entries(row) do
         put(count)
         put(label)
         put(predicted)
      end
   end
   put(0)
   put(tally.classes or 0)
end

---@param tally table
---@param take fun(): number
function confusion.read(tally, take)
   local counts, count, highest = tally.counts or {}, take(), -1
   while count ~= 0 do
      local label = check.argument("load", "a label", take(), check.whole())
      local predicted = check.argument("load", "a prediction", take(), check.whole())
      counts[label] = counts[label] or {}
      counts[label][predicted] = (counts[label][predicted] or 0) + count
      count, highest = take(), math.max(highest, label, predicted)
   end
   tally.counts, tally.classes = counts, math.max(tally.classes or 0, highest + 1, take())
end

---@class grain.ClassCounts
---@field class integer
---@field hits integer
---@field actual integer
---@field predicted integer

--- The classes that occur as a label or a prediction, in order.
---@param tally table
---@return grain.ClassCounts[]
local function margins(tally)
   local list, by_class = {}, {}
   local function of(class)
      if not by_class[class] then
         by_class[class] = { class = class, hits = 0, actual = 0, predicted = 0 }
         list[#list + 1] = by_class[class]
      end
      return by_class[class]
   end
   for label, row in entries(tally.counts) do
      of(label).hits = row[label] or 0
      for predicted, count in entries(row) do
         of(label).actual = of(label).actual + count
         of(predicted).predicted = of(predicted).predicted + count
      end
   end
   table.sort(list, function(a, b)
      return a.class < b.class
   end)
   return list
end

--- The weight of a class in each kind of average. Weighting by the divisor gives the micro average.
---@type table<string, fun(counts: grain.ClassCounts, divisor: number): number>
local WEIGHTS = {
   binary = function(counts)
      return counts.class == 1 and 1 or 0
   end,
   macro = function()
      return 1
   end,
   micro = function(_, divisor)
      return divisor
   end,
   weighted = function(counts)
      return counts.actual
   end,
}

--- Averages hits / (share * actual + (1 - share) * predicted) over the classes, taking 0 / 0 as 0.
--- A share of 0 gives precision, 1 recall, and a half F1.
---@param who string
---@param tally table
---@param share number
---@param average? string
---@return number
function confusion.score(who, tally, share, average)
   if average == "binary" and tally.classes > 2 then
      errors.raise('%s: average = "binary" needs two classes, not %d', who, tally.classes)
   end
   local weigh, sum, total = WEIGHTS[average or (tally.classes > 2 and "macro" or "binary")], 0, 0
   for _, counts in ipairs(margins(tally)) do
      local divisor = share * counts.actual + (1 - share) * counts.predicted
      local weight = weigh(counts, divisor)
      sum, total = sum + (divisor > 0 and weight * counts.hits / divisor or 0), total + weight
   end
   return total > 0 and sum / total or 0
end

--- The mean of that score for class 1 over several labels, each with a tally of its own.
---@param who string
---@param tallies table[]
---@param share number
---@param weighted boolean by how many samples have each label
---@return number
function confusion.score_labels(who, tallies, share, weighted)
   local sum, total = 0, 0
   for _, tally in ipairs(tallies) do
      local positives = tally.counts[1] or {}
      local weight = weighted and (positives[0] or 0) + (positives[1] or 0) or 1
      sum, total = sum + weight * confusion.score(who, tally, share, "binary"), total + weight
   end
   return total > 0 and sum / total or 0
end

---@class grain.ConfusionMatrix
---@field counts grain.Tensor int64, with a row for each true class and a column for each predicted one
---@field names string[]
local Matrix = { __name = "confusion matrix", __data = true }

function Matrix:__tostring()
   local grid = { { "true \\ predicted" } }
   for i, row in ipairs(self.counts:totable()) do
      grid[1][i + 1], grid[i + 1] = self.names[i], { self.names[i] }
      for j, count in ipairs(row) do
         grid[i + 1][j + 1] = ("%d"):format(count)
      end
   end
   return table.concat(printing.aligned(grid, 1), "\n")
end

---@param tally table
---@param options { names?: string[] }
---@return grain.ConfusionMatrix
function confusion.matrix(tally, options)
   local given, names = options.names, {}
   local size = given and #given or tally.classes
   if size < tally.classes then
      errors.raise("confusion_matrix: there are %d names for %d classes", size, tally.classes)
   elseif size > MOST_CLASSES then
      errors.raise("confusion_matrix: %s classes are more than the limit of %d", size, MOST_CLASSES)
   end
   for i = 1, size do
      names[i] = given and given[i] or tostring(i - 1)
   end
   local counts = native.from_values({ size, size }, size * size, "int64", function(values)
      for label, row in entries(tally.counts) do
         for predicted, count in entries(row) do
            values[label * size + predicted] = count
         end
      end
   end)
   return setmetatable({ counts = counts, names = names }, Matrix)
end

--- A matrix from the fields that a file holds of it.
---@param stored grain.StateReader
---@return grain.ConfusionMatrix
function confusion.read_matrix(stored)
   local names = stored:value("names", check.strings())
   local counts = stored:tensor("counts", { shape = { #names, #names }, dtype = "int64", device = "cpu" })
   return setmetatable({ counts = counts, names = names }, Matrix)
end

return confusion
