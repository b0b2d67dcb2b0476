-- Chain: the base class of every layer and model.

local check = require "grain.core.check"
local class = require "grain.chain.class"
local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local flat_parameters = require "grain.chain.flat_parameters"
local handles = require "grain.ffi.handles"
local lazy_require = require "grain.core.lazy_require"
local members = require "grain.chain.members"
local native = require "grain.ffi.native"
local ops = require "grain.tensor.ops"
local state_dict = require "grain.chain.state_dict"

local CHAIN = members.CHAIN

---@class grain.Chain
---@field training boolean
---@field [any] any
---@overload fun(...): any
local Chain = class("Chain")

local CLASS = check.rule("a class of chain", members.is_class)()

--- Returns a new class that inherits from this one.
---@param name string
---@return any
function Chain:extend(name)
   check.argument("extend", "self", self, CLASS)
   return class(check.argument("extend", "name", name, check.string()), self)
end

--- The constructor. A class overrides it to create its layers and parameters.
function Chain.init() end

--- Computes the output when the chain is called. A class overrides it.
---@param ... any
---@return any ...
function Chain.forward(...) -- luacheck: no unused args
   errors.raise("this class defines no forward method")
end

---@param values any[]
---@param names string[]
---@return fun(): string?, any
local function by_name(values, names)
   local i = 0
   return function()
      i = i + 1
      return names[i], values[i]
   end
end

--- A tied parameter appears once.
---@return grain.Tensor[]
function Chain:parameters()
   return (members.parameters("parameters", self))
end

--- Iterates over names, such as "fc1.weight", and parameters, in the order of assignment.
---@return fun(): string?, grain.Tensor
function Chain:named_parameters()
   return by_name(members.tensors(check.argument("named_parameters", "self", self, CHAIN), "parameter"))
end

--- A table of the parameters that train, by name, as `functional_call` and `grad` take them.
---@return table<string, grain.Tensor>
function Chain:parameter_table()
   local tensors, names = members.tensors(check.argument("parameter_table", "self", self, CHAIN), "parameter")
   local named = {}
   for i, parameter in ipairs(tensors) do
      named[names[i]] = parameter.requires_grad and parameter or nil
   end
   return named
end

---@return fun(): string?, grain.Tensor
function Chain:named_buffers()
   return by_name(members.tensors(check.argument("named_buffers", "self", self, CHAIN), "buffer"))
end

--- A list of the buffers.
---@return grain.Tensor[]
function Chain:buffers()
   return (members.tensors(check.argument("buffers", "self", self, CHAIN), "buffer"))
end

--- Iterates over names and chains: this one, named "", and then each inside it at any depth, once.
---@return fun(): string?, grain.Chain
function Chain:named_chains()
   return by_name(members.chains(check.argument("named_chains", "self", self, CHAIN)))
end

---@return grain.Chain self
function Chain:zero_grad()
   native.zero_grads(members.parameters("zero_grad", self))
   handles.collect_if_cheap()
   return self
end

--- Inner layers are reset first, so that a class which sets its layers' values overrides them.
---@param chain grain.Chain
---@param seen table<grain.Chain, true>
local function reset_inside(chain, seen)
   seen[chain] = true
   members.search(chain, function(member)
      local is_chain = members.is_chain(member)
      if is_chain and not seen[member] then
         reset_inside(member, seen)
         if member.reset_parameters ~= Chain.reset_parameters then
            member:reset_parameters()
         end
      end
      return is_chain
   end)
end

--- Initialises the parameters of every layer again. A layer overrides this to initialise its own.
---@return grain.Chain self
function Chain:reset_parameters()
   reset_inside(check.argument("reset_parameters", "self", self, CHAIN), {})
   return self
end

Chain.flat_parameters, Chain.flat_gradients = flat_parameters.parameters, flat_parameters.gradients
Chain.set_flat_parameters = flat_parameters.set_parameters

--- Registers a forward hook. After each call, `hook(layer, input, output, ...)` gets the first argument and
--- all the results. If it returns a value, that replaces the first result. Returns a function that removes
--- the hook.
---@param hook fun(layer: grain.Chain, input: any, output: any, ...: any): any
---@return fun()
function Chain:on_forward(hook)
   check.argument("on_forward", "self", self, CHAIN)
   return (members.add_hook(self, check.argument("on_forward", "hook", hook, check.callable())))
