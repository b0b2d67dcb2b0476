-- The runtime's functions other than ops, on Lua values. Callers have checked the types.

local C = require "grain.ffi.library"
local c_string = require "grain.ffi.c_string"
local ffi = require "ffi"
local handles = require "grain.ffi.handles"

local state, id, ids, check = handles.state, handles.id, handles.ids, handles.check

--- `threads_chosen` says whether the script has set the number of threads.
local native = { threads_chosen = false }

---@param count number
---@return any
local function doubles(count)
   return ffi.new("double[?]", count)
end

---@param list string[] which the caller keeps alive
---@return any
local function strings(list)
   return ffi.new("const char *[?]", #list, list)
end

-- Tensors --------------------------------------------------------------------------------------

---@type any
local info = ffi.new("grb_tensor_info")

--- A tensor's `rank`, `shape` (from 0), `numel` and `requires_grad`, until the next call.
---@param x grain.Tensor
---@return any
function native.describe(x)
   check(C.grb_describe(state, id(x), info))
   return info
end

---@param x grain.Tensor
---@param field "dtype"|"device"
---@return string
function native.name_of(x, field)
   return ffi.string(native.describe(x)[field])
end

--- A number that two tensors have in common only if they start at the same element.
---@param x grain.Tensor
---@return number
function native.first_element(x)
   return check(C.grb_first_element(state, id(x)))
end

--- Whether some of its elements may share memory, as after `expand`.
---@param x grain.Tensor
---@return boolean
function native.overlaps_itself(x)
   return check(C.grb_overlaps_itself(state, id(x))) == 1
end

--- Makes a tensor from the numbers that `fill` writes, row-major and from 0, into its first argument.
---@param shape integer[]
---@param count number
---@param dtype string
---@param fill fun(values: table<integer, number>, ...: any)
---@param ... any its other arguments
---@return grain.Tensor
function native.from_values(shape, count, dtype, fill, ...)
   c_string("the dtype", dtype)
   local values = doubles(count)
   fill(values, ...)
   handles.safe_point()
   check(C.grb_from_values(state, values, ffi.new("double[?]", #shape + 1, shape), #shape, dtype))
   return handles.result(0)
end

--- The elements as numbers, row-major and from 0.
---@param x grain.Tensor
---@return table<integer, number>
function native.values(x)
   local count = native.describe(x).numel
   local values = doubles(count)
   check(C.grb_read(state, id(x), values, count))
   return values
end

local one_value = doubles(1)

---@param x grain.Tensor
---@return number
function native.item(x)
   check(C.grb_read(state, id(x), one_value, 1), "item")
   return one_value[0]
end

---@param x grain.Tensor
---@param source grain.Tensor
function native.replace_data(x, source)
   handles.safe_point()
   check(C.grb_replace_data(state, id(x), id(source)))
end

--- Marks the memory of `x` as a value that a layer computes at each read, so that a write through any view of
--- it raises; or clears the mark. A symbol has no memory to mark.
---@param x grain.Tensor
---@param on boolean
---@return grain.Tensor x
function native.set_computed(x, on)
   if handles.is_tensor(x) then
      check(C.grb_set_computed(state, id(x), on))
   end
   return x
end

-- Gradients ------------------------------------------------------------------------------------

---@param x grain.Tensor
---@param on boolean
function native.set_requires_grad(x, on)
   check(C.grb_set_requires_grad(state, id(x), on))
end

---@param x grain.Tensor
---@return grain.Tensor?
function native.grad(x)
   handles.safe_point()
   check(C.grb_grad(state, id(x)))
   return handles.result(0)
end

---@param x grain.Tensor
---@param grad grain.Tensor?
function native.set_grad(x, grad)
   handles.safe_point()
   check(C.grb_set_grad(state, id(x), id(grad)))
end

---@param tensors grain.Tensor[]
function native.zero_grads(tensors)
   check(C.grb_zero_grads(state, ids(tensors), #tensors))
end

-- Scopes ---------------------------------------------------------------------------------------

--- Returns the number of a new scope, which owns the handles that are made while it is the mode "scope".
---@return number
function native.open_scope()
   return C.grb_scope_open(state)
end

---@param scope number
function native.close_scope(scope)
   C.grb_scope_close(state, scope)
end

--- Moves a tensor from a scope to the enclosing one.
---@param scope number
---@param x grain.Tensor
function native.spare(scope, x)
   C.grb_spare(state, scope, id(x))
end

---@param x grain.Tensor
function native.keep(x)
   check(C.grb_keep(state, id(x)), "keep")
   if handles.nursery then
      table.insert(handles.nursery.roots, x)
   end
end

-- Files ----------------------------------------------------------------------------------------

---@param path string
---@param names string[]
---@param tensors grain.Tensor[]
function native.save(path, names, tensors)
   for _, name in ipairs(names) do
      c_string(path .. ": the name", name)
   end
   check(C.grb_save(state, path, strings(names), ids(tensors, #names), #names))
end

--- The first `most` bytes of a regular file, or all of a shorter one.
---@param who string
---@param path string
---@param most integer
---@return string
function native.read_head(who, path, most)
   local head = ffi.new("char[?]", most)
   return ffi.string(head, check(C.grb_read_head(path, head, most), who .. ": " .. path))
end

---@param path string
---@return grain.Tensor
function native.read_idx(path)
   handles.safe_point()
   check(C.grb_read_idx(state, path))
   return handles.result(0)
end

-- The library and the system -------------------------------------------------------------------

---@return string
function native.version()
   return ffi.string(C.gr_version())
end

---@return string
function native.instruction_set()
   return ffi.string(C.gr_instruction_set())
end

---@return integer
function native.threads()
   return C.gr_threads()
end

---@param count integer
function native.set_threads(count)
   C.gr_set_threads(math.min(count, 2 ^ 31 - 1))
   check(C.gr_failed() and -1 or 0)
   native.threads_chosen = true
end

---@param seed integer
function native.seed(seed)
   check(C.grb_seed(state, seed))
end

---@param device? integer the CPU by default
---@return { live_bytes: number, cached_bytes: number, peak_bytes: number }
function native.memory(device)
   local use = C.gr_memory_use(device or C.GR_CPU)
   return {
      live_bytes = tonumber(use.live_bytes),
      cached_bytes = tonumber(use.cached_bytes),
      peak_bytes = tonumber(use.peak_bytes),
   }
end

--- Returns to the system the CPU memory that freed tensors left for later ones.
function native.release_cached()
   C.grb_release_cached()
end

---@return integer
function native.gpu_count()
   return C.gr_cuda_device_count()
end

---@param allowed boolean
---@return boolean previous
function native.set_tf32(allowed)
   return C.gr_cuda_set_tf32(allowed)
end

---@param device string
function native.synchronize(device)
   check(C.grb_synchronize(state, c_string("synchronize: the device", device)), "synchronize")
end

---@param who string
---@param device string
---@return table memory, string name
function native.describe_gpu(who, device)
   ---@type any
   local gpu = ffi.new("grb_gpu_info")
   check(C.grb_describe_gpu(c_string(who .. ": the device", device), gpu), who)
   ---@type table
   local memory = native.memory(gpu.device)
   memory.free_bytes, memory.total_bytes = gpu.free_bytes, gpu.total_bytes
   return memory, ffi.string(gpu.name)
end

--- Seconds on a clock that never goes back.
---@return number
function native.seconds()
   return C.grb_seconds()
end

--- The width of the terminal on standard error, or nil.
---@return integer?
function native.terminal_width()
   local width = C.grb_terminal_width()
   return width > 0 and width or nil
end

--- The candidate that is spelt most like `wrong`, if any is close.
---@param wrong string
---@param candidates string[]
---@return string?
function native.nearest(wrong, candidates)
   local array = strings(candidates)
   local nearest = C.grb_nearest(wrong, array, #candidates)
   for i, candidate in ipairs(candidates) do
      if array[i - 1] == nearest then
         return candidate
      end
   end
end

return native
