-- An optimizer's options and state as a nested table, and back again:
--
--   kind                     the optimizer's name
--   options                  each that has a value
--   groups[g]                its lr_scale, the options that it overrides, and its parameters
--   groups[g].parameters[p]  steps, and each of the kind's states: exp_avg, ...
--   initial_lr               once it has a schedule: its own first rate, and then each group's
--   memory                   for LBFGS: move, gradient, scale, and pairs of move, change and curvature

local Stored = require "grain.stored"
local check = require "grain.check"
local errors = require "grain.errors"

local persist = {}

--- The names of the tensors that an optimizer keeps for each parameter, in their order.
---@param state grain.OptimizerState
---@return string[]
local function fields_of(state)
   return { "steps", unpack(state.kind.states or {}) }
end

---@param state grain.OptimizerState
---@return table
function persist.pack(state)
   local groups, memory, fields = {}, state.memory, fields_of(state)
   for g, group in ipairs(state.groups) do
      groups[g] = { lr_scale = group.lr_scale, options = check.merge(group.overrides), parameters = {} }
      for p, own in ipairs(group.states) do
         groups[g].parameters[p] = {}
         for i, field in ipairs(fields) do
            groups[g].parameters[p][field] = own[i]
         end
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
         pairs = table.move(memory, 1, #memory, 1, {}),
      },
   }
end

---@param stored grain.Stored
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

--- LBFGS's, whose vectors each hold all the parameters.
---@param stored grain.Stored
---@param group grain.Group
---@return table
local function read_memory(stored, group)
   local vector = { shape = { 0 }, dtype = "float32", device = group.parameters[1].device }
   for _, parameter in ipairs(group.parameters) do
      vector.shape[1] = vector.shape[1] + parameter:numel()
      vector.dtype = parameter.dtype == "float64" and "float64" or vector.dtype
   end
   local memory = { move = stored:tensor("move", vector), gradient = stored:tensor("gradient", vector) }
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

---@class grain.SavedOptimizer
---@field options table<string, any>
---@field overrides table[] for each group
---@field lr_scales number[]
---@field memory table
---@field initial_lr? table<integer, number>
---@field values table<grain.Tensor, grain.Tensor> what to copy into each tensor of state

--- Checks all of a saved state against an optimizer, which it leaves as it is.
---@param state grain.OptimizerState
---@param content any
---@return grain.SavedOptimizer
function persist.unpack(state, content)
   local stored, rules = Stored.open(content, "an optimizer", "groups"), state.kind.options
   local kind, fields = stored:value("kind", check.string()), fields_of(state)
   if kind ~= state.kind.name then
      errors.raise("it was saved by %s, but this optimizer is %s", kind, state.kind.name)
   end
   local saved = {
      options = read_options(stored:options("options", rules), rules),
      overrides = {},
      lr_scales = {},
      values = {},
   }
   for g, group in ipairs(stored:parts("groups", #state.groups)) do
      local own = state.groups[g].states
      saved.lr_scales[g] = group:value("lr_scale", check.nonnegative())
      saved.overrides[g] = read_options(group:part("options"), rules)
      for p, parameter in ipairs(group:parts("parameters", #own)) do
         for i, field in ipairs(fields) do
            saved.values[own[p][i]] = parameter:tensor(field, own[p][i])
         end
      end
   end
   saved.initial_lr = stored:has("initial_lr") and stored:slots("initial_lr", #state.groups) or nil
   local remembers = state.kind.minimize and stored:has("memory")
   saved.memory = remembers and read_memory(stored:part("memory"), state.groups[1]) or {}
   return saved
end

return persist
