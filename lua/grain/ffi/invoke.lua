-- Makes a Lua function of each op. Lua only says what kind each argument is; C matches them to the
-- op's schema.

local C = require "grain.ffi.library"
local check = require "grain.core.check"
local errors = require "grain.core.errors"
local ffi = require "ffi"
local handles = require "grain.ffi.handles"
local lazy_require = require "grain.core.lazy_require"
local next = require "grain.core.next"

--- Calling it defines the ops. Its hooks are for grain.symbol, and the listener is for grain.train.
---@class grain.invoke
---@field on_refusal? fun(name: string, ...): table? may answer, with a list, a call that C refused
---@field observer? fun(name: string, run: function, ...): ... takes every call; `run` makes it
---@field listener? fun(name: string, result: grain.Tensor, ...) hears of each result of each call
---@field apply_to_symbols? fun(chain: any, ...): ... calls a chain whose input is a symbol
---@field own_lists table<table, true> grain's, which need no slow search for keys beyond their length
---@field descriptors table<string, ffi.cdata*> the op of each name
---@overload fun(define: fun(name: string, fn: function, doc: string?))
local invoke = { descriptors = {}, own_lists = setmetatable({}, { __mode = "k" }) }

--- grain.symbol replaces this when it loads; until then there are no symbols.
---@param _ any
---@return boolean
function invoke.is_symbol(_)
   return false
end

local Tensor, state, id, result = handles.Tensor, handles.state, handles.id, handles.result
local MOST_ARGS, NUMBER_OFFSET = C.GRB_MOST_ARGS, ffi.offsetof("grb_arg", "number")
local HOLDS_NUL = "a string that holds a NUL (a zero byte)"

---@type any, any
local args, values = ffi.new("grb_arg[?]", MOST_ARGS), ffi.new("double[64]")
local capacity, used = 64, 0
--- Keeps alive the strings, made here, that `args` points into.
local descriptions = {}

---@param needed integer
local function reserve(needed)
   local larger = ffi.new("double[?]", 2 * needed)
   ffi.copy(larger, values, used * ffi.sizeof("double"))
   values, capacity = larger, 2 * needed
end

--- Whether a value is a size that an export keeps free; see grain.tensor.sizes.
---@param value any
---@return boolean
function invoke.is_size(value)
   return type(value) == "cdata" and ffi.istype("grb_size", value)
end

--- Returns what is wrong with the list, if anything.
---@param arg any
---@param list table
---@return string?
local function put_list(arg, list)
   local count, of_tensors = #list, getmetatable(list[1]) == Tensor
   if used + count > capacity then
      reserve(used + count)
   end
   for i = 1, count do
      local item = list[i]
      if of_tensors and getmetatable(item) == Tensor then
         values[used + i - 1] = id(item)
      elseif not of_tensors and type(item) == "number" then
         values[used + i - 1] = item
      elseif not of_tensors and invoke.is_size(item) then
         C.grb_size_argument(state, item, values + used + i - 1)
      else
         return "a list holding " .. errors.describe(item)
      end
   end
   local further
   if not invoke.own_lists[list] then
      further = next(list, count > 0 and count or nil)
   end
   if further ~= nil and not check.is_list(list) then
      return type(further) == "number" and "a list with gaps" or "a table with named fields"
   end
   arg.kind, arg.first, arg.count = of_tensors and C.GR_ARG_TENSORS or C.GR_ARG_NUMBERS, used, count
   used = used + count
end

---@param index integer from 0
---@param value any
---@param name? string
local function put(index, value, name)
   local arg, kind = args[index], type(value)
   arg.name = name
   if getmetatable(value) == Tensor then
      arg.kind, arg.number = C.GR_ARG_TENSOR, id(value)
   elseif kind == "number" then
      arg.kind, arg.number = C.GR_ARG_NUMBER, value
   elseif kind == "nil" then
      arg.kind = C.GR_ARG_NONE
   elseif kind == "boolean" then
      arg.kind, arg.number = C.GR_ARG_BOOL, value and 1 or 0
   elseif kind == "string" and not value:find("\0", 1, true) then
      arg.kind, arg.text = C.GR_ARG_TEXT, value
   elseif kind == "string" then -- C would see only its start
      arg.kind, arg.text = C.GR_ARG_OTHER, HOLDS_NUL
   elseif invoke.is_size(value) then
      arg.kind = C.GR_ARG_NUMBER
      C.grb_size_argument(state, value, ffi.cast("char *", arg) + NUMBER_OFFSET)
   else
      local plain = kind == "table" and getmetatable(value) == nil
      local problem = not plain and errors.describe(value) or put_list(arg, value)
      if problem then
         descriptions[index] = problem
         arg.kind, arg.text = C.GR_ARG_OTHER, problem
      end
   end
end

