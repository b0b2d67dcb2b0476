-- Tensors on memory that other code has too, and keeping that memory's owner alive for as long as they are.

local C = require "grain.ffi.library"
local c_string = require "grain.ffi.c_string"
local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local ffi = require "ffi"
local handles = require "grain.ffi.handles"
local native = require "grain.ffi.native"
local next = require "grain.core.next"

local state, check, id = handles.state, handles.check, handles.id

local sharing = {}

local LONGEST_STRING = 2 ^ 31 - 257

--- The C type of each dtype's elements. C has none for the half-precision floats, so they are their bits.
local ELEMENTS = {
   bool = "bool",
   uint8 = "uint8_t",
   int8 = "int8_t",
   int16 = "int16_t",
   int32 = "int32_t",
   int64 = "int64_t",
   float16 = "uint16_t",
   bfloat16 = "uint16_t",
   float32 = "float",
   float64 = "double",
}

--- The dtype of each element type, as LuaJIT prints it. It prints `int8_t` as "char" on x86, and
--- `uint8_t` so on Arm.
local DTYPES = {
   bool = "bool",
   char = tonumber(ffi.new("char", -1)) == -1 and "int8" or "uint8",
   ["unsigned char"] = "uint8",
   ["signed char"] = "int8",
   short = "int16",
   int = "int32",
   int64_t = "int64",
   float = "float32",
   double = "float64",
}

local POINTERS = {}
for dtype, element in entries(ELEMENTS) do
   POINTERS[dtype] = ffi.typeof(element .. " *")
end

---@type any
local pin = ffi.new("grb_pin")
--- Looked up in advance, since finalizers call it while the Lua state closes.
local unpin = C.grb_unpin

---@param pointer any
---@return number
local function address_of(pointer)
   return tonumber(ffi.cast("uintptr_t", pointer)) --[[@as number]]
end

