-- The REPL's `?name`: finding a topic of the reference, and formatting it for the terminal.

local check = require "grain.core.check"
local fields = require "grain.cli.repl.fields"
local native = require "grain.ffi.native"
local paths = require "grain.core.paths"
local printing = require "grain.core.printing"
local terminal = require "grain.core.terminal"
local topics = require "grain.cli.topics"

local NAMES, WIDEST, INDENT = check.names(topics), 100, "   "

local help = {}

---@param name string
---@return string
local function last_word(name)
   return name:match("[%w_]*$")
end

---@param test fun(name: string): any
---@return string[]
local function names_where(test)
   local found = {}
   for _, name in ipairs(NAMES) do
      found[#found + 1] = test(name) and name or nil
   end
   return found
end

--- The documented classes whose methods an object has, the one with the most first.
---@param object any
---@return string[]
local function classes_of(object)
   local counts, classes = {}, {}
   for _, name in ipairs(type(object) == "table" and NAMES or {}) do
      local class, method = name:match("^(%w+):(.*)")
      if class then
         counts[class] = (counts[class] or 0)
            + (type((fields.get(object, method))) == "function" and 1 or -math.huge)
      end
   end
   for _, class in ipairs(check.names(counts)) do
      classes[#classes + 1] = counts[class] > 0 and class or nil
   end
   table.sort(classes, function(a, b)
      return counts[a] > counts[b]
   end)
   return classes
end

--- The topic of what a variable holds: a function of grain's, a method, or an object.
---@param path string
---@param variable fun(name: string): any
---@return string?
local function topic_of_value(path, variable)
   local value, word = fields.follow(path, variable), last_word(path)
   local holder = path:find("[.:][%w_]+$") and fields.follow(path:sub(1, -#word - 2), variable)
   for _, class in ipairs(classes_of(holder)) do
      if topics[class .. ":" .. word] then
         return class .. ":" .. word
      end
   end
   if value == nil then
      return nil
   end
   local kind = rawget(debug.getmetatable(value) or {}, "__name")
   local itself = names_where(function(name)
      return name:find("^grain") and rawequal(fields.follow(name, require), value)
   end)
   local makers = names_where(function(name)
      return last_word(name) == kind and name:find("^grain.*%.%u")
   end)
   return itself[1] or makers[1] or classes_of(value)[1] or classes_of(holder)[1]
end

--- Returns the best topic, if there is one, and others that may be meant.
---@param query string
---@param variable fun(name: string): any
---@return string?, string[]
local function look_up(query, variable)
   local word, dotted = last_word(query):lower(), "." .. query:lower():gsub(":", ".")
   local alike = names_where(function(name)
      return last_word(name):lower() == word
   end)
   local ending = names_where(function(name)
      return ("." .. name:lower():gsub(":", ".")):sub(-#dotted) == dotted
   end)
   local exact = names_where(function(name)
      return last_word(name) == query
   end)
   local best = topics[query] and query
      or query:find("^[%w_.:%[%]]+$") and topic_of_value(query, variable)
      or topics["grain." .. query] and "grain." .. query
      or not exact[2] and exact[1]
      or not ending[2] and ending[1]
      or query:find(":") and topics["grain." .. word] and "grain." .. word
   if best or alike[1] then
      return best or nil, alike
   end
   return nil,
      names_where(function(name)
         return (name .. " " .. topics[name].text):lower():find(query:lower(), 1, true)
      end)
end

--- Fills lines with words. The first line starts with `label`, and the rest are indented as far.
---@param label string
---@param text string
---@return string
local function wrapped(label, text)
   local lines, width = { label }, math.min(terminal.width(), WIDEST)
   for word in text:gmatch("%S+") do
      if #lines[#lines] > #label and #lines[#lines] + #word >= width then
         lines[#lines + 1] = (" "):rep(#label)
      end
      lines[#lines] = lines[#lines] .. (#lines[#lines] > #label and " " or "") .. word
   end
   return table.concat(lines, "\n")
end

---@param list { title: string, [integer]: string[] }
---@param paint grain.Paint
---@return string
local function list_text(list, paint)
   local lines, width = { paint("bold", list.title) }, 0
   for _, row in ipairs(list) do
      width = math.max(width, #row[1])
   end
   for i, row in ipairs(list) do
      lines[i + 1] = wrapped(INDENT .. row[1] .. (" "):rep(width - #row[1] + 2), (row[2]:gsub("`", "")))
   end
   return table.concat(lines, "\n")
end

---@param name string
---@param paint grain.Paint
---@return string
local function topic_text(name, paint)
   local topic, members = topics[name], {}
   local blocks = { paint("bold", topic.signature) .. "\n" .. wrapped(INDENT, topic.text) }
   for _, list in ipairs(topic.lists or {}) do
      blocks[#blocks + 1] = list_text(list, paint)
   end
   for _, other in ipairs(NAMES) do
      members[#members + 1] = other:match("^(.*)[.:]") == name and last_word(other) or nil
   end
   if members[1] then
      blocks[#blocks + 1] = paint("bold", "Members") .. "\n" .. wrapped(INDENT, table.concat(members, ", "))
   end
   if topic.example then
      blocks[#blocks + 1] = paint("bold", "Example") .. ("\n" .. topic.example):gsub("\n", "\n" .. INDENT)
   end
   blocks[#blocks + 1] = paint("dim", "Guide: " .. paths.shipped("docs/" .. topic.guide))
   return table.concat(blocks, "\n")
end

--- What `?query` prints.
---@param query string a name, whole or in part; an expression such as `x:sum`; or words to search for
---@param paint grain.Paint
---@param variable fun(name: string): any
---@return string
function help.text(query, paint, variable)
   local best, alike = look_up(query:match("^[^(]*"), variable)
   local others = {}
   for _, name in ipairs(alike) do
      others[#others + 1] = name ~= best and name or nil
   end
   if best then
      local also = others[1] and "\n" .. paint("dim", wrapped("See also: ", table.concat(others, ", ")))
      return topic_text(best, paint) .. (also or "")
   elseif others[1] then
      return wrapped("Topics: ", table.concat(others, ", "))
   end
   local words = {}
   for i, name in ipairs(NAMES) do
      words[i] = last_word(name)
   end
   local nearest = native.nearest(last_word(query), words)
   return ("There is no help on %s.%s"):format(
      printing.printable(query),
      nearest and " Did you mean ?" .. nearest or ""
   )
end

return help
