-- Weight and spectral normalisation. Each replaces a layer's parameter with others, from which every read
-- of the field computes it. Their names are those of PyTorch's files.

local autocast = require("grain.autograd.autocast").autocast
local check = require "grain.core.check"
local conv = require "grain.chain.conv"
local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local linear = require "grain.chain.linear"
local members = require "grain.chain.members"
local native = require "grain.ffi.native"
local ops = require "grain.tensor.ops"

jit.off(true, true) -- a JIT trace would keep this module's closures alive, and the tensors that they hold

local weight_norms = {}

--- One way to normalise. Its parts are the fields NAME_SUFFIX.
---@class grain.Normalisation
---@field suffixes string[]
---@field parameters integer how many of the first parts train; the rest are buffers
---@field split fun(weight: grain.Tensor, given: table): ...: grain.Tensor the parts for a weight
---@field join fun(given: table, training: boolean, ...: grain.Tensor): grain.Tensor

--- The length of each slice along `axis`, with the weight's rank.
---@param x grain.Tensor
---@param axis integer
---@return grain.Tensor
local function lengths(x, axis)
   local others = {}
   for other = 1, x.ndim do
      others[#others + 1] = other ~= axis and other or nil
   end
   return others[1] and ops.norm(x, others, true) or ops.abs(x)
end

---@type grain.Normalisation
local BY_LENGTH = {
   suffixes = { "g", "v" },
   parameters = 2,
   split = function(weight, given)
      return lengths(weight, given.axis), ops.clone(weight)
   end,
   join = function(given, _, g, v)
      return v * (g / lengths(v, given.axis))
   end,
}

---@param weight grain.Tensor
---@param axis integer
---@return grain.Tensor
local function as_matrix(weight, axis)
   return (ops.reshape(ops.movedim(weight, axis, 1), weight:size(axis), -1))
end

--- Moves u and v towards the matrix's first singular vectors, in place.
---@param matrix grain.Tensor
---@param u grain.Tensor
---@param v grain.Tensor
---@param rounds integer
local function iterate(matrix, u, v, rounds)
   for _ = 1, rounds do
      ops.copy_(u, ops.normalize(ops.mv(matrix, v), 2, 1))
      ops.copy_(v, ops.normalize(ops.mv(ops.t(matrix), u), 2, 1))
   end
end

local FIRST_ROUNDS = 15

---@type grain.Normalisation
local BY_SPECTRUM = {
   suffixes = { "orig", "u", "v" },
   parameters = 1,
   split = function(weight, given)
      local matrix = as_matrix(weight, given.axis)
      local u, v = ops.zeros_like(matrix:select(2, 1)), ops.randn_like(matrix:select(1, 1))
      iterate(matrix, u, v, FIRST_ROUNDS)
      return ops.clone(weight), u, v
   end,
   -- The gradient reads copies of u and v, so the layer may run again before its backward pass.
   join = function(given, training, weight, u, v)
      local matrix = as_matrix(weight, given.axis)
      iterate(ops.detach(matrix), u, v, training and given.n_power_iterations or 0)
      return weight / ops.dot(ops.clone(u), ops.mv(matrix, ops.clone(v)))
   end,
}

---@param layer grain.Chain
---@param name string
---@param kind grain.Normalisation
---@return grain.Tensor ...
local function parts_of(layer, name, kind)
   local parts = {}
   for i, suffix in ipairs(kind.suffixes) do
      parts[i] = layer[name .. "_" .. suffix]
   end
   return unpack(parts)
end

--- The kind and the options of each function that computes a field.
---@type table<function, { kind: grain.Normalisation, given: table }>
local settings = setmetatable({}, { __mode = "k" })

--- The layer's own method runs on plain weights, from which the parts are then made again.
---@param layer grain.Chain
---@return grain.Chain
local function reset_parameters(layer)
   local state, plain = members.state(check.argument("reset_parameters", "self", layer, members.CHAIN)), {}
   for name, compute in entries(state.computed or {}) do
      plain[name] = settings[compute] and members.parameter(layer[name])
      state.fields[name] = plain[name]
   end
   local ok, problem = pcall(getmetatable(layer).class.reset_parameters, layer)
   for name in entries(plain) do
      state.fields[name] = nil
   end
   errors.propagate(ok, problem)
   for name, weight in entries(plain) do
      local own = settings[state.computed[name]]
      local parts = { parts_of(layer, name, own.kind) }
      for i, values in ipairs({ autocast(false, own.kind.split, weight:detach(), own.given) }) do
         parts[i]:detach():copy_(values)
      end
   end
   return layer
end

---@return function
local function reset_method()
   return reset_parameters
end

---@param who string
---@param layer grain.Chain
---@param kind grain.Normalisation
---@param given table
---@return grain.Chain
local function normalise(who, layer, kind, given)
   local state, name = members.state(layer), given.name
   local weight = state.fields[name]
   if members.role(weight) ~= "parameter" or (state.transposed or {})[name] or weight:numel() == 0 then
      errors.raise("%s: this %s has no plain parameter '%s'", who, getmetatable(layer).__name, name)
   elseif given.axis == 0 or math.abs(given.axis) > weight.ndim then
      errors.raise("%s: '%s' has no axis %d (axes count from 1)", who, name, given.axis)
   end
   given.axis = given.axis % (weight.ndim + 1)
   if kind == BY_LENGTH and lengths(weight:detach(), given.axis):eq(0):any():item() then
      errors.raise("%s: a slice of '%s' is all zeros, and so has no direction", who, name)
   end
   for i, values in ipairs({ autocast(false, kind.split, weight:detach(), given) }) do
      local part = (i <= kind.parameters and members.parameter or members.buffer)(values)
      part.requires_grad = i <= kind.parameters and weight.requires_grad
      layer[name .. "_" .. kind.suffixes[i]] = part
   end
   local function compute(self)
      local joined = autocast(false, kind.join, given, self.training, parts_of(self, name, kind))
      return (native.set_computed(joined, true))
   end
   layer[name], settings[compute] = nil, { kind = kind, given = given }
   state.computed = check.merge(state.computed or {}, { [name] = compute, reset_parameters = reset_method })
   return layer
end

local NAME = check.string("weight")
local WEIGHT_NORM = { name = NAME, axis = check.integer() }
local SPECTRAL_NORM = check.merge(WEIGHT_NORM, { n_power_iterations = check.range(1, 1000)(1) })

--- Learns a weight as a length `weight_g` and a direction `weight_v` for each slice along `axis`: by default
--- the first, or a Linear's second (Salimans and Kingma, 2016). Call it before making the optimizer.
---@param layer grain.Chain
---@param options? { name?: string, axis?: integer }
---@return grain.Chain layer
function weight_norms.weight_norm(layer, options)
   check.argument("weight_norm", "layer", layer, members.CHAIN)
   local given = check.options("weight_norm", options, WEIGHT_NORM)
   given.axis = given.axis
      or (given.name == "weight" and members.is_instance(layer, linear.Linear) and 2 or 1)
   return (normalise("weight_norm", layer, BY_LENGTH, given))
end

--- Divides a weight by its largest singular value, as a matrix with a row for each output (Miyato et al.,
--- 2018). In training mode, each use improves the estimate of that. Call it before making the optimizer.
---@param layer grain.Chain
---@param options? { name?: string, axis?: integer, n_power_iterations?: integer }
---@return grain.Chain layer
function weight_norms.spectral_norm(layer, options)
   check.argument("spectral_norm", "layer", layer, members.CHAIN)
   local given = check.options("spectral_norm", options, SPECTRAL_NORM)
   local is_transposed = members.is_instance(layer, linear.Linear)
      or members.is_instance(layer, conv.ConvTranspose)
   given.axis = given.axis or (given.name == "weight" and is_transposed and 2 or 1)
   return (normalise("spectral_norm", layer, BY_SPECTRUM, given))
end

--- Undoes `weight_norm` or `spectral_norm`: the weight's present value becomes a plain parameter.
---@param layer grain.Chain
---@param name? string
---@return grain.Chain layer
function weight_norms.remove_weight_norm(layer, name)
   local state = members.state(check.argument("remove_weight_norm", "layer", layer, members.CHAIN))
   name = check.argument("remove_weight_norm", "name", name, NAME)
   local own = settings[(state.computed or {})[name]]
      or errors.raise("remove_weight_norm: '%s' is not normalised", name)
   local weight =
      members.parameter(autocast(false, own.kind.join, own.given, false, parts_of(layer, name, own.kind)))
   weight.requires_grad = parts_of(layer, name, own.kind).requires_grad
   state.computed[name] = nil
   layer[name] = weight
   for _, suffix in ipairs(own.kind.suffixes) do
      layer[name .. "_" .. suffix] = nil
   end
   return layer
end

return weight_norms
