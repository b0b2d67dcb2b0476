-- An optimizer's state tensors: creating them, and keeping them on their parameters' devices.
--
-- A parameter gets its state at its first update, so one that is frozen or unused costs no memory.

local entries = require "grain.core.entries"
local handles = require "grain.ffi.handles"
local invoke = require "grain.ffi.invoke"
local native = require "grain.ffi.native"
local ops = require "grain.tensor.ops"
local plans = require "grain.ffi.plans"
local tables = require "grain.tensor.tables"

local state_tensors = {}

--- State has at least single precision.
---@param parameter grain.Tensor
---@return string
function state_tensors.dtype_for(parameter)
   return parameter.dtype == "float64" and "float64" or "float32"
end

--- The shape, dtype and device of one of a parameter's state tensors.
---@param kind grain.OptimizerKind
---@param field string
---@param parameter grain.Tensor
---@param options table its group's
---@return { shape: integer[], dtype: string, device: string }
function state_tensors.layout(kind, field, parameter, options)
   local shape = kind.shape_of and field ~= "master" and kind.shape_of(field, parameter.shape, options)
   return {
      shape = shape or parameter.shape,
      dtype = state_tensors.dtype_for(parameter),
      device = parameter.device,
   }
end

--- The names of the tensors that updating a parameter takes, besides "steps", in the order of the op's
--- operands. A half-precision parameter has a float32 "master" copy, which keeps the small updates.
---@param kind grain.OptimizerKind
---@param parameter grain.Tensor
---@return string[]
function state_tensors.fields_for(kind, parameter)
   local fields = { unpack(kind.states or {}) }
   fields[#fields + 1] = parameter.dtype:find("float16") and "master" or nil
   return fields
end

---@param x grain.Tensor
---@param device string
local function move(x, device)
   if x.device ~= device then
      native.replace_data(x, x:to(device))
   end
end

--- A parameter and its tensors as the op takes them, or nil if it lacks some.
---@param kind grain.OptimizerKind
---@param parameter grain.Tensor
---@param own table<string, grain.Tensor>
---@return grain.Tensor[]?
local function operands_of(kind, parameter, own)
   local operands = { parameter, own.steps }
   for _, field in ipairs(state_tensors.fields_for(kind, parameter)) do
      if not own[field] then
         return nil
      end
      operands[#operands + 1] = own[field]
   end
   return operands
end

--- Moves each parameter's state to that parameter's device, and lists the update op's operands for each
--- device. Every tensor keeps its identity, since a compiled step may hold it.
---@param kind grain.OptimizerKind
---@param group grain.Group
function state_tensors.place_on_devices(kind, group)
   local updates, waiting, on_device = {}, {}, {}
   for i, parameter in ipairs(group.parameters) do
      local device, own = parameter.device, group.states[i]
      if not parameter.dtype:find("float16") then
         own.master = nil
      end
      for _, x in entries(own) do
         move(x, device)
      end
      if not on_device[device] then
         group.settings[device] = group.settings[device]
            or tables.to_tensor(group.values, "float64"):to(device):keep()
         on_device[device] = {}
         invoke.own_lists[on_device[device]] = true
         updates[#updates + 1] = { settings = group.settings[device], tensors = on_device[device] }
      end
      local list, operands = on_device[device], operands_of(kind, parameter, own)
      table.move(operands or {}, 1, #(operands or {}), #list + 1, list)
      waiting[#waiting + 1] = not operands and i or nil
   end
   group.updates, group.waiting = updates, waiting
end

--- Gives each parameter of a new group its count of steps.
---@param kind grain.OptimizerKind
---@param group grain.Group
function state_tensors.start(kind, group)
   group.states = {}
   for i, parameter in ipairs(group.parameters) do
      group.states[i] =
         { steps = ops.zeros({}, { dtype = "float64", device = parameter:keep().device }):keep() }
   end
   state_tensors.place_on_devices(kind, group)
end

--- The positions of the parameters that this step will update, and that lack state.
---@param kind grain.OptimizerKind
---@param group grain.Group
---@return integer[]?
function state_tensors.uninitialized(kind, group)
   local uninitialized
   for _, i in ipairs(group.waiting) do
      local parameter = group.parameters[i]
      if parameter.requires_grad and (kind.minimize or parameter.grad) then
         uninitialized = uninitialized or {}
         uninitialized[#uninitialized + 1] = i
      end
   end
   return uninitialized
end

--- Creates the state of those parameters outside any trace, so that a compiled step does not create it again.
---@param kind grain.OptimizerKind
---@param group grain.Group
---@param positions integer[]
---@param options table the group's
function state_tensors.initialize(kind, group, positions, options)
   plans.outside_trace(function()
      for _, i in ipairs(positions) do
         local parameter, own = group.parameters[i], group.states[i]
         for _, field in ipairs(state_tensors.fields_for(kind, parameter)) do
            local like = state_tensors.layout(kind, field, parameter, options)
            own[field] = own[field]
               or ops.full(
                  like.shape,
                  options[kind.initial] or 0,
                  { dtype = like.dtype, device = like.device }
               )
         end
      end
      state_tensors.place_on_devices(kind, group)
   end)
end
jit.off(state_tensors.initialize, true) -- a JIT trace would keep its closure alive, and so the parameters

--- Sets the hyperparameters that a group's update op reads.
---@param group grain.Group
---@param values number[]
function state_tensors.set(group, values)
   group.values = values
   for _, settings in entries(group.settings) do
      settings:copy_(tables.to_tensor(values, "float64"))
   end
end

--- Moves the tensors of LBFGS's history to a device.
---@param memory table
---@param device string
function state_tensors.move_memory(memory, device)
   for key, value in entries(memory) do
      if handles.is_tensor(value) then
         move(value, device)
      elseif type(key) == "number" then
         state_tensors.move_memory(value, device)
      end
   end
end

return state_tensors
