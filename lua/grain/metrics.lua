-- `grain.metrics`: accuracy, top_k, perplexity, precision, recall, f1, auc and confusion_matrix.
-- Each takes a model's output, the labels and a table of options.

local check = require "grain.core.check"
local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local metrics = require "grain.metrics.builtin"
local new_meter = require "grain.metrics.meter"

---@type table<string, fun(output: grain.Tensor, labels: grain.Tensor, options?: any, more?: table): any>
local functions = {}

for name, kind in entries(metrics.kinds) do
   functions[name] = function(output, labels, options, more)
      if kind.options.k and type(options) == "number" then
         options = check.merge(check.options(name, more, kind.options), { k = options })
      elseif more ~= nil then
         errors.raise("%s: too many arguments; options go in one table", name)
      end
      options = check.options(name, options, kind.options)
      local meter = new_meter(name, kind, options, { thresholded = options.threshold ~= nil })
      meter:add(output, labels)
      return (meter:value())
   end
end

return functions
