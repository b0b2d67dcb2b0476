-- The REPL's input: from the line editor, with a history, or else straight from standard input.

local console = require "grain.ffi.terminal"
local lazy_require = require "grain.core.lazy_require"
local signals = require "grain.ffi.signals"

local MOST_ENTRIES = 1000

---@class grain.Input
---@field is_terminal boolean
---@field complete? fun(before_cursor: string): string, string set if there is an editor
---@field history? string the file
---@field latest? string entry of the history
---@field waiting string[] the rest of what was pasted
local Input = {}
Input.__index = Input

---@return string?
local function history_path()
   local home, path = os.getenv("HOME"), os.getenv("GRAIN_HISTORY")
   return path ~= "" and (path or home and home .. "/.grain_history") or nil
end

--- A history that cannot be written is no reason to stop.
---@param path string
---@param entry string
local function append(path, entry)
   console.create_private(path)
   local file = io.open(path, "a")
   if file then
      file:write(entry, "\n")
      file:close()
   end
end

--- Gives the editor the latest entries, and drops the older ones once there are many.
---@param path string
local function load_history(path)
   local file, lines = io.open(path), {}
   for line in (file and file:read("*a") or ""):gmatch("[^\n]+") do
      lines[#lines + 1] = line
   end
   if file then
      file:close()
   end
   local first = math.max(1, #lines - MOST_ENTRIES + 1)
   for i = first, #lines do
      console.remember(lines[i])
   end
   if first > MOST_ENTRIES then
      pcall(lazy_require("grain.ffi.bytes").write, "history", path, table.concat(lines, "\n", first) .. "\n")
   end
end

---@param complete fun(before_cursor: string): string, string
---@param is_private? boolean whether to leave the history's file alone
---@return grain.Input
function Input.open(complete, is_private)
   local self = setmetatable({ is_terminal = console.is_terminal(io.stdin), waiting = {} }, Input)
   if console.open_editor() then
      self.complete, self.history = complete, not is_private and history_path() or nil
   end
   if self.history then
      load_history(self.history)
   end
   return self
end

--- Each entry is appended at once, so that a crash loses none and two REPLs can share the file.
---@param entry string
function Input:remember(entry)
   if entry:find("%S") and entry ~= self.latest then
      self.latest = entry
      console.remember(entry)
      if self.history then
         append(self.history, entry)
      end
   end
end

--- The next line of standard input, a byte at a time, since `read("*l")` loses what follows a NUL.
---@return string?
local function read_line()
   local bytes, byte = {}, io.stdin:read(1)
   while byte and byte ~= "\n" do
      bytes[#bytes + 1] = byte
      byte = io.stdin:read(1)
   end
   return (byte or bytes[1]) and table.concat(bytes)
end

---@param prompt string
---@return string|false|nil
function Input:read_plainly(prompt)
   io.stderr:write(self.is_terminal and prompt or "")
   local line = read_line()
   io.stderr:write(self.is_terminal and not line and "\n" or "")
   if line or not signals.was_interrupted() then
      return line
   elseif not self.is_terminal then
      signals.die_of("INT")
   end
   return false
end

--- Returns a line; false after Ctrl-C, and nil at the end of the input.
---@param prompt string
---@return string|false|nil
function Input:read(prompt)
   io.stdout:flush()
   if not self.complete then
      return self:read_plainly(prompt)
   elseif not self.waiting[1] then
      local entry = console.edit(prompt, self.complete)
      if not entry then
         return entry
      end
      self:remember((entry:gsub("\n+$", "")))
      for line in entry:gmatch("(.-)\n") do
         self.waiting[#self.waiting + 1] = line
      end
   end
   return table.remove(self.waiting, 1)
end

--- The next line of code, if it is already there: in what was pasted, or in a file.
---@return string?
function Input:peek()
   local place, count = not self.is_terminal and io.stdin:seek(), 0
   local line
   repeat
      count = count + 1
      line = place and read_line() or self.waiting[count]
   until not line or not (line:find("^%s*$") or line:find("^%s*%-%-") and not line:find("^%s*%-%-%["))
   if place then
      io.stdin:seek("set", place)
   end
   return line
end

--- A line with the rest of what was pasted together with it.
---@param line string
---@return string
function Input:with_rest(line)
   local text = table.concat({ line, table.concat(self.waiting, "\n") }, self.waiting[1] and "\n" or "")
   self:discard()
   return text
end

--- Drops the rest of what was pasted.
function Input:discard()
   self.waiting = {}
end

return Input
