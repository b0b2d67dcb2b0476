-- The base of all optimizers. Hyperparameters and state live in tensors, which one op updates in place.

local StateReader = require "grain.tensor.state_reader"
local autograd = require "grain.autograd.autograd"
local check = require "grain.core.check"
local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local groups = require "grain.optim.groups"
local handles = require "grain.ffi.handles"
local invoke = require "grain.ffi.invoke"
local lazy_require = require "grain.core.lazy_require"
local members = require "grain.chain.members"
local native = require "grain.ffi.native"
local ops = require "grain.tensor.ops"
local plans = require "grain.ffi.plans"
local private_state = require "grain.core.private_state"
local state_tensors = require "grain.optim.state_tensors"
local upcalls = require "grain.core.upcalls"

local optimizer = {}

---@class grain.OptimizerKind
---@field name string
---@field options table<string, grain.Rule>
---@field states? string[] the tensors that it keeps for each parameter
---@field shape_of? fun(state: string, shape: integer[], options: table): integer[] if not the parameter's
---@field fixed? string[] the options that decide those shapes or its ops, and so cannot change
---@field initial? string the option that they start at, if not zero
---@field settings? fun(options: table): number[] in the order that its op reads them; may raise
---@field step? function its op
---@field minimize? function in place of those four: takes a group, options, a memory and a closure

---@class grain.OptimizerState
---@field kind grain.OptimizerKind
---@field options table<string, any>
---@field groups grain.Group[]
---@field parameters grain.Tensor[] of all the groups
---@field memory table for `minimize`
---@field initial_lr? table<integer, number> by slot, once it has a schedule

---@type table<grain.Optimizer, grain.OptimizerState>
local states = private_state.table()

--- The rule for an argument that must be an optimizer.
optimizer.OPTIMIZER = check.instance("an optimizer", states)

---@param opt grain.Optimizer
---@return grain.OptimizerState
local function state_of(opt)
   return states[opt] or errors.imitation(opt)
end

--- A list is copied on its way in and out, since changing one in place would not reach the step.
---@param option any
---@return any
local function copy_of(option)
   return check.is_plain(option) and check.merge(option) or option
end

local text_of = StateReader.text_of

--- The kind of rule for the decay rates of two running averages.
optimizer.betas = check.rule("two numbers from 0 to below 1", function(value)
   return check.is_list_of(value, check.fraction().test) and #value == 2 and math.max(unpack(value)) < 1
end)

--- As in "SGD(lr = 0.1, momentum = 0)".
---@param name string
---@param options table
---@return string
function optimizer.describe(name, options)
   local parts = {}
   for i, option in ipairs(check.names(options)) do
      parts[i] = option .. " = " .. text_of(options[option])
   end
   return ("%s(%s)"):format(name, table.concat(parts, ", "))
end

--- A group's effective options: the optimizer's, with the group's overrides and `lr_scale` applied.
---@param group grain.Group
---@param options table the optimizer's
---@param overrides? table in place of the group's
---@param lr_scale? number likewise
---@return table
local function options_of(group, options, overrides, lr_scale)
   local own = check.merge(options, overrides or group.overrides)
   own.lr = own.lr * (lr_scale or group.lr_scale)
   return own
end

--- Its options are fields, which can be assigned.
---@class grain.Optimizer
---@field lr number
---@field [string] any
local methods = {}

--- Clears the gradients of the optimizer's parameters.
function methods:zero_grad()
   for _, group in ipairs(states[check.argument("zero_grad", "self", self, optimizer.OPTIMIZER)].groups) do
      native.zero_grads(group.parameters)
   end
   handles.collect_if_cheap()
end

local CLOSURE = check.rule("a function that computes the gradients and returns the loss", check.is_callable)()

---@param state grain.OptimizerState
local function initialize_state(state)
   local kind = state.kind
   for _, group in ipairs(state.groups) do
      local uninitialized = state_tensors.uninitialized(kind, group)
      if uninitialized then
         state_tensors.initialize(kind, group, uninitialized, options_of(group, state.options))
      end
   end
end

