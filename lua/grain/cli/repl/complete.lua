-- Tab completion of variables, fields, methods and file names.

local check = require "grain.core.check"
local console = require "grain.ffi.terminal"
local fields = require "grain.cli.repl.fields"
local grain = require "grain"
local printing = require "grain.core.printing"
local terminal = require "grain.core.terminal"

local INDENT, MOST_LISTED = "   ", 400
local KEYWORDS = "and break do else elseif end false for function goto if in local nil not or repeat "
   .. "return then true until while"

--- What has been typed of a string that is still open.
---@param text string
---@return string?
local function open_string(text)
   local quote, rest = text:gsub("\\.", ""):match("([\"'])(.*)")
   while quote and rest:find(quote) do
      quote, rest = rest:match(quote .. "(.*)"):match("([\"'])(.*)")
   end
   return rest
end

---@param session grain.Session
---@return string[]
local function variables(session)
   local names = check.merge(_G, session.cells)
   for word in KEYWORDS:gmatch("%S+") do
      names[word] = true
   end
   return check.names(names)
end

--- The names that may follow `before`, which ends in a dot or a colon.
---@param before string
---@param session grain.Session
---@return string[]
local function members_after(before, session)
   local path, names = before:gsub("%.%.", " "):match("[%a_][%w_.%[%]-]*.$"), {}
   -- Nothing is called to find out what a call returns. It is most often a tensor.
   local value = before:find("%):$") and grain.zeros(0)
      or fields.follow(path or "", function(name)
         return session:get(name)
      end)
   for _, name in ipairs(fields.names(value)) do
      local fits = before:find("%.$") or check.is_callable(fields.get(value, name))
      names[#names + 1] = fits and name:find("^[%a_][%w_]*$") and name or nil
   end
   return names
end

--- The part of `text` to complete, and the words that start with it.
---@param text string
---@param session grain.Session
---@return string, string[]
local function candidates(text, session)
   local path = text:find("^%s*[!$]") and text:match("[^%s!$\"']*$") or open_string(text)
   if path then
      return path, console.paths(path)
   end
   local before, word = text:match("^(.-)([%w_]*)$")
   local is_member, found = before:find("[.:]$") and not before:find("%.%.$"), {}
   for _, name in ipairs(is_member and members_after(before, session) or variables(session)) do
      local is_hidden = word == "" and name:find("^_")
      found[#found + 1] = name:sub(1, #word) == word and not is_hidden and name or nil
   end
   return word, found
end

--- The start that sorted words share, in whole characters.
---@param words string[]
---@return string
local function shared_start(words)
   local shared = words[1]
   for _, word in ipairs(words) do
      while word:sub(1, #shared) ~= shared do
         shared = shared:gsub(".[\128-\191]*$", "")
      end
   end
   return shared
end

---@param words string[]
---@return string
local function in_columns(words)
   local count, width, cells, rows = math.min(#words, MOST_LISTED), 0, {}, {}
   for i = 1, count do
      cells[i] = printing.printable(words[i]:match("[^/]*/?$"))
      width = math.max(width, printing.width(cells[i]) + 2)
   end
   local height = math.ceil(count / math.max(1, math.floor(terminal.width() / width)))
   for i, cell in ipairs(cells) do
      local row = (i - 1) % height + 1
      rows[row] = rows[row] or {}
      table.insert(rows[row], cell)
   end
   local lines = printing.aligned(rows)
   lines[#lines + 1] = #words > count and ("and %d more"):format(#words - count) or nil
   return table.concat(lines, "\n") .. "\n"
end

--- Returns what to type, and the choices to list when there is nothing more that they share.
---@param text string what precedes the cursor
---@param session grain.Session
---@return string insertion, string listing
local function complete(text, session)
   text = text:match("[^\n]*$")
   if text:find("^%s*$") or (text:find("%s$") and not text:find("^%s*[!$]") and not open_string(text)) then
      return INDENT, ""
   end
   local word, found = candidates(text, session)
   local insertion = found[1] and shared_start(found):sub(#word + 1) or ""
   while printing.printable(insertion) ~= insertion do
      insertion = insertion:sub(1, -2)
   end
   return insertion, insertion == "" and found[2] and in_columns(found) or ""
end

return { candidates = candidates, complete = complete }