--- The last argument may be a table of options. Returns the new count.
---@param index integer
---@param value any
---@return integer
local function put_last(index, value)
   local name, option
   if type(value) == "table" and not getmetatable(value) and value[1] == nil then
      name, option = next(value)
   end
   if name == nil then
      put(index, value)
      return index + 1
   end
   while name ~= nil and index < MOST_ARGS do -- so many hold an unknown one anyway
      local word = tostring(name)
      descriptions[-index - 1] = word:find("\0", 1, true) and errors.describe(word) or word
      put(index, option, descriptions[-index - 1])
      index = index + 1
      name, option = next(value, name)
   end
   return index
end

--- The common counts are spelled out, since LuaJIT compiles short loops badly.
---@param ... any
---@return integer
local function put_all(...)
   local count = math.min(select("#", ...), MOST_ARGS)
   local a, b, c = ...
   used = 0
   if count == 1 then
      return put_last(0, a)
   elseif count == 2 then
      put(0, a)
      return put_last(1, b)
   elseif count == 3 then
      put(0, a)
      put(1, b)
      return put_last(2, c)
   end
   for i = 1, count - 1 do
      put(i - 1, (select(i, ...)))
   end
   return count > 0 and put_last(count - 1, (select(count, ...))) or 0
end

--- The results of a call that has just succeeded.
---@param name string
---@param count integer
---@param ... any its arguments
---@return any ...
local function deliver(name, count, ...)
   local results = handles.results(count)
   for i = 1, invoke.listener and count or 0 do
      invoke.listener(name, results[i], ...)
   end
   return unpack(results, 1, count)
end

--- `x.sum(2)` lacks its first argument. It looks just like `grain.sum(2)`, so the hint is only an "if".
---@param name string
---@param message string
---@param first any
---@return string
local function colon_hint(name, message, first)
   local lacks_tensor = getmetatable(first) ~= Tensor and message:find("must be a tensor, not a")
   if not (lacks_tensor or message:find("argument '[%w_]+' is missing")) then
      return ""
   end
   -- `recover` has taken the place of the op's frame. After a tail call, as in the REPL, that has no name.
   local kind, caller = debug.getinfo(2, "n").namewhat, debug.getinfo(3, "S")
   local is_slip = (kind == "field" or kind == "") and not (caller and errors.is_ours(caller.source))
   local subject = lazy_require("grain.ffi.schemas").of(name).parameters[1]
   return is_slip
         and subject.type:find("Tensor%f[^%w[]")
         and (" (if this is x.%s(...), write x:%s(...), with a colon)"):format(name, name)
      or ""
end

--- When memory runs out, collects and tries once more. Symbols, which C refuses, come this way too.
---@param name string
---@param in_place boolean
---@param ... any
---@return any ...
local function recover(name, in_place, ...)
   local message = handles.take_error()
   if not state.out_of_memory then
      local answer = invoke.on_refusal and invoke.on_refusal(name, ...)
      if not answer then
         errors.raise("%s%s", message, colon_hint(name, message, (...)))
      end
      return unpack(answer --[[@as table]])
   end
   handles.collect_all()
   local count = put_all(...)
   count = handles.check(C.grb_invoke(state, invoke.descriptors[name], in_place, args, count, values))
   return deliver(name, count, ...)
end

---@param name string
---@param op ffi.cdata*
---@param in_place boolean
---@return fun(...): ...
local function wrap(name, op, in_place)
   invoke.descriptors[name] = op
   local function call(...)
      handles.safe_point()
      local count = put_all(...)
      count = handles.fence(C.grb_invoke(state, op, in_place, args, count, values))
      if count == 1 then
         local y = result(0)
         if invoke.listener then
            invoke.listener(name, y, ...)
         end
         return y
      elseif count < 0 then
         return recover(name, in_place, ...)
      end
      return deliver(name, count, ...)
   end
   local function run(...)
      if invoke.observer then
         return invoke.observer(name, call, ...)
      elseif handles.without_hook then
         return handles.without_hook(call, ...)
      end
      return call(...)
   end
   return run
end

--- Raises unless the arguments fit the op's schema, and leaves the call's node in `node`. It runs nothing.
---@param node ffi.cdata*
---@param name string
---@param ... any
function invoke.write_call(node, name, ...)
   local count = put_all(...)
   handles.check(C.grb_write_call(state, invoke.descriptors[name], args, count, values, node))
end

--- Calls `define(name, fn, doc)` for every op. An internal one has no doc.
---@param define fun(name: string, fn: function, doc: string?)
local function define_all(_, define)
   ---@type any
   local info = ffi.new("grb_op_info")
   while handles.fence(C.grb_next_op(info)) do
      local name, doc = ffi.string(info.name), info.doc ~= nil and ffi.string(info.doc) or nil
      define(name, wrap(name, info.op, false), doc)
      if info.in_place then
         define(name .. "_", wrap(name .. "_", info.op, true), doc)
      end
   end
end

return setmetatable(invoke --[[@as table]], { __call = define_all }) --[[@as grain.invoke]]
