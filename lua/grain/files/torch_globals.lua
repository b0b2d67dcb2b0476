-- The Python globals that a file of torch.save's may name, and what each builds. All others are refused.

local StoredTensor = require "grain.files.stored_tensor"
local check = require "grain.core.check"
local errors = require "grain.core.errors"
local tables = require "grain.tensor.tables"

local torch_globals = {}

--- A tensor with a stride of 0 has more elements than its storage.
local MOST_EXPANDED_ELEMENTS, MOST_AXES = 2 ^ 31, 12

--- PyTorch's dtype, safetensors' name, the bytes, the class of storage, and grain's dtype if that differs.
local TYPES = {
   { "bool", "BOOL", 1, "Bool" },
   { "uint8", "U8", 1, "Byte" },
   { "int8", "I8", 1, "Char" },
   { "int16", "I16", 2, "Short" },
   { "int32", "I32", 4, "Int" },
   { "int64", "I64", 8, "Long" },
   { "float16", "F16", 2, "Half" },
   { "bfloat16", "BF16", 2, "BFloat16" },
   { "float32", "F32", 4, "Float" },
   { "float64", "F64", 8, "Double" },
   { "uint16", "U16", 2, nil, "int32" },
   { "uint32", "U32", 4, nil, "int64" },
   { "uint64", "U64", 8, nil, "int64" },
   { "float8_e4m3fn", "F8_E4M3", 1, nil, "float32" },
   { "float8_e5m2", "F8_E5M2", 1, nil, "float32" },
   { "float8_e4m3fnuz", "F8_E4M3FNUZ", 1, nil, "float32" },
   { "float8_e5m2fnuz", "F8_E5M2FNUZ", 1, nil, "float32" },
   { "float8_e8m0fnu", "F8_E8M0", 1, nil, "float32" },
}

---@class grain.TorchType
---@field name string
---@field bytes integer
---@field dtype string

---@type table<string, grain.TorchType>, table<string, grain.TorchType>, table<string, function|true>
local dtypes, storages, allowed = {}, {}, { ["torch.Tensor"] = true }

for _, row in ipairs(TYPES) do
   local element = { name = row[2], bytes = row[3], dtype = row[5] or row[1] }
   dtypes["torch." .. row[1]], allowed["torch." .. row[1]] = element, true
   for _, module in ipairs(row[4] and { "torch.", "torch.cuda." } or {}) do
      storages[module .. row[4] .. "Storage"], allowed[module .. row[4] .. "Storage"] = element, true
   end
end
storages["torch.storage.UntypedStorage"], allowed["torch.storage.UntypedStorage"] =
   dtypes["torch.uint8"], true

torch_globals.allowed, torch_globals.storages = allowed, storages

--- A storage, or a tensor on one.
---@class grain.TorchTensor: grain.StoredTensor
---@field element grain.TorchType
---@field is_storage? boolean

local is_whole = check.whole().test

---@param m grain.Unpickler
---@param list any
---@return integer[]
local function sizes_in(m, list)
   local sizes = {}
   if m:length(list) > MOST_AXES then
      errors.raise("%s: a tensor has %d axes, and the limit is %d", m.who, m:length(list), MOST_AXES)
   end
   for i = 1, m:length(list) do
      sizes[i] = is_whole(list[i]) and list[i]
         or m:damaged("a size or a stride is %s", errors.describe(list[i]))
   end
   return sizes
end

---@param m grain.Unpickler
---@param tensor grain.TorchTensor
local function check_bounds(m, tensor)
   local held, count = math.floor(tensor.range.size / tensor.element.bytes), tables.count(tensor.shape)
   local last = tensor.first
   for axis, size in ipairs(tensor.shape) do
      last = last + (size - 1) * tensor.strides[axis]
   end
   if count > 0 and last >= held then
      m:damaged("a tensor of shape %s reaches outside its storage", tables.shape_text(tensor.shape))
   elseif count > held and count > MOST_EXPANDED_ELEMENTS then
      local message = "%s: a tensor expands %.0f elements to shape %s, and the limit is 2^31 elements"
      errors.raise(message, m.who, held, tables.shape_text(tensor.shape))
   end
