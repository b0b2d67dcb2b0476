-- A line-by-line Lua scanner, which only tells code from strings and comments and counts the open blocks.
-- Lua's compiler cannot do that incrementally: it must start again from the first line.

local NAME = "[%a_\128-\255][%w_\128-\255]*"

--- How much deeper each keyword and bracket goes.
local DEPTHS = { ["function"] = 1, ["do"] = 1, ["if"] = 1, ["repeat"] = 1, ["end"] = -1, ["until"] = -1 }
for opening, closing in ("()[]{}"):gmatch("(.)(.)") do
   DEPTHS[opening], DEPTHS[closing] = 1, -1
end

--- A complete entry cannot end like these.
local LOOSE_ENDS = { "[-+*/%%^,=<>]$", "[^.]%.%.$", "%f[%w_]and$", "%f[%w_]or$" }

---@class grain.Scanner
---@field code string[] the lines that have any, with no comments, and with `""` for each string
---@field depth integer of the blocks and brackets that are open
---@field closer? string what ends the string or comment that is open
local Scanner = { NAME = NAME }
Scanner.__index = Scanner

---@return grain.Scanner
function Scanner.new()
   return setmetatable({ code = {}, depth = 0 }, Scanner)
end

--- The place after the string or comment that is open, if this line closes it.
---@param line string
---@param place integer
---@return integer?
function Scanner:close(line, place)
   local closer = self.closer --[[@as string]]
   local pattern = #closer == 1 and "[\\" .. closer .. "]" or "%" .. closer
   local first, last = line:find(pattern, place)
   while first and line:sub(first, last) == "\\" do
      first, last = line:find(pattern, first + 2)
   end
   self.closer = not last and closer or nil
   return last and last + 1
end

---@param line string
function Scanner:add(line)
   ---@type string[], integer?
   local parts, place = {}, 1
   while place do
      if self.closer then
         place = self:close(line, place)
      else
         local start = line:find("[-[\"']", place) or #line + 1
         local is_comment = line:sub(start, start + 1) == "--"
         local level, after = line:match("^%[(=*)%[()", is_comment and start + 2 or start)
         local mark = line:sub(start, start)
         self.closer = level and "]" .. level .. "]" or mark:match("[\"']")
         parts[#parts + 1] = line:sub(place, start - 1)
            .. (is_comment and " " or self.closer and '""' or mark)
         place = after or not is_comment and start <= #line and start + 1 or nil
      end
   end
   local code = table.concat(parts):match("^.*%S")
   for word, mark in (code or ""):gmatch("([%w_\128-\255]*)(.?)") do
      self.depth = self.depth + (DEPTHS[word] or 0) + (DEPTHS[mark] or 0)
   end
   self.code[#self.code + 1] = code
end

--- Whether the lines so far cannot be a whole entry. They may fail to be one in other ways too.
---@return boolean
function Scanner:is_open()
   for _, pattern in ipairs(LOOSE_ENDS) do
      if (self.code[#self.code] or ""):find(pattern) then
         return true
      end
   end
   return self.depth > 0 or self.closer ~= nil
end

--- A text's code, as in the field of that name.
---@param text string
---@return string
function Scanner.code_of(text)
   local scanner = Scanner.new()
   for line in text:gmatch("[^\r\n]+") do
      scanner:add(line)
   end
   return table.concat(scanner.code, "\n")
end

return Scanner
