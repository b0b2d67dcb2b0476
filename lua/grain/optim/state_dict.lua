-- An optimizer's state dict: its options and state as a nested table, for saving and loading.
--
--   kind                     the optimizer's name
--   options                  each that has a value
--   groups[g]                its lr_scale, the options that it overrides, and its parameters
--   groups[g].parameters[p]  steps; once that is above 0, each of the kind's states (exp_avg, ...), and
--                            perhaps the master copy of a half-precision parameter
--   initial_lr               once it has a schedule: its own first rate, and then each group's
--   memory                   for LBFGS: move, gradient, scale, and pairs of move, change and curvature;
--                            and `trained`, the positions of the parameters in those, unless all are

local StateReader = require "grain.tensor.state_reader"
local check = require "grain.core.check"
local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local state_tensors = require "grain.optim.state_tensors"

local state_dict = {}

---@param state grain.OptimizerState
---@return table
function state_dict.get_state(state)
   local groups, memory = {}, state.memory
   for g, group in ipairs(state.groups) do
      groups[g] = { lr_scale = group.lr_scale, options = check.merge(group.overrides), parameters = {} }
      for p, own in ipairs(group.states) do
         groups[g].parameters[p] = check.merge(own)
      end
   end
   return {
      kind = state.kind.name,
      options = check.merge(state.options),
      groups = groups,
      initial_lr = state.initial_lr and table.move(state.initial_lr, 0, #groups, 1, {}),
      memory = memory.move and {
         move = memory.move,
         gradient = memory.gradient,
         scale = memory.scale,
         trained = memory.trained,
         pairs = table.move(memory, 1, #memory, 1, {}),
      },
   }
end

---@param stored grain.StateReader
---@param rules table<string, grain.Rule>
---@return table<string, any>
local function read_options(stored, rules)
   local options = {}
   for _, name in ipairs(check.names(stored.content)) do
      if not rules[name] then
         errors.raise("this optimizer has no option '%s'", name)
      end
      options[name] = stored:value(name, rules[name])
   end
   return options
end

--- Reads LBFGS's history, in which each vector spans all the parameters that it trains.
---@param stored grain.StateReader
---@param group grain.Group
---@return table
local function read_memory(stored, group)
   local vector = { shape = { 0 }, dtype = "float32", device = group.parameters[1].device }
   local trained = {}
   for i in ipairs(group.parameters) do
      trained[i] = i
   end
   trained = stored:has("trained") and stored:value("trained", check.table()) or trained
   for _, i in ipairs(trained) do
      local parameter = group.parameters[i] or errors.raise("it has more parameters than this optimizer")
      vector.shape[1] = vector.shape[1] + parameter:numel()
      vector.dtype = parameter.dtype == "float64" and "float64" or vector.dtype
   end
   local memory = { move = stored:tensor("move", vector), gradient = stored:tensor("gradient", vector) }
   memory.trained = trained
   for i, pair in ipairs(stored:parts("pairs")) do
      memory.scale = stored:value("scale", check.number())
      memory[i] = {
         move = pair:tensor("move", vector),
         change = pair:tensor("change", vector),
         curvature = pair:value("curvature", check.number()),
      }
   end
   return memory
end

--- Checks one parameter's saved state, and returns the function that loads it. Existing tensors are written
--- in place, since a compiled step may hold them.
---@param kind grain.OptimizerKind
---@param stored grain.StateReader
---@param parameter grain.Tensor
---@param own table<string, grain.Tensor>
---@param options table its group's
---@return fun()
local function prepare_tensors(kind, stored, parameter, own, options)
   local values = { steps = stored:tensor("steps", own.steps) }
   local is_started = kind.minimize or values.steps:item() > 0
   for _, field in ipairs(state_tensors.fields_for(kind, parameter)) do
      local like = state_tensors.layout(kind, field, parameter, options)
      local value = (stored:has(field) or (is_started and field ~= "master")) and stored:tensor(field, like)
      if value and is_started then
         values[field] = own[field] and value or value:clone():keep()
      end
   end
   return function()
      for field, x in entries(own) do
         if values[field] then
            x:copy_(values[field])
         else
            x:fill_(options[kind.initial] or 0)
         end
      end
      for field, value in entries(values) do
         own[field] = own[field] or value
      end
   end
end

---@class grain.SavedOptimizer
---@field options table<string, any>
---@field overrides table[] for each group
---@field lr_scales number[]
---@field memory table
---@field initial_lr? table<integer, number>
---@field set_tensors fun() gives each parameter its saved state

--- Checks a saved state against an optimizer, and changes nothing.
---@param state grain.OptimizerState
---@param content any
---@return grain.SavedOptimizer
function state_dict.read_state(state, content)
   local stored, rules = StateReader.open(content, "an optimizer", "groups"), state.kind.options
   local kind, changes = stored:value("kind", check.string()), {}
   if kind ~= state.kind.name then
      errors.raise("it was saved by %s, but this optimizer is %s", kind, state.kind.name)
   end
   local saved = {
      options = read_options(stored:options("options", rules), rules),
      overrides = {},
      lr_scales = {},
   }
   for g, group in ipairs(stored:parts("groups", #state.groups)) do
      local own = state.groups[g]
      saved.lr_scales[g] = group:value("lr_scale", check.nonnegative())
      saved.overrides[g] = read_options(group:part("options"), rules)
      local options = check.merge(saved.options, saved.overrides[g])
      for p, part in ipairs(group:parts("parameters", #own.parameters)) do
         changes[#changes + 1] = prepare_tensors(state.kind, part, own.parameters[p], own.states[p], options)
      end
   end
   function saved.set_tensors()
      for _, change in ipairs(changes) do
         change()
      end
      for _, group in ipairs(state.groups) do
         state_tensors.place_on_devices(state.kind, group)
      end
   end
   saved.initial_lr = stored:has("initial_lr") and stored:slots("initial_lr", #state.groups) or nil
   local remembers = state.kind.minimize and stored:has("memory")
   saved.memory = remembers and read_memory(stored:part("memory"), state.groups[1]) or {}
   return saved
end

return state_dict