end

---@param m grain.Unpickler
---@param storage any
---@param first any
---@param shape any
---@param strides any
---@param flags any which PyTorch sets on a view that negates or conjugates as it is read
---@param element? grain.TorchType if it is not the storage's
---@return grain.TorchTensor
local function tensor_on(m, storage, first, shape, strides, flags, element)
   if not (StoredTensor.is(storage) and storage.is_storage and is_whole(first)) then
      m:damaged("a tensor has no storage")
   elseif m:length(shape) ~= m:length(strides) then
      m:damaged("a tensor's strides do not match its shape")
   elseif type(flags) == "table" and flags.neg then
      errors.raise("%s: a tensor is a negated view; save tensor.resolve_neg() instead", m.who)
   end
   element = element or storage.element
   local tensor = StoredTensor.new({
      file = storage.file,
      range = storage.range,
      big_endian = storage.big_endian,
      element = element,
      type = element.name,
      dtype = element.dtype,
      shape = sizes_in(m, shape),
      strides = sizes_in(m, strides),
      first = first,
   }) --[[@as grain.TorchTensor]]
   check_bounds(m, tensor)
   m:spend(20) -- as each takes memory
   return tensor
end

allowed["torch._utils._rebuild_tensor_v2"] = function(m, storage, first, shape, strides, _, _, flags)
   return tensor_on(m, storage, first, shape, strides, flags)
end
allowed["torch._utils._rebuild_tensor"] = allowed["torch._utils._rebuild_tensor_v2"]

allowed["torch._utils._rebuild_tensor_v3"] = function(m, storage, first, shape, strides, _, _, dtype, flags)
   return tensor_on(
      m,
      storage,
      first,
      shape,
      strides,
      flags,
      dtypes[dtype] or m:damaged("a tensor has no dtype")
   )
end

allowed["torch._utils._rebuild_parameter"] = function(m, tensor)
   return StoredTensor.is(tensor) and tensor or m:damaged("a parameter has no tensor")
end
allowed["torch._utils._rebuild_parameter_with_state"] = allowed["torch._utils._rebuild_parameter"]

--- A tensor that had Python attributes, which are left out.
allowed["torch._tensor._rebuild_from_type_v2"] = function(m, rebuild, _, arguments)
   if not (allowed[rebuild] and rebuild:find("^torch%._utils%._rebuild_tensor") and m:length(arguments)) then
      m:damaged("a tensor is built by %s", errors.describe(rebuild))
   end
   return allowed[rebuild](m, unpack(arguments, 1, 8))
end

allowed["torch.Size"] = function(m, items)
   return m:length(items) and items
end
allowed["builtins.set"], allowed["__builtin__.set"] = allowed["torch.Size"], allowed["torch.Size"]

allowed["torch.device"] = function(m, kind, index)
   if type(kind) ~= "string" or #kind > 100 or not (index == nil or is_whole(index)) then
      m:damaged("a device has no name")
   end
   return index and ("%s:%.0f"):format(kind, index) or kind
end

--- Python 2 passes a list of pairs, and Python 3 sets the items afterwards.
allowed["collections.OrderedDict"] = function(m, items)
   local dict = m:container(false)
   for i = 1, items == nil and 0 or m:length(items) do
      m:spend(1)
      m:length(items[i])
      m:set(dict, items[i][1], items[i][2])
   end
   return dict
end

--- As in the state of a MultiStepLR.
allowed["collections.Counter"] = function(m, counts)
   return m.lengths[counts] == false and counts or m:damaged("a Counter has no dict")
end

--- Protocol 2 has no bytes, so they are written as text whose characters are all below 256.
allowed["_codecs.encode"] = function(m, text, encoding)
   if type(text) ~= "string" or encoding ~= "latin1" then
      m:damaged("it encodes something other than text as latin1")
   end
   m:spend(math.floor(#text / 8))
   return (
      text:gsub("[\194\195][\128-\191]", function(character)
         return string.char(character:byte(1) % 4 * 64 + character:byte(2) % 64)
      end)
   )
end

allowed["__builtin__.bytes"] = function()
   return ""
end

return torch_globals
