-- Checking the options of `fit` and `evaluate`, before any work is done.

local GradScaler = require("grain.optim.grad_scaler").GradScaler
local AveragedModel = require("grain.optim.averaging").AveragedModel
local check = require "grain.core.check"
local errors = require "grain.core.errors"
local loaders = require "grain.data.loader"
local members = require "grain.chain.members"
local metric_specs_of = require "grain.train.metric_specs"
local optimizer = require "grain.optim.optimizer"
local schedule = require "grain.optim.schedule"

local options = {}

local loader = check.rule("a loader, or an object with batches()", function(value)
   return type(value) == "table" and check.is_callable(value.batches)
end)

local patience = check.rule("a number of epochs, or a table of options", function(value)
   return check.count().test(value) or check.is_plain(value)
end)

local PART = check.one_of({ "model", "data", "validation" })
local changes = check.list('a list of "model", "data" and "validation"', PART.test)

local EVALUATE = {
   data = check.required(loader()),
   loss = check.callable(),
   step = check.callable(),
   metrics = check.table({}),
   precision = check.one_of({ "float32", "bfloat16", "float16" }),
}

local FIT = check.merge(EVALUATE, {
   optimizer = check.required(check.merge(optimizer.OPTIMIZER)),
   validation = loader(),
   epochs = check.whole(1),
   max_steps = check.whole(),
   schedule = schedule.SCHEDULE,
   average = check.rule("an AveragedModel", function(value)
      return members.is_instance(value, AveragedModel)
   end)(),
   clip_norm = check.positive(),
   accumulate = check.count(1),
   early_stopping = patience(),
   compile = check.boolean(false),
   checkpoint = check.path(),
   checkpoint_every = check.count(),
   allow_changes = changes({}),
   log = check.path(),
   on_step = check.callable(),
   on_epoch = check.callable(),
   progress = check.boolean(true),
})

---@param who string
---@param model any
---@param config any
---@param rules table<string, grain.Rule>
---@return table
local function parse(who, model, config, rules)
   check.argument(who, "model", model, members.CHAIN)
   config = check.options(who, config, rules)
   if (config.loss == nil) == (config.step == nil) then
      errors.raise("%s: give either 'loss' or 'step'%s", who, config.loss and ", not both" or "")
   end
   config.metric_specs = metric_specs_of(who, config.metrics, config.loss)
   return config
end

--- The number of batches in an epoch, if the loader has a `size` method.
---@param data any
---@return integer?
function options.batches(data)
   return check.is_callable(data.size) and data:size() or nil
end

--- When `fit` steps the schedule: each "step" or "epoch".
---@param config table
---@return string
local function interval_of(config)
   local state = schedule.state(config.schedule) --[[@as grain.ScheduleState]]
   if state.optimizer ~= config.optimizer then
      errors.raise("fit: the schedule was made for another optimizer")
   elseif state.options.mode == "max" then
      errors.raise(
         'fit: ReduceLROnPlateau follows the loss here, so needs mode = "min"; step others in on_epoch'
      )
   end
   return state.options.interval or "epoch"
end

--- The checked options, with `metric_specs` added.
---@param model any
---@param config any
---@return table
function options.of_evaluate(model, config)
   return (parse("evaluate", model, config, EVALUATE))
end

--- The checked options. It adds `metric_specs`, the schedule's `interval`, whether the loader `is_resumable`,
--- the `original_loader` that `data` may be a copy of, the `scaler` for float16, and the set of changes that
--- are `allowed`. With `max_steps` alone, `epochs` is infinite.
---@param model any
---@param config any
---@return table
function options.of_fit(model, config)
   local is_endless = check.is_plain(config) and config.max_steps ~= nil and config.epochs == nil
   config = parse("fit", model, config, FIT)
   config.epochs = is_endless and math.huge or config.epochs
   if config.compile and optimizer.needs_closure(config.optimizer) then
      errors.raise("fit: %s reads values, so its step cannot be compiled", errors.describe(config.optimizer))
   elseif config.precision == "float16" and optimizer.needs_closure(config.optimizer) then
      errors.raise("fit: %s cannot skip a step that overflows in float16", errors.describe(config.optimizer))
   elseif config.checkpoint_every and not config.checkpoint then
      errors.raise("fit: 'checkpoint_every' needs 'checkpoint', the file to save")
   end
   -- Validation or a callback may iterate over the same loader, and must not move the position that is saved.
   local own = config.checkpoint and loaders.fork(config.data)
   config.original_loader, config.data, config.is_resumable = config.data, own or config.data, own ~= nil
   if config.precision == "float16" then
      config.scaler = GradScaler({ device = optimizer.parameters(config.optimizer)[1].device })
   end
   config.allowed = check.set_of(config.allow_changes)
   config.interval = config.schedule and interval_of(config)
   return config
end

return options