end

--- Returns a table of the layers and their parameters, as text. With example arguments, it adds output
--- shapes.
---@param ... any
---@return string
function Chain:summary(...)
   return (lazy_require("grain.chain.format").summary(self, ...))
end

--- Puts this chain and all inside it in training mode; with `false`, in evaluation mode.
---@param on? boolean
---@return grain.Chain self
function Chain:train(on)
   on = check.argument("train", "on", on, check.boolean(true))
   for _, chain in ipairs((members.chains(check.argument("train", "self", self, CHAIN)))) do
      members.set_mode(chain, on)
      members.state(chain).stays_in_eval = not on and (chain == self or members.state(chain).stays_in_eval)
         or nil
   end
   return self
end

---@return grain.Chain self
function Chain:eval()
   return (Chain.train(self, false))
end

---@param root grain.Chain
---@param parameters grain.Tensor[]
---@param frozen boolean
local function set_frozen(root, parameters, frozen)
   for _, parameter in ipairs(parameters) do
      parameter.requires_grad = not frozen
   end
   for _, chain in ipairs((members.chains(root))) do
      local state = members.state(chain)
      state.frozen = frozen
      members.set_mode(chain, state.wants_training)
   end
end

--- Freezes this chain and all inside it. The parameters lose their gradients and get no more, and the chain
--- stays in eval mode even after `train`.
---@return grain.Chain self
function Chain:freeze()
   local parameters = members.parameters("freeze", self)
   native.zero_grads(parameters)
   set_frozen(self, parameters, true)
   return self
end

--- Undoes `freeze`: every parameter trains again, and each chain returns to the mode that was last set.
---@return grain.Chain self
function Chain:unfreeze()
   set_frozen(self, members.parameters("unfreeze", self), false)
   return self
end

--- Moves every parameter and buffer to a device, or converts the floating-point ones to a dtype.
--- Each keeps its identity. Running statistics stay float32 in a half-precision chain.
---@param ... string
---@return grain.Chain self
function Chain:to(...)
   local tensors, names = members.tensors(check.argument("to", "self", self, CHAIN))
   local converted, dtype = {}, ops.zeros(0):to(...).dtype
   if not dtype:find("float") then
      errors.raise("to: parameters must stay floating-point, not %s", dtype)
   end
   for i, x in ipairs(tensors) do
      local is_statistic = members.role(x) == "buffer"
         and (names[i]:find("running_mean$") or names[i]:find("running_var$"))
      local device = ops.zeros(0, { device = x.device }):to(...).device
      if not x.dtype:find("float") or (members.role(x) == "buffer" and names[i]:find("weight_scales$")) then
         converted[i] = x:detach():to(device)
      elseif is_statistic and dtype:find("16") then -- a half would overflow, and lose small updates
         converted[i] = x:detach():to(device):to("float32")
      else
         converted[i] = x:detach():to(...)
      end
   end
   for i, x in ipairs(tensors) do
      native.replace_data(x, converted[i])
   end
   members.bump_versions(self, tensors)
   members.moved(self)
   return self
end

---@param value any
---@param copies table<any, any>
---@return any
local function deep_copy(value, copies)
   local is_chain = members.is_chain(value)
   if copies[value] then
      return copies[value]
   elseif handles.is_tensor(value) then
      local role, copy = members.role(value), value:detach():clone()
      copies[value] = role and members[role](copy) or copy
      copies[value].requires_grad = value.requires_grad
   elseif is_chain or check.is_plain(value) then
      copies[value] = is_chain and members.new_chain(getmetatable(value)) or {}
      local copy = is_chain and members.state(copies[value]) or copies[value]
      for key, item in entries(is_chain and members.state(value) or value) do
         copy[key] = deep_copy(item, copies)
      end
   end
   return copies[value] or value
end

--- Returns a deep copy, with its own parameters and buffers. Tied parameters stay tied in the copy.
---@return grain.Chain
function Chain:clone()
   return (deep_copy(check.argument("clone", "self", self, CHAIN), {}))
end

Chain.copy_, Chain.save, Chain.load = state_dict.copy, state_dict.save, state_dict.load

return { Chain = Chain }