---@param numbers integer[]
---@return any
local function doubles(numbers)
   return ffi.new("double[?]", #numbers + 1, numbers)
end

-- Loans ----------------------------------------------------------------------------------------

--- A storage on memory that Lua objects own. The loan has a reference to it, so when that is the only one,
--- no tensor, autograd node or plan can reach the memory any more.
---@class grain.Loan
---@field storage ffi.cdata*
---@field address number
---@field owners? any[]
---@field managed? any a DLPack structure. Unlike the owners it outlives the handles, for its deleter's sake.

--- The loans by their storage's address, and how many there are of the memory at each address.
---@type table<number, grain.Loan>, table<number, integer>
local loans, lent = {}, {}

local function end_unused_loans()
   for key, loan in entries(loans) do
      if C.grb_other_references(loan.storage) == 0 then
         loans[key], lent[loan.address] = nil, lent[loan.address] > 1 and lent[loan.address] - 1 or nil
         unpin(ffi.gc(loan.storage, nil))
      end
   end
end
handles.after_sweep = end_unused_loans

--- Starts a loan of the storage that C has just pinned. Returns whether it is the only one of that address.
---@param loan table without its storage, and made beforehand since memory may run out
---@return boolean
local function start_loan(loan)
   loan.storage = ffi.gc(ffi.cast("gr_storage *", pin.storage), unpin)
   loans[address_of(loan.storage)], lent[loan.address] = loan, (lent[loan.address] or 0) + 1
   return lent[loan.address] == 1
end

--- The handles of each loan that only handles refer to.
---@return table<grain.Loan, grain.Tensor[]>
local function sole_borrowers()
   local found = {}
   for slot = 1, state.slots do
      local loan = loans[address_of(C.grb_storage_of_handle(state, slot))]
      if loan then
         found[loan] = found[loan] or {}
         table.insert(found[loan], handles.in_slot(slot) or {})
      end
   end
   for loan, borrowers in entries(found) do
      found[loan] = #borrowers == C.grb_other_references(loan.storage) and borrowers or nil
   end
   return found
end

--- An owner may hold its own tensor, a cycle that passes through C. So during a full collection, the handles
--- hold the owners in place of the loan.
---@param moved table<grain.Loan, any[]>
local function move_to_handles(moved)
   for loan, borrowers in entries(sole_borrowers()) do
      for _, handle in ipairs(borrowers) do
         rawset(handle, "_owners", loan.owners)
      end
      moved[loan] = loan.owners
      loan.owners = nil
   end
end
jit.off(move_to_handles) -- a JIT trace might keep an owner alive

table.insert(handles.around_collection, function(collect)
   if next(loans) == nil then
      return collect()
   end
   local moved = setmetatable({}, { __mode = "v" })
   local ok, problem = pcall(move_to_handles, moved)
   if ok then
      ok, problem = pcall(collect)
   end
   for loan, owners in entries(moved) do
      loan.owners = owners
   end
   for slot = 1, state.slots do
      rawset(handles.in_slot(slot) or moved, "_owners", nil)
   end
   errors.propagate(ok, problem)
end)

-- Pointers -------------------------------------------------------------------------------------

--- Whether a value is a pointer or an array of the FFI, or a light userdata. With the first two, it also
--- gives their elements' dtype if they have one, and an array's bytes.
---@param value any
---@return boolean, string?, number?
function sharing.describe(value)
   if type(value) ~= "cdata" then
      return type(value) == "userdata" and debug.getmetatable(value) == nil
   elseif tostring(value):find("^ctype") then
      return false
   end
   local name =
      tostring(ffi.typeof(value)):match("^ctype<(.*)>$"):gsub(" ?const ?", ""):gsub("^volatile ", "")
   local pointed, listed = name:match("^(.-) ?%*$"), name:match("^([^(]-) ?%[.*%]$")
   local element = pointed or listed or name:match("^(.-) ?%(&%)%[.*%]$")
   return element ~= nil, DTYPES[element], listed and ffi.sizeof(value)
end

---@param pointer any
---@param capacity number? the bytes that it is known to have
---@param shape integer[]
---@param given { dtype: string, strides?: integer[], owner?: any }
---@return grain.Tensor
function sharing.from_pointer(pointer, capacity, shape, given)
   local data, dtype = ffi.cast("void *", pointer), c_string("from_pointer: the dtype", given.dtype)
   local sizes, strides = doubles(shape), given.strides and doubles(given.strides)
   local loan = { address = address_of(data), owners = { pointer, given.owner } }
   handles.safe_point()
   check(C.grb_from_pointer(state, data, capacity or -1, sizes, strides, #shape, dtype, pin), "from_pointer")
   if start_loan(loan) then
      C.grb_add_growth(state, pin.bytes)
   end
   return handles.result(0)
end

--- A pointer to the first element, which keeps the memory alive.
---@param who string
---@param x grain.Tensor
---@return any
function sharing.pointer(who, x)
   local kind = POINTERS[native.name_of(x, "dtype")]
   check(C.grb_pin_tensor(state, id(x), pin), who)
   local storage = pin.storage
   return ffi.gc(ffi.cast(kind, pin.data), function()
      unpin(storage)
   end)
end

---@param x grain.Tensor
---@return integer[]
function sharing.strides(x)
   ---@type any, integer[]
   local found, strides = ffi.new("double[?]", native.describe(x).rank + 1), {}
   check(C.grb_strides(state, id(x), found), "stride")
   for axis = 1, native.describe(x).rank do
      strides[axis] = found[axis - 1]
   end
   return strides
end

-- Bytes ----------------------------------------------------------------------------------------

---@param text string
---@param shape integer[]
---@param dtype string
---@return grain.Tensor
function sharing.from_bytes(text, shape, dtype)
   c_string("from_bytes: the dtype", dtype)
   handles.safe_point()
   check(C.grb_from_bytes(state, text, #text, doubles(shape), #shape, dtype), "from_bytes")
   return handles.result(0)
end

---@param x grain.Tensor
---@return number
function sharing.string_length(x)
   local length = native.describe(x).numel * ffi.sizeof(ELEMENTS[native.name_of(x, "dtype")])
   if length > LONGEST_STRING then
      errors.raise("bytes: the tensor takes %.0f bytes, more than the 2 GB that a string can hold", length)
   end
   return length
end

---@param x grain.Tensor contiguous, and on the CPU
---@return string
function sharing.bytes(x)
   local length = sharing.string_length(x)
   check(C.grb_pin_tensor(state, id(x), pin), "bytes")
   local storage = pin.storage
   local ok, text = pcall(ffi.string, pin.data, length)
   unpin(storage)
   return (errors.propagate(ok, text))
end

-- DLPack and the host --------------------------------------------------------------------------

---@param x grain.Tensor
---@param versioned boolean
---@return ffi.cdata*
function sharing.to_dlpack(x, versioned)
   ---@type any
   local managed = ffi.new("void *[1]")
   check(C.grb_to_dlpack(state, id(x), versioned, managed), "to_dlpack")
   return managed[0]
end

---@param managed any
---@param versioned boolean
---@param is_array boolean whether the structure is in the collector's memory, and so must be kept from it
---@return grain.Tensor
function sharing.from_dlpack(managed, versioned, is_array)
   local loan = is_array and { address = address_of(managed), managed = managed }
   handles.safe_point()
   check(C.grb_from_dlpack(state, ffi.cast("void *", managed), versioned, loan and pin or nil), "from_dlpack")
   if loan then
      start_loan(loan)
   end
   return handles.result(0)
end

--- For grain_lua.h.
---@param address lightuserdata a gr_tensor
---@return grain.Tensor
function sharing.from_host(address)
   handles.safe_point()
   check(C.grb_from_host(state, address), "gr_lua_push")
   return handles.result(0)
end

--- For grain_lua.h. Returns the bytes of a pointer to a gr_tensor.
---@param x any
---@return string
function sharing.to_host(x)
   if not handles.is_tensor(x) then
      errors.raise("gr_lua_check: expected a tensor, but got %s", errors.describe(x))
   end
   local result = ffi.new("gr_tensor *[1]")
   check(C.grb_to_host(state, id(x), result), "gr_lua_check")
   return ffi.string(result, ffi.sizeof(result))
end

return sharing
