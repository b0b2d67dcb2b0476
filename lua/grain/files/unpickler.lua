-- Python's pickles, read as data.
--
-- A pickle is a program for a stack machine, which can import any Python function and call it. This machine
-- imports nothing. A global is only its name, which must be among those that the caller lists, and calling
-- it runs the caller's Lua function. A dict becomes a table, a list, tuple or set a list, and None nil.

local errors = require "grain.core.errors"

local MOST_BYTES, MOST_STEPS, MOST_TABLES, LONGEST_NAME = 2 ^ 28, 2 ^ 23, 2 ^ 20, 200

---@class grain.Unpickler
---@field who string
---@field size number of the whole input, which may hold several pickles and other data after them
---@field head fun(bytes: number): string reads the start of the input
---@field globals table<string, function|true> those with a function may be called
---@field persistent fun(machine: grain.Unpickler, id: any): any finds what the pickle keeps outside itself
---@field text string as much of the input as has been read
---@field used integer the bytes of it that have been parsed
---@field steps integer
---@field tables integer
---@field lengths table<table, integer|false> of each list, which may have holes; false for a dict
---@field stack any[]
---@field top integer
---@field marks integer[]
---@field memo table<integer, any>
---@field memo_size integer
local Unpickler = {}
Unpickler.__index = Unpickler

--- Stands for None in the memo, where nil means that there is no entry.
local NONE = {}

---@param fields table who, size, head, globals and persistent
---@return grain.Unpickler
function Unpickler.new(fields)
   fields.text, fields.used, fields.steps, fields.tables, fields.lengths = "", 0, 0, 0, {}
   return setmetatable(fields, Unpickler)
end

---@param format string
---@param ... any
---@return any
function Unpickler:damaged(format, ...)
   errors.raise("%s: it is damaged: %s, near byte %d of its pickle", self.who, format:format(...), self.used)
end

--- Counts work, so that a small pickle cannot ask for a large value to be copied again and again.
---@param steps integer
function Unpickler:spend(steps)
   self.steps = self.steps + steps
   if self.steps > MOST_STEPS then
      errors.raise("%s: its pickle takes more than the limit of %d steps", self.who, MOST_STEPS)
   end
end

-- Bytes ----------------------------------------------------------------------------------------

--- Passes over some bytes, and returns the position of the first in `text`.
---@param count number
---@return integer
function Unpickler:advance(count)
   local last = self.used + count
   if last > self.size then
      errors.raise("%s: it is cut short: its pickle ends after %.0f bytes", self.who, self.size)
   elseif last > MOST_BYTES then
      errors.raise("%s: its pickle is larger than the limit of %d bytes", self.who, MOST_BYTES)
   elseif last > #self.text then
      self.text = self.head(math.min(self.size, MOST_BYTES, 4 * last + 2 ^ 16))
   end
   self.used = last
   return last - count + 1
end

---@param count number
---@return string
function Unpickler:bytes(count)
   local first = self:advance(count)
   return self.text:sub(first, self.used)
end

--- A little-endian whole number that is below 2^53.
---@param count integer
---@param is_signed? boolean
---@return number
function Unpickler:integer(count, is_signed)
   local first, number = self:advance(count), 0
   for i = self.used, first, -1 do
      local byte = self.text:byte(i)
      number = 256 * number + (is_signed and i == self.used and byte >= 128 and byte - 256 or byte)
   end
   return number
end

