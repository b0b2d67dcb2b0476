-- Parsing the `metrics` option of `fit` and `evaluate` into a list of metrics, each able to start a meter.

local check = require "grain.core.check"
local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local handles = require "grain.ffi.handles"
local loss_terms = require "grain.train.loss_terms"
local loss_tracker = require "grain.train.loss_tracker"
local members = require "grain.chain.members"
local metrics = require "grain.metrics.builtin"
local new_meter = require "grain.metrics.meter"
local ops = require "grain.tensor.ops"
local public = require "grain.metrics"
local temporaries = require "grain.tensor.temporaries"

jit.off(true, true) -- a JIT trace would keep this module's closures alive, and the tensors that they hold

local RESERVED = { epoch = true, loss = true, seconds = true }

---@class grain.MetricSpec
---@field name string its column in the history
---@field start fun(): grain.Meter
---@field better? "min"|"max"
---@field is_number boolean
---@field kind? string the built-in metric that it is, with its...
---@field options? table

--- A meter for a metric function. Each batch's value is weighted like a loss's first term: by its denominator
--- if that is known, and otherwise by its samples. A sum is added up instead.
---@param name string
---@param fn function
---@return table meter with the public methods of a grain.Meter
local function mean_of(name, fn)
   return {
      sum = 0,
      count = 0,
      add = function(self, output, target, samples)
         temporaries.admit(fn)
         local value = loss_tracker.track(fn, { output, target })
         local is_scalar = handles.is_tensor(value) and value:numel() == 1
         if not is_scalar and type(value) ~= "number" then
            errors.raise("the metric '%s' must return one number, not %s", name, errors.describe(value))
         end
         local term = is_scalar and loss_terms.of(value, samples)[1] or { count = samples }
         local count = handles.is_tensor(term.count) and term.count:item() or term.count
         self.sum = self.sum + (count ~= 0 and count * (is_scalar and value:item() or value) or 0)
         self.count = self.count + (term.slot == loss_terms.SUM_SLOT and 0 or count)
      end,
      value = function(self)
         return self.count ~= 0 and self.sum / self.count or self.sum
      end,
      write = metrics.MEAN.write,
      read = metrics.MEAN.read,
   }
end

--- The options that the loss implies for the built-in metrics, and whether its targets are classes.
---@param loss any
---@return table
local function implied_by(loss)
   local is_chain = members.is_chain(loss)
   local options = is_chain and check.is_plain(loss.options) and loss.options or {}
   local takes_logits = is_chain and getmetatable(loss).__name:find("WithLogits")
      or (loss ~= nil and loss == ops.binary_cross_entropy_with_logits)
   return {
      ignore_index = options.ignore_index,
      axis = options.axis,
      threshold = takes_logits and 0 or nil,
      has_classes = is_chain and getmetatable(loss).__name == "CrossEntropy" or loss == ops.cross_entropy,
   }
end

--- The name of the built-in metric that an entry stands for, and the options that it gives.
---@param who string
---@param entry any
---@return string?, table
local function built_in(who, entry)
   local options = check.is_plain(entry) and check.merge(entry) or { entry }
   local head = table.remove(options, 1)
   for name, fn in entries(public) do
      if head == name or head == fn then
         return name, options
      end
   end
   if type(head) == "string" then
      check.unknown(who, "metric", head, public)
   elseif not check.is_callable(entry) then
      errors.raise(
         "%s: a metric is a name, a name with options or a function, not %s",
         who,
         errors.describe(entry)
      )
   end
   return nil, options
end

---@param who string
---@param name? string
---@param entry any
---@param implied table
---@return grain.MetricSpec
local function spec_of(who, name, entry, implied)
   local kind_name, options = built_in(who, entry)
   if not kind_name then
      if not name then
         errors.raise("%s: give a function in 'metrics' a name, as in { mae = fn }", who)
      end
      return {
         name = name,
         is_number = true,
         start = function()
            return mean_of(name --[[@as string]], entry)
         end,
      }
   end
   local kind = metrics.kinds[kind_name]
   local known = { thresholded = options.threshold ~= nil }
   known.task = implied.has_classes and not known.thresholded and "multiclass" or nil
   for option in entries(kind.options) do
      options[option] = options[option] == nil and implied[option] or options[option]
   end
   options = check.options(kind_name, options, kind.options)
   return {
      name = name or kind_name,
      kind = kind_name,
      options = options,
      better = kind.better,
      is_number = kind.better ~= nil,
      start = function()
         return new_meter(kind_name, kind, options, known)
      end,
   }
end

--- The listed metrics in order, then the named ones sorted.
---@param who string
---@param wanted table
---@param loss any
---@return grain.MetricSpec[]
return function(who, wanted, loss)
   local metric_specs, taken, implied = {}, check.merge(RESERVED), implied_by(loss)
   for i = 1, table.maxn(wanted) do
      metric_specs[i] = spec_of(who, nil, wanted[i], implied)
   end
   for _, name in ipairs(check.names(wanted)) do
      metric_specs[#metric_specs + 1] = spec_of(who, name, wanted[name], implied)
   end
   for _, spec in ipairs(metric_specs) do
      if taken[spec.name] or spec.name:find("^val_") then
         errors.raise("%s: the name '%s' is taken; give that metric another", who, spec.name)
      end
      taken[spec.name] = true
   end
   return metric_specs
end
