-- The class system of chains: defining a class, creating instances, assigning their fields and calling them.

local check = require "grain.core.check"
local errors = require "grain.core.errors"
local handles = require "grain.ffi.handles"
local invoke = require "grain.ffi.invoke"
local known_code = require "grain.tensor.known_code"
local lazy_require = require "grain.core.lazy_require"
local members = require "grain.chain.members"
local native = require "grain.ffi.native"
local quantized = require "grain.chain.quantized_weight"
local temporaries = require "grain.tensor.temporaries"
local transposed = require "grain.chain.transposed"
local upcalls = require "grain.core.upcalls"

local state_of = members.state

--- Returns `...`. Using `self` after `forward` keeps the call's frame on the stack, where an error finds it.
---@param self grain.Chain
---@param ... any
---@return any ...
local function finish(self, ...)
   return select(self and 1, ...)
end

--- A hook that returns a value replaces the first result.
---@param self grain.Chain
---@param hooks { fn: function }[]
---@param input any
---@param output any
---@param ... any the other results
---@return any ...
local function run_hooks(self, hooks, input, output, ...)
   for _, hook in ipairs(hooks) do
      temporaries.admit(hook.fn)
      output = hook.fn(self, input, output, ...) or output
   end
   return output, ...
end

---@param self grain.Chain
---@param ... any
---@return any ...
local function forward(self, ...)
   local hooks = state_of(self).hooks
   if hooks then
      return run_hooks(self, hooks, (...), self:forward(...))
   end
   return self:forward(...)
end

---@param self grain.Chain
---@param ... any
---@return any ...
local function admit_and_forward(self, ...)
   for i = 1, select("#", ...) do
      temporaries.admit((select(i, ...)))
   end
   return forward(self, ...)
end

---@param self grain.Chain
---@param ... any
---@return any ...
local function call(self, ...)
   if invoke.is_symbol((...)) and not invoke.observer then
      return invoke.apply_to_symbols(self, ...)
   end
   if upcalls.tracer then
      upcalls.tracer.called(self)
   elseif handles.nursery then
      return finish(self, temporaries.run_inner(forward, self, ...))
   elseif temporaries.may_watch() then
      return finish(self, temporaries.run(admit_and_forward, self, ...))
   end
   return finish(self, forward(self, ...))
end
errors.chain_call = call

--- The value to store in a field that held `old`. Assigning a plain tensor must not silently drop a parameter
--- or a buffer from training and saving.
---@param who string
---@param key any
---@param old any
---@param value any
---@return any
local function keeping_role(who, key, old, value)
   local role = members.role(old)
   if not role or members.role(value) or not handles.is_tensor(value) then
      return value
   elseif role == "parameter" then
      errors.raise(
         "%s: '%s' is a parameter; assign grain.parameter(x), or set its values with detach():copy_(x)",
         who,
         key
      )
   end
   return (members.buffer(value))
end

---@param self grain.Chain
---@param key any
---@param value any
local function assign(self, key, value)
   if upcalls.tracer then
      upcalls.tracer.assigned(self, key, value)
   end
   local state, who = state_of(self), getmetatable(self).__name
   if upcalls.on_field then
      upcalls.on_field(key == "training" and state or state.fields, key)
   end
   if key == "training" then
      members.set_mode(self, check.argument(who, "training", value, check.boolean()))
      state.stays_in_eval = not value or nil
      return
   elseif (type(key) ~= "string" and type(key) ~= "number") or key ~= key then
      errors.raise("%s: a field is named by a string or a number, not %s", who, errors.describe(key))
   elseif state.computed and state.computed[key] and key ~= "reset_parameters" then
      errors.raise("%s: '%s' is normalised; call chain.remove_weight_norm before assigning it", who, key)
   end
   local old, source = state.fields[key], transposed.source(value)
   value = source or keeping_role(who, key, old, value)
   if key == "weight" and state.quantized then
      if value ~= nil and not members.role(value) then
         errors.raise("%s: 'weight' is quantized; assign grain.parameter(x) to replace it", who)
      end
      quantized.remove(self)
   end
   if not state.ordered[key] then
      state.order[#state.order + 1], state.ordered[key] = key, true
   end
   local is_transposed = source and true
   if is_transposed ~= (state.transposed and state.transposed[key]) then
      state.transposed = state.transposed or {}
      state.transposed[key] = is_transposed
   elseif rawequal(old, value) then
      return
   end
   temporaries.spare(value)
   state.fields[key], state.version = value, state.version + 1
end

---@param self grain.Chain
---@return string
local function describe(self)
   return lazy_require("grain.chain.format").tree(self)
end

---@param class table
---@param key any
---@param value any
local function add_member(class, key, value)
   rawset(class, key, value)
   if type(value) == "function" then
      known_code.methods[value] = true
   end
   members.added_to_classes = members.added_to_classes + 1
end

--- A class whose methods fall back on its parent's. Calling it makes an instance.
---@param name string
---@param parent? table
---@return any
return function(name, parent)
   local class = { super = parent }
   local meta = { __name = name, __call = call, __newindex = assign, __tostring = describe }

   meta.class = class

   function meta.__index(self, key)
      local state = state_of(self)
      local value = state.fields[key]
      if upcalls.on_field then
         upcalls.on_field(key == "training" and state or state.fields, key)
      end
      if value ~= nil then
         if upcalls.tracer and type(value) == "table" then
            upcalls.tracer.reads(self, key, value)
         elseif handles.nursery then
            temporaries.admit(value)
         end
         return state.transposed and state.transposed[key] and transposed.view(value) or value
      elseif key == "training" then
         if upcalls.tracer then
            upcalls.tracer.called(self)
         end
         return state.training
      elseif key == "weight" and state.quantized then
         return (native.set_computed(quantized.weight_of(self), true))
      elseif state.computed and state.computed[key] then
         return (state.computed[key](self, key))
      end
      value = class[key]
      if handles.nursery then
         temporaries.admit(value)
      end
      return value
   end

   members.classes[class] = true
   return setmetatable(class, {
      __name = name .. " class",
      __index = parent,
      __newindex = add_member,
      __call = function(_, ...)
         local self = members.new_chain(meta)
         class.init(self, ...)
         return self
      end,
   })
end