--- A signed whole number of any length. One that a Lua number would round becomes a string of its digits.
---@param count integer
---@return number|string
function Unpickler:long(count)
   if count <= 6 then
      return self:integer(count, true)
   end
   self:spend(math.floor(count ^ 2 / 64))
   local text = self:bytes(count)
   local is_negative, groups = text:byte(-1) >= 128, {} -- of 12 digits, the lowest first
   for i = count, 1, -1 do
      local carry = is_negative and 255 - text:byte(i) + (i == 1 and 1 or 0) or text:byte(i)
      for j, group in ipairs(groups) do
         local sum = 256 * group + carry
         groups[j], carry = sum % 1e12, math.floor(sum / 1e12)
      end
      groups[#groups + 1] = carry > 0 and carry or nil
   end
   local digits = (is_negative and "-%.0f" or "%.0f"):format(groups[#groups] or 0)
   for j = #groups - 1, 1, -1 do
      digits = digits .. ("%012.0f"):format(groups[j])
   end
   local number = tonumber(digits) --[[@as number]]
   return ("%.0f"):format(number) == digits and number or digits
end

--- A big-endian double: a sign, 11 bits of exponent and 52 of fraction.
---@return number
function Unpickler:float()
   local a, b, c, d, e, f, g, h = self:bytes(8):byte(1, 8)
   local sign, exponent = a >= 128 and -1 or 1, a % 128 * 16 + math.floor(b / 16)
   local fraction = (((((b % 16 * 256 + c) * 256 + d) * 256 + e) * 256 + f) * 256 + g) * 256 + h
   if exponent == 2047 then
      return fraction == 0 and sign * math.huge or 0 / 0
   end
   return sign * math.ldexp(fraction + (exponent > 0 and 2 ^ 52 or 0), math.max(exponent, 1) - 1075)
end

---@return string
function Unpickler:line()
   local first = self.used + 1
   while self:integer(1) ~= 10 do
      if self.used - first > LONGEST_NAME then
         self:damaged("a name does not end")
      end
   end
   return self.text:sub(first, self.used - 1)
end

-- The stack ------------------------------------------------------------------------------------

---@param value any
function Unpickler:push(value)
   self.top = self.top + 1
   self.stack[self.top] = value
end

--- Removes some values, and returns the place where the first of them still lies.
---@param count integer
---@return integer
function Unpickler:drop(count)
   if self.top - count < (self.marks[#self.marks] or 0) then
      self:damaged("a value is missing")
   end
   self.top = self.top - count
   return self.top + 1
end

---@return any
function Unpickler:pop()
   return self.stack[self:drop(1)]
end

---@return any
function Unpickler:peek()
   local value = self:pop()
   self.top = self.top + 1
   return value
end

--- Removes the last mark, and returns how many values came after it.
---@return integer
function Unpickler:unmark()
   return self.top - (table.remove(self.marks) or self:damaged("a mark is missing"))
end

-- Containers -----------------------------------------------------------------------------------

---@param length integer|false
---@return table
function Unpickler:container(length)
   local made = {}
   self.lengths[made], self.tables = length, self.tables + 1
   if self.tables > MOST_TABLES then
      errors.raise("%s: its pickle has more than the limit of %d lists and dicts", self.who, MOST_TABLES)
   end
   return made
end

--- The length of a value that must be a list, a tuple or a set.
---@param value any
---@return integer
function Unpickler:length(value)
   return self.lengths[value] or self:damaged("%s stands where a list belongs", errors.describe(value))
end

---@param dict any
---@param key any
---@param value any
function Unpickler:set(dict, key, value)
   if self.lengths[dict] ~= false then
      self:damaged("%s stands where a dict belongs", errors.describe(dict))
   elseif key == nil or key ~= key or type(key) == "table" then
      errors.raise(
         "%s: a dict in it has %s as a key, which grain cannot follow",
         self.who,
         type(key) == "table" and "a tuple or a tensor" or tostring(key)
      )
   end
   dict[key] = value
end

--- Moves values from the stack to the end of a list: a new one, or else the one below them.
---@param count integer
---@param is_new? boolean
function Unpickler:append(count, is_new)
   local first = self:drop(count)
   local list = is_new and self:container(0) or self:peek()
   local length = self:length(list)
   table.move(self.stack, first, first + count - 1, length + 1, list)
   self.lengths[list] = length + count
   if is_new then
      self:push(list)
   end
end

--- Moves keys and values from the stack to the dict below them.
---@param count integer
function Unpickler:set_items(count)
   local first = self:drop(count)
   if count % 2 == 1 then
      self:damaged("a key has no value")
   end
   for i = first, first + count - 1, 2 do
      self:set(self:peek(), self.stack[i], self.stack[i + 1])
   end
end

-- Instructions ---------------------------------------------------------------------------------

---@param module any
---@param name any
---@return string
function Unpickler:global(module, name)
   if type(module) ~= "string" or type(name) ~= "string" then
      self:damaged("a global has no name")
   end
   name = module:sub(1, LONGEST_NAME) .. "." .. name:sub(1, LONGEST_NAME)
   if not self.globals[name] then
      local message = "%s: it needs the Python global %s, and grain runs no code from a file. "
         .. "Have Python save only tensors, numbers, strings, lists and dicts, such as model.state_dict()"
      errors.raise(message, self.who, name)
   end
   return name
end

function Unpickler:reduce()
   local arguments, name = self:pop(), self:pop()
   local build = self.globals[name]
   if type(build) ~= "function" then
      self:damaged("it calls %s, which builds nothing", errors.describe(name))
   end
   self:length(arguments)
   self:push(build(self, unpack(arguments, 1, 8)))
end

---@param key integer
function Unpickler:remember(key)
   local value = self:peek()
   self.memo_size = self.memo_size + (self.memo[key] == nil and 1 or 0)
   self.memo[key] = value == nil and NONE or value
end

---@param key integer
function Unpickler:recall(key)
   local value = self.memo[key]
   if value == nil then
      self:damaged("it refers to a value %d that it never gave", key)
   elseif value == NONE then
      value = nil
   end
   self:push(value)
end

-- stylua: ignore
--- The opcodes of protocols 2 to 5 that data need, with the names that Python's pickletools gives them.
---@type table<string, fun(m: grain.Unpickler)>
local INSTRUCTIONS = {
   ["\128"] = function(m) m:advance(1) end,                               -- PROTO
   ["\149"] = function(m) m:advance(8) end,                               -- FRAME
   ["("] = function(m) m.marks[#m.marks + 1] = m.top end,                 -- MARK
   ["0"] = function(m) m:drop(1) end,                                     -- POP
   ["1"] = function(m) m:drop(m:unmark()) end,                            -- POP_MARK

   N = function(m) m:push(nil) end,                                       -- NONE
   ["\136"] = function(m) m:push(true) end,                               -- NEWTRUE
   ["\137"] = function(m) m:push(false) end,                              -- NEWFALSE
   K = function(m) m:push(m:integer(1)) end,                              -- BININT1
   M = function(m) m:push(m:integer(2)) end,                              -- BININT2
   J = function(m) m:push(m:integer(4, true)) end,                        -- BININT
   ["\138"] = function(m) m:push(m:long(m:integer(1))) end,               -- LONG1
   G = function(m) m:push(m:float()) end,                                 -- BINFLOAT
   ["\140"] = function(m) m:push(m:bytes(m:integer(1))) end,              -- SHORT_BINUNICODE
   X = function(m) m:push(m:bytes(m:integer(4))) end,                     -- BINUNICODE

   ["}"] = function(m) m:push(m:container(false)) end,                    -- EMPTY_DICT
   [")"] = function(m) m:append(0, true) end,                             -- EMPTY_TUPLE
   ["\133"] = function(m) m:append(1, true) end,                          -- TUPLE1
   ["\134"] = function(m) m:append(2, true) end,                          -- TUPLE2
   ["\135"] = function(m) m:append(3, true) end,                          -- TUPLE3
   t = function(m) m:append(m:unmark(), true) end,                        -- TUPLE
   a = function(m) m:append(1) end,                                       -- APPEND
   e = function(m) m:append(m:unmark()) end,                              -- APPENDS
   s = function(m) m:set_items(2) end,                                    -- SETITEM
   u = function(m) m:set_items(m:unmark()) end,                           -- SETITEMS

   q = function(m) m:remember(m:integer(1)) end,                          -- BINPUT
   r = function(m) m:remember(m:integer(4)) end,                          -- LONG_BINPUT
   ["\148"] = function(m) m:remember(m.memo_size) end,                    -- MEMOIZE
   h = function(m) m:recall(m:integer(1)) end,                            -- BINGET
   j = function(m) m:recall(m:integer(4)) end,                            -- LONG_BINGET

   c = function(m) m:push(m:global(m:line(), m:line())) end,              -- GLOBAL
   ["\147"] = function(m) local name = m:pop() m:push(m:global(m:pop(), name)) end, -- STACK_GLOBAL
   R = Unpickler.reduce,                                                  -- REDUCE
   Q = function(m) m:push(m:persistent(m:pop())) end,                     -- BINPERSID
   -- BUILD sets attributes, such as a state dict's _metadata. They are left out.
   b = function(m) m:drop(1) end,
}

--- Lua has one kind of string and one kind of list. So the opcodes for Python 2's strings, bytes, lists and
--- sets each do the same as the one that follows it here.
local SYNONYMS = { "U\140", "C\140", "TX", "BX", "])", "\143)", "\144e", "\145t" }
for _, pair in ipairs(SYNONYMS) do
   INSTRUCTIONS[pair:sub(1, 1)] = INSTRUCTIONS[pair:sub(2)]
end

--- Reads the next pickle of the input.
---@return any
function Unpickler:load()
   self.stack, self.top, self.marks, self.memo, self.memo_size = {}, 0, {}, {}, 0
   while true do
      local opcode = self:bytes(1)
      if opcode == "." then
         return self:pop()
      elseif not INSTRUCTIONS[opcode] then
         self:damaged("it has the opcode 0x%02x, which no state dict needs", opcode:byte())
      end
      self:spend(1)
      INSTRUCTIONS[opcode](self)
   end
end

return Unpickler
