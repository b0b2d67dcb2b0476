-- The base of all schedules. A schedule sets its optimizer's options, so it works on compiled steps too.

local StateReader = require "grain.tensor.state_reader"
local by_name = require "grain.core.positional"
local check = require "grain.core.check"
local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local optimizer = require "grain.optim.optimizer"
local plans = require "grain.ffi.plans"
local private_state = require "grain.core.private_state"

local schedule = {}

---@class grain.ScheduleKind
---@field name string
---@field positional string[] the options that may also be given in order, before the table
---@field options table<string, grain.Rule>
---@field interval? "step"|"epoch"|"loss" what `fit` steps it by; with "loss", step takes a measure
---@field start? fun(state: grain.ScheduleState) checks the options and sets the first rates
---@field step fun(state: grain.ScheduleState, measure?: number) sets the rates for `state.count`
---@field rate_at? fun(state: grain.ScheduleState, slot: integer): number for a file without the rates

---@class grain.ScheduleState
---@field kind grain.ScheduleKind
---@field optimizer grain.Optimizer
---@field options table<string, any>
---@field count integer of steps so far
---@field length? integer how many steps it is meant for
---@field [string] any what a kind remembers: numbers, and numbers by slot

---@type table<grain.Schedule, grain.ScheduleState>
local states = private_state.table()

--- The optimizers for which a schedule has been made since one was last stepped.
---@type table<grain.Optimizer, true?>
local unstepped = setmetatable({}, { __mode = "k" })

--- Whether the optimizer's rates are those that another schedule is about to start from.
---@param state grain.ScheduleState
---@return boolean
function schedule.joins_another(state)
   return unstepped[state.optimizer] == true
end

--- The rule for an argument that must be a schedule.
schedule.SCHEDULE = check.instance("a schedule", states)

---@param value any
---@return grain.ScheduleState?
function schedule.state(value)
   return states[value]
end

---@param self grain.Schedule
---@return grain.ScheduleState
local function state_of(self)
   return states[self] or errors.imitation(self)
end

--- Sets each learning rate to `rule(rate, slot)`; `optimizer.get` describes the slots.
---@param state grain.ScheduleState
---@param rule fun(rate: number, slot: integer): number
function schedule.set_rates(state, rule)
   optimizer.change(state.optimizer, "lr", rule)
end

--- The rule for an option that is one number, or one for each group.
schedule.per_group =
   check.list("a number of at least 0, or a list of one for each group", check.nonnegative().test, 0, true)

--- Expands a `per_group` option to one value for each slot.
---@param state grain.ScheduleState
---@param name string
---@return table<integer, number>
function schedule.slots(state, name)
   local value, count, slots = state.options[name], #optimizer.rates(state.optimizer), {}
   if type(value) == "table" and #value ~= count then
      errors.raise("%s: '%s' has %d values for %d groups", state.kind.name, name, #value, count)
   end
   for slot = 0, count do
      slots[slot] = type(value) == "table" and value[math.max(slot, 1)] or value
   end
   return slots
end

local MEASURE = check.rule("a number, such as the validation loss", check.any_number().test)()

---@class grain.Schedule
local methods = {}

--- Advances the schedule by one step or epoch, and sets the learning rate.
---@param measure? number|grain.Tensor for ReduceLROnPlateau
function methods:step(measure)
   local state = states[check.argument("step", "self", self, schedule.SCHEDULE)]
   plans.forbid_effect("step a schedule")
   if state.kind.interval == "loss" then
      ---@cast measure any
      measure = check.tensor().test(measure) and measure:item() or measure
      check.argument(state.kind.name, "measure", measure, MEASURE)
   end
   state.count, unstepped[state.optimizer] = state.count + 1, nil
   state.kind.step(state, measure --[[@as number]])
end

--- The learning rate of each group.
---@return number[]
function methods:get_last_lr()
   return optimizer.rates(states[check.argument("get_last_lr", "self", self, schedule.SCHEDULE)].optimizer)
end

--- The names of a schedule's state fields, other than its count.
---@param state grain.ScheduleState
---@return string[]
local function memories_of(state)
   local own = check.merge(state)
   own.kind, own.optimizer, own.options, own.count = nil, nil, nil, nil
   return (check.names(own))
end

-- The rates are saved here as well as with the optimizer, since making a schedule may change the rates of an
-- optimizer that was already loaded. In a file, slots count from 1.
local STATE_PROTOCOL = {}

function STATE_PROTOCOL.get(self)
   local state, memory, options = state_of(self), {}, {}
   for _, name in ipairs(memories_of(state)) do
      local value = state[name]
      memory[name] = type(value) == "table" and table.move(value, 0, #value, 1, {}) or value
   end
   for name, value in entries(state.options) do
      local is_code = check.is_callable(value) or (check.is_plain(value) and states[value[1]])
      options[name] = is_code and StateReader.text_of(value) or value
   end
   local rates = optimizer.get(state.optimizer, "lr")
   return {
      kind = state.kind.name,
      options = options,
      count = state.count,
      memory = memory,
      lr = table.move(rates, 0, #rates, 1, {}),
   }
end

function STATE_PROTOCOL.prepare(self, content)
   local state, stored = state_of(self), StateReader.open(content, "a schedule", "count")
   stored:expect({ kind = state.kind.name })
   stored:options("options", state.kind.options):expect(state.options)
   local memory, loaded = stored:part("memory"), check.merge(state)
   loaded.count = stored:value("count", check.whole())
   for _, name in ipairs(memories_of(state)) do
      local by_slot = type(state[name]) == "table"
      loaded[name] = by_slot and memory:slots(name, #state[name]) or memory:number(name)
   end
   local rates = stored:has("lr") and stored:slots("lr", #optimizer.get(state.optimizer, "lr"))
   return function()
      private_state.attach(states, self, loaded)
      if rates or state.kind.rate_at then
         schedule.set_rates(loaded, function(_, slot)
            return rates and rates[slot] or state.kind.rate_at(loaded, slot)
         end)
      end
   end
end

--- Returns the constructor of a kind of schedule.
---@param kind grain.ScheduleKind
---@return fun(opt: grain.Optimizer, ...: any): grain.Schedule
function schedule.define(kind)
   local meta = { __name = kind.name, __index = methods, __state = STATE_PROTOCOL }
   if kind.interval ~= "loss" then
      kind.options.interval = check.one_of({ "step", "epoch" }, kind.interval)
   end

   function meta.__newindex(_, name)
      errors.raise("%s: '%s' cannot be assigned; make a new schedule", kind.name, tostring(name))
   end

   function meta.__tostring(self)
      return optimizer.describe(kind.name, state_of(self).options)
   end

   return function(opt, ...)
      local self = setmetatable({}, meta)
      private_state.attach(states, self, {
         kind = kind,
         optimizer = check.argument(kind.name, "optimizer", opt, optimizer.OPTIMIZER),
         options = check.options(kind.name, by_name(kind.name, kind.positional, 1, ...), kind.options),
         count = 0,
      })
      if kind.interval ~= "loss" then
         optimizer.initial_rates(opt)
      end
      if kind.start then
         kind.start(states[self])
      end
      unstepped[opt] = true
      return self
   end
end

return schedule
