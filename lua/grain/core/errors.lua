-- Raising an error at the user's line, with the path of the chain that was running.

local lazy_require = require "grain.core.lazy_require"
local printing = require "grain.core.printing"

local errors = {}

local DEEPEST_TRACED, LONGEST_DESCRIBED = 500, 40
local OUR_FILES = debug.getinfo(1, "S").source:gsub("[/\\]core[/\\]errors%.lua$", "")

-- The chain package sets these: the function that calls a chain, and one that names a stack of nested calls.
---@type function?
errors.chain_call = nil
---@type fun(nest: table[]): string
errors.chain_path = nil

--- Whether a function's source is one of grain's files.
---@param source string
---@return boolean
function errors.is_ours(source)
   local rest = source:sub(#OUR_FILES + 1)
   return source:sub(1, #OUR_FILES) == OUR_FILES and (rest == ".lua" or rest:sub(1, 1) == "/")
end

--- Whether a function is written in Lua, and not by grain.
---@param fn function
---@return boolean
function errors.is_users_function(fn)
   local origin = debug.getinfo(fn, "S")
   return origin.what ~= "C" and not errors.is_ours(origin.source)
end

--- Whether a frame of the stack is at a line of Lua that is not grain's.
---@param frame debuginfo with its source and line
---@return boolean
function errors.is_users(frame)
   return frame.currentline > 0 and not errors.is_ours(frame.source)
end

--- Raises a message that is already safe to print, and may have several lines. The user's line and the
--- chain's path are read from the stack only now, so running a chain pays nothing for them.
---@param message string
function errors.raise_verbatim(message)
   local place, nest = nil, {}
   for level = 2, math.huge do
      local frame = debug.getinfo(level, "Slf")
      if not frame then
         break
      elseif frame.func == errors.chain_call then
         table.insert(nest, 1, (select(2, debug.getlocal(level, 1))))
      elseif not place and errors.is_users(frame) then
         place = ("%s:%d: "):format(frame.short_src, frame.currentline)
      end
   end
   local path = nest[1] and errors.chain_path(nest) or ""
   error(printing.printable((place or "") .. (path ~= "" and path .. ": " or "")) .. message, 0)
end

--- Raises a formatted message, escaped into one printable line since it may quote a file.
---@param format string
---@param ... any
function errors.raise(format, ...)
   local message = format:format(...):gsub("\\\n", "\\n") -- which is how "%q" writes a newline
   errors.raise_verbatim(printing.printable(message))
end

--- A caught error's message without the user's line, for a caller that raises it again with more said.
---@param problem any
---@return string
function errors.without_place(problem)
   local text, place = tostring(problem), select(2, pcall(errors.raise, ""))
   return text:sub(1, #place) == place and text:sub(#place + 1) or text
end

--- What to add to one of Lua's own messages about a name that is nil.
---@param message string
---@return string
local function hint_for(message)
   local kind, name = message:match("attempt to %a+ (%a+) '([%w_]+)' %(a nil value%)$")
   return kind and lazy_require("grain.core.slips").explain_nil(kind, name) or ""
end

--- For `xpcall`: adds the calls that led to the error, leaving out grain's own. The result is printable,
--- whoever raised it.
---@param problem any
---@return string
function errors.with_trace(problem)
   local lines = { tostring(problem) .. hint_for(tostring(problem)) }
   local previous = lines[1]:match("^(.-:%d+):")
   for level = 2, DEEPEST_TRACED do
      local frame = debug.getinfo(level, "Sl")
      if not frame or #lines > 20 then
         break
      end
      local place = ("%s:%d"):format(frame.short_src, frame.currentline)
      if errors.is_users(frame) and place ~= previous then
         lines[#lines + 1], previous = "   from " .. place, place
      end
   end
   return (printing.printable_lines(table.concat(lines, "\n")))
end

--- Passes on what `pcall` returned: its results, or its error unchanged.
---@param ok boolean
---@param ... any
---@return any ...
function errors.propagate(ok, ...)
   if not ok then
      error((...), 0)
   end
   return ...
end

---@param holder any
---@param key any
---@return any
local function index(holder, key)
   return holder[key]
end

--- `holder[key]`, or nil if that raises, as a strict environment does for an unknown global.
---@param holder any
---@param key any
---@return any
function errors.try_index(holder, key)
   local ok, value = pcall(index, holder, key)
   if ok then
      return value
   end
end

--- A caught error's message without its place, for raising within another.
---@param problem any
---@return string
function errors.reason(problem)
   return (tostring(problem):gsub("^[^\n]-:%d+: ", ""))
end

--- Whether a caught error is Ctrl-C, as grain or plain luajit words it.
---@param problem any
---@return boolean
function errors.is_interruption(problem)
   return tostring(problem):find("interrupted!?$") ~= nil
end

--- Describes a value for an error message: `2.5`, `"cuda"`, `a tensor`, `a Linear`.
---@param value any
---@return string
function errors.describe(value)
   local kind, meta = type(value), getmetatable(value)
   if kind == "string" then
      local literal, was_cut = printing.quoted(value, LONGEST_DESCRIBED)
      return was_cut and literal:sub(1, -2) .. '..."' or literal
   elseif kind == "nil" or kind == "number" or kind == "boolean" then
      return tostring(value)
   end
   local name = type(meta) == "table" and rawget(meta, "__name")
   name = type(name) == "string" and name or kind
   return (name:find("^[AEIOUaeio]") and "an " or "a ") .. name
end

--- Raises for a shallow copy of one of grain's objects, which has its metatable but not its private state.
---@param value table
---@return any
function errors.imitation(value)
   errors.raise(
      "this table only looks like %s; copying a table does not copy the object",
      errors.describe(value)
   )
end

return errors