--- Updates each parameter that has a gradient. If a gradient is NaN or infinite, it raises and updates none.
---@param closure? fun(): grain.Tensor is called first; LBFGS needs one, and calls it several times
---@return grain.Tensor? loss what the closure first returned
function methods:step(closure)
   local state = states[check.argument("step", "self", self, optimizer.OPTIMIZER)]
   local kind, loss = state.kind, nil
   for _, group in ipairs(state.groups) do
      groups.verify(kind.name, group)
   end
   if closure ~= nil or kind.minimize then
      check.argument(kind.name, "closure", closure, CLOSURE)
   end
   if kind.minimize then
      local group = state.groups[1]
      initialize_state(state)
      return (autograd.no_grad(kind.minimize, group, options_of(group, state.options), state.memory, closure))
   elseif closure then
      loss = autograd.with_grad(true, closure)
   end
   ops.check_gradients(state.parameters)
   initialize_state(state)
   for _, group in ipairs(state.groups) do
      for _, update in ipairs(group.updates) do
         kind.step(update.settings, update.tensors)
      end
   end
   return loss
end

--- Whether its step needs a closure.
---@param opt grain.Optimizer
---@return boolean
function optimizer.needs_closure(opt)
   return states[opt].kind.minimize ~= nil
end

--- Checks every group's settings, and returns the function that makes them the optimizer's.
---@param state grain.OptimizerState
---@param options table
---@param overrides? table[] new ones, for each group
---@param lr_scales? number[] likewise
---@return fun()
local function prepare_options(state, options, overrides, lr_scales)
   plans.forbid_effect("set an optimizer's options")
   local settings = {}
   for i, group in ipairs(state.groups) do
      local own = options_of(group, options, overrides and overrides[i], lr_scales and lr_scales[i])
      for _, name in ipairs(state.options and state.kind.fixed or {}) do
         if own[name] ~= options_of(group, state.options)[name] then
            errors.raise("%s: '%s' cannot change once the optimizer is made", state.kind.name, name)
         end
      end
      settings[i] = state.kind.settings and state.kind.settings(own) or {}
   end
   return function()
      for i, group in ipairs(state.groups) do
         state_tensors.set(group, settings[i])
         group.lr_scale = lr_scales and lr_scales[i] or group.lr_scale
         group.overrides = overrides and overrides[i] or group.overrides
      end
      state.options = options
   end
end

local STATE_PROTOCOL = {}

function STATE_PROTOCOL.get(self)
   return (lazy_require("grain.optim.state_dict").get_state(state_of(self)))
end

function STATE_PROTOCOL.prepare(self, content)
   local state = state_of(self)
   local saved = lazy_require("grain.optim.state_dict").read_state(state, content)
   local set_options = prepare_options(state, saved.options, saved.overrides, saved.lr_scales)
   return function()
      set_options()
      state.memory, state.initial_lr = saved.memory, saved.initial_lr or state.initial_lr
      saved.set_tensors()
   end
end

--- Saves the optimizer's options and state to a file, as `grain.save` does.
---@param path string
function methods:save(path)
   upcalls.namespace.save(check.argument("save", "self", self, optimizer.OPTIMIZER), path)
end

--- Reads them back, onto the devices of the parameters; or raises and changes nothing.
---@param path string
function methods:load(path)
   upcalls.namespace.load(path, { into = check.argument("load", "self", self, optimizer.OPTIMIZER) })
end

--- Its options that differ from their defaults, and those of each group, under names that tell them apart.
---@param opt grain.Optimizer
---@return table<string, any>
function optimizer.settings(opt)
   local settings = StateReader.non_defaults(states[opt].options, states[opt].kind.options)
   for i, group in ipairs(states[opt].groups) do
      for name, value in entries(check.merge(group.overrides, { lr_scale = group.lr_scale })) do
         settings[("%s in group %d"):format(name, i)] = value
      end
   end
   return settings
end

--- An option by slot: 0 is the optimizer's own value, and the rest are what each group uses.
---@param opt grain.Optimizer
---@param name string
---@return table<integer, any>
function optimizer.get(opt, name)
   local values = { [0] = states[opt].options[name] }
   for i, group in ipairs(states[opt].groups) do
      values[i] = group.overrides[name] or values[0]
   end
   return values
end

