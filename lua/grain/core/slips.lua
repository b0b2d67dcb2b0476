-- Errors that teach, for names that PyTorch has and grain spells otherwise, and for misspelt ones.
--
-- Reading any other unknown field still gives nil, since code tests for fields that way.

local check = require "grain.core.check"
local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local native = require "grain.ffi.native"
local upcalls = require "grain.core.upcalls"

local slips = {}

--- What to write in place of each field of PyTorch's tensors.
local METHODS = {
   T = "x:t(), or x:permute(...) for more axes",
   mT = "x:transpose(-2, -1)",
   data = "x:detach()",
   dim = "x.ndim",
   ndimension = "x.ndim",
   nelement = "x:numel()",
   tolist = "x:totable()",
   numpy = 'x:totable(), or grain.save(x, "x.npy")',
   requires_grad_ = "x.requires_grad = true",
   retain_grad = "x:register_hook(fn), or grain.grad(y, x)",
   is_cuda = 'x.device ~= "cpu"',
   cpu = 'x:to("cpu")',
   cuda = 'x:to("cuda")',
   type_as = "x:to(other.dtype)",
   new_zeros = "grain.zeros(shape, { dtype = x.dtype, device = x.device })",
   new_full = "grain.full(shape, value, { dtype = x.dtype, device = x.device })",
   new_tensor = "grain.tensor(values, { dtype = x.dtype, device = x.device })",
   clip = "x:clamp(min, max)",
   clamp_min = "x:clamp(min)",
   clamp_max = "x:clamp({ max = max })",
   new_ones = "grain.ones(shape, { dtype = x.dtype, device = x.device })",
}
for method, dtype in entries({
   bool = "bool",
   byte = "uint8",
   int = "int32",
   long = "int64",
   half = "float16",
   bfloat16 = "bfloat16",
   float = "float32",
   double = "float64",
}) do
   METHODS[method] = ('x:to("%s")'):format(dtype)
end

local LAYERS = "grain.chain for layers, and grain.Chain for nn.Module"
local FUNCTIONS = "the functions of grain itself, such as grain.relu"

--- The same for each namespace.
local FIELDS = {
   grain = {
      nn = LAYERS,
      Module = "grain.Chain",
      F = FUNCTIONS,
      functional = FUNCTIONS,
      func = "grain.vmap, grain.jvp, grain.jacobian, grain.hessian and grain.functional_call",
      autograd = "grain.grad, grain.custom_op and grain.gradcheck",
      jacrev = "grain.jacobian",
      jacfwd = 'grain.jacobian(f, x, { mode = "forward" })',
      manual_seed = "grain.seed",
      inference_mode = "grain.no_grad(fn)",
      set_grad_enabled = "grain.no_grad(fn) or grain.enable_grad(fn)",
      pi = "math.pi",
      inf = "math.huge",
      special = "the functions of grain itself, such as grain.erfinv",
      logsigmoid = "grain.log_sigmoid",
      as_tensor = "grain.tensor",
      concat = "grain.cat",
      concatenate = "grain.cat",
      set_num_threads = "grain.set_threads",
      utils = "grain.data for loaders, and grain.recompute for checkpointing",
   },
   chain = {
      Module = "grain.Chain",
      Parameter = "grain.parameter",
      ModuleList = "a plain Lua list of chains",
      ModuleDict = "a plain Lua table of chains",
      functional = FUNCTIONS,
      init = "grain.init",
      Unflatten = "a function that calls x:unflatten(axis, sizes)",
   },
   optim = {
      lr_scheduler = "the schedules of grain.optim itself, such as optim.StepLR",
      swa_utils = "optim.AveragedModel",
   },
}
for dtype in ("bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64"):gmatch("%S+") do
   FIELDS.grain[dtype] = ('the string "%s"'):format(dtype)
end

--- The same for members of PyTorch's modules and autograd contexts. Their unknown fields are nil, so
--- these follow Lua's error.
local MEMBERS = {
   state_dict = "model:save(path), or model:parameter_table()",
   load_state_dict = "model:load(path)",
   register_buffer = "self.name = grain.buffer(x)",
   register_parameter = "self.name = grain.parameter(x)",
   register_forward_hook = "model:on_forward(hook)",
   named_modules = "model:named_chains()",
   modules = "model:named_chains()",
   requires_grad_ = "model:freeze() or model:unfreeze()",
   save_for_backward = "ctx:save(x)",
   saved_tensors = "ctx:saved()",
}

local GLOBALS = {
   torch = "grain",
   np = "grain",
   nn = LAYERS,
   F = FUNCTIONS,
   chain = "local chain = grain.chain",
   optim = "local optim = grain.optim",
   grain = ("local grain = require %q"):format("grain"),
}

--- Raises if a field that tensors lack is one of PyTorch's.
---@param key string
---@return nil
function slips.check_method(key)
   if METHODS[key] then
      errors.raise("a tensor has no '%s'; use %s", key, METHODS[key])
   end
end

--- Its fields, with those that are not loaded yet.
---@param namespace table
---@return string[]
local function names_in(namespace)
   local lazy = getmetatable(namespace).lazy
   local names = check.merge(namespace, lazy.submodules)
   for _, list in entries(lazy.members) do
      names = check.merge(names, check.set_of(list))
   end
   return check.names(names)
end

--- Raises if a field that a namespace lacks is one of PyTorch's, or is a class's name misspelt.
---@param who string
---@param namespace table
---@param key any
function slips.check_field(who, namespace, key)
   local instead = (FIELDS[who] or {})[key]
   if instead then
      errors.raise("%s has no '%s'; use %s", who, key, instead)
   elseif type(key) == "string" and not key:find("_$") and (who ~= "grain" or key:find("^%u")) then
      local nearest = native.nearest((key:gsub("Loss$", "")), names_in(namespace))
      if nearest and (key:find("^%u") or nearest:lower() == key) then
         errors.raise("%s has no '%s' (did you mean '%s'?)", who, key, nearest)
      end
   end
end

--- A hint to follow Lua's "attempt to call method 'x' (a nil value)" and its kin.
---@param kind string "global", "method", "field", ...
---@param name string
---@return string?
function slips.explain_nil(kind, name)
   if kind == "global" then
      return GLOBALS[name] and "; use " .. GLOBALS[name]
   elseif (kind == "method" or kind == "field") and MEMBERS[name] then
      return "; use " .. MEMBERS[name]
   elseif (kind == "method" or kind == "field") and upcalls.namespace then
      local nearest = native.nearest(name, names_in(upcalls.namespace))
      return nearest and nearest ~= name and ("; did you mean grain's '%s'?"):format(nearest) or nil
   end
end

return slips
