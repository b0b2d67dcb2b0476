-- A training run's hyperparameters as text, so that resuming can tell what has changed. The number of epochs
-- or steps is left out, and so is any option that only affects reporting.
--
-- The text is stored in checkpoints, so a later release must write the same for the same training. That is
-- why an option at its default is left out, and why a layer's `options` holds a new one only if it was given.

local StateReader = require "grain.tensor.state_reader"
local check = require "grain.core.check"
local errors = require "grain.core.errors"
local format = require "grain.chain.format"
local freezing = require "grain.train.freezing"
local members = require "grain.chain.members"
local metrics = require "grain.metrics.builtin"
local optimizer = require "grain.optim.optimizer"
local options = require "grain.train.options"
local quantized = require "grain.chain.quantized_weight"
local schedules = require "grain.optim.schedule"

local hyperparameters = {}

--- A built-in layer's options, without its initializers. A script's own layer could hold anything there.
---@param chain grain.Chain
---@return table
local function options_of(chain)
   local fields, forward = members.state(chain).fields, chain.forward
   if type(forward) ~= "function" or not errors.is_ours(debug.getinfo(forward, "S").source) then
      return {}
   end
   local own = check.merge(check.is_plain(fields.options) and fields.options or { p = tonumber(fields.p) })
   for _, name in ipairs(check.names(own)) do
      if name:find("init$") or check.is_callable(own[name]) then
         own[name] = nil
      end
   end
   own.quantized = (quantized.of(chain) or {}).format
   return own
end

--- Describes a layer or a loss. A script's own function has no stable name.
---@param part any
---@return string
local function text_of(part)
   if members.is_chain(part) then
      local text = optimizer.describe(getmetatable(part).__name, options_of(part))
      return members.state(part).frozen and text .. ", frozen" or text
   end
   return format.name_of(part) or "a function"
end

---@param name string
---@param values table<string, any>
---@param rules table<string, grain.Rule>
---@return string
local function with_options(name, values, rules)
   return (optimizer.describe(name, StateReader.non_defaults(values, rules)))
end

--- One line for each setting: its name, " = " and its value.
---@param t grain.Training
---@param more? table<string, any> further settings
---@return string
function hyperparameters.describe(t, more)
   local model, config, stopping, lines = t.model, t.config, t.stopping, {}
   local function add(name, value)
      lines[#lines + 1] = value ~= nil
            and ("%s = %s"):format(name, StateReader.text_of(value)):gsub("\n", " ")
         or nil
   end
   local chains, names = members.chains(model)
   for i, chain in ipairs(chains) do
      add(i == 1 and "the model" or "the layer " .. names[i], text_of(chain))
   end
   add("the number of ranks", t.strategy.size)
   add("the loss", config.loss and text_of(config.loss) or "a step function")
   local schedule = schedules.state(config.schedule)
   add("the schedule", schedule and with_options(schedule.kind.name, schedule.options, schedule.kind.options))
   add("the average", config.average and text_of(config.average))
   add("the optimizer", getmetatable(config.optimizer).__name)
   local settings = optimizer.settings(config.optimizer)
   for _, name in ipairs(check.names(settings)) do
      add("the optimizer's " .. name, settings[name])
   end
   local frozen = freezing.get_state(t).parameters
   add("the list of the optimizer's frozen parameters", frozen ~= "" and frozen or nil)
   for _, name in ipairs({ "accumulate", "clip_norm", "precision" }) do
      add(name, config[name])
   end
   for _, spec in ipairs(config.metric_specs) do
      local kind = metrics.kinds[spec.kind]
      add(
         "the metric " .. spec.name,
         kind and with_options(spec.kind, spec.options, kind.options) or "a function"
      )
   end
   add(
      "the number of validation batches",
      config.validation and (options.batches(config.validation) or "unknown")
   )
   add("early_stopping", stopping and optimizer.describe("", stopping:settings()))
   for _, name in ipairs(check.names(more or {})) do
      add(name, (more or {})[name])
   end
   return table.concat(lines, "\n")
end

---@param text string
---@return table<string, string>
local function parse(text)
   local values = {}
   for name, value in text:gmatch("([^\n]-) = ([^\n]*)") do
      values[name] = value
   end
   return values
end

--- The settings whose value in `now` matches none of the other texts. `was` is the value in the first of
--- those.
---@param now string
---@param ... string
---@return { name: string, was: string, is: string }[]
function hyperparameters.differences(now, ...)
   local wanted, others, changes = parse(now), {}, {}
   for i, text in ipairs({ ... }) do
      others[i] = parse(text)
   end
   for _, name in ipairs(check.names(check.merge(others[1], wanted))) do
      local is_known = false
      for _, other in ipairs(others) do
         is_known = is_known or other[name] == wanted[name]
      end
      if not is_known then
         local unset = name:find("^the optimizer's ") and "the default" or "absent"
         changes[#changes + 1] = { name = name, was = others[1][name] or unset, is = wanted[name] or unset }
      end
   end
   return changes
end

return hyperparameters