--- Sets an option to `rule(value, slot)` in every slot.
---@param opt grain.Optimizer
---@param name string
---@param rule fun(value: any, slot: integer): any
function optimizer.change(opt, name, rule)
   local state, values, overrides = states[opt], optimizer.get(opt, name), {}
   for slot = 0, #values do
      values[slot] = check.argument(state.kind.name, name, rule(values[slot], slot), state.kind.options[name])
   end
   for i, group in ipairs(state.groups) do
      local own = group.overrides[name] or text_of(values[i]) ~= text_of(values[0])
      overrides[i] = check.merge(group.overrides, { [name] = own and values[i] or nil })
   end
   prepare_options(state, check.merge(state.options, { [name] = values[0] }), overrides)()
end

--- The initial learning rates, by slot, as its first schedule found them. Assigning `lr` resets them.
---@param opt grain.Optimizer
---@param rates? table<integer, number> to replace them
---@return table<integer, number>
function optimizer.initial_rates(opt, rates)
   states[opt].initial_lr = rates or states[opt].initial_lr or optimizer.get(opt, "lr")
   return check.merge(states[opt].initial_lr)
end

--- The learning rate that each group steps with.
---@param opt grain.Optimizer
---@return number[]
function optimizer.rates(opt)
   plans.forbid("read an optimizer's options")
   local rates = {}
   for i, group in ipairs(states[opt].groups) do
      rates[i] = options_of(group, states[opt].options).lr
   end
   return rates
end

--- The parameters of all its groups.
---@param opt grain.Optimizer
---@return grain.Tensor[]
function optimizer.parameters(opt)
   return (check.merge(states[opt].parameters))
end

--- The optimizer's parameters that are not in `model`.
---@param opt grain.Optimizer
---@param model grain.Chain
---@return grain.Tensor[]
function optimizer.parameters_outside(opt, model)
   local others, _, _, held = {}, members.tensors(model)
   for _, parameter in ipairs(optimizer.parameters(opt)) do
      others[#others + 1] = not held[parameter] and parameter or nil
   end
   return others
end

--- The tensors of its state.
---@param opt grain.Optimizer
---@return grain.Tensor[]
function optimizer.state_tensors(opt)
   local list = {}
   for _, group in ipairs(states[opt].groups) do
      for _, own in ipairs(group.states) do
         for _, x in entries(own) do
            list[#list + 1] = x
         end
      end
   end
   return list
end

-- State follows the parameters, so a model may move before or after its optimizer is made.
table.insert(members.after_move, function()
   for _, state in entries(states) do
      for _, group in ipairs(state.groups) do
         state_tensors.place_on_devices(state.kind, group)
      end
      if state.kind.minimize then
         state_tensors.move_memory(state.memory, state.groups[1].parameters[1].device)
      end
   end
end)

--- Returns the constructor of a kind of optimizer.
---@param kind grain.OptimizerKind
---@return fun(params: any, options?: table): grain.Optimizer
function optimizer.define(kind)
   local meta = { __name = kind.name, __state = STATE_PROTOCOL }

   function meta.__index(self, name)
      if kind.options[name] then
         plans.forbid("read an optimizer's options")
      end
      return methods[name] or copy_of(state_of(self).options[name])
   end

   function meta.__newindex(self, name, value)
      if not kind.options[name] then
         check.unknown(kind.name, "field", name, kind.options)
      elseif value == nil then
         errors.raise("%s: '%s' cannot be nil", kind.name, name)
      end
      check.argument(kind.name, name, value, kind.options[name])
      local state = state_of(self)
      prepare_options(state, check.merge(state.options, { [name] = copy_of(value) }))()
      state.initial_lr = name ~= "lr" and state.initial_lr or nil
   end

   function meta.__tostring(self)
      return optimizer.describe(kind.name, state_of(self).options)
   end

   return function(params, options)
      local state =
         { kind = kind, groups = groups.parse(kind.name, params, kind.options), parameters = {}, memory = {} }
      if kind.minimize and state.groups[2] then
         errors.raise("%s: there can be only one group of parameters", kind.name)
      end
      prepare_options(state, check.options(kind.name, options, kind.options))()
      for _, group in ipairs(state.groups) do
         state_tensors.start(kind, group)
         table.move(group.parameters, 1, #group.parameters, #state.parameters + 1, state.parameters)
      end
      invoke.own_lists[state.parameters] = true
      return private_state.attach(states, setmetatable({}, meta), state)
   end
end

return optimizer
