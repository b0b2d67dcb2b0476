-- Reading the `---` comments and annotations of grain's source.

local files = require "scripts.reference_generator.files"

local comments = {}

--- Splits "fun(a: b): c the rest" after the type.
local function split_type(text)
   local depth = 0
   for i = 1, #text do
      local character = text:sub(i, i)
      depth = depth + (character:find("[({<[]") and 1 or character:find("[)}>%]]") and -1 or 0)
      if character == " " and depth == 0 and not text:sub(i - 1, i - 1):find("[:,|]") then
         return text:sub(1, i - 1), text:sub(i + 1)
      end
   end
   return text
end

--- The row for "name? type description".
function comments.row(text)
   local name, mark, rest = text:match("^(%S-)(%??) +(.*)")
   local type, description = split_type(rest)
   return { name = name, optional = mark == "?" or nil, type = type, text = description }
end

local function hide_commas(text)
   return (text:gsub(",", "\0"))
end

--- The rows of the first inline record in a type: "{ a?: integer, b: string }".
function comments.record(type)
   local rows, inner = {}, (type:match("%b{}") or ""):sub(2, -2)
   for field in inner:gsub("%b()", hide_commas):gsub("%b<>", hide_commas):gmatch("[^,]+") do
      rows[#rows + 1] = comments.row((field:gsub("%z", ","):match("^ *(.-) *$"):gsub(":", "", 1)))
   end
   return rows
end

local BASIC_TYPES = " any boolean function integer number string table "

--- The rows of `@return` lines. One line may hold several results, each "type [name [description]]".
function comments.results(lines)
   local rows = {}
   for _, line in ipairs(lines) do
      local parts, is_function = {}, line:find("^fun%(")
      local hidden = is_function and hide_commas(line)
         or line:gsub("%b{}", hide_commas):gsub("%b<>", hide_commas)
      for part in hidden:gmatch(" *([^,]+)") do
         local is_new = part:find("^grain%.")
            or part:find("^%(")
            or BASIC_TYPES:find(" " .. part:match("%a*") .. " ")
         if is_new or not parts[1] then
            parts[#parts + 1] = part
         else
            parts[#parts] = parts[#parts] .. ", " .. part
         end
      end
      for _, part in ipairs(parts) do
         local type, rest = split_type((part:gsub("%z", ",")))
         local name, text = (rest or tostring(#rows + 1)):match("^(%S+) *(.*)")
         rows[#rows + 1] = { name = name, type = type, text = text ~= "" and text or nil }
      end
   end
   return rows
end

--- The text and annotations of a run of `---` lines.
local function parse(block)
   local found, words = { parameters = {}, fields = {}, returns = {}, extras = {} }, {}
   for line in block:gmatch("%-%-%-([^\n]*)") do
      local tag, rest = line:match("^@(%a+) (.*)")
      if tag == "param" or (tag == "field" and not rest:find("^package ")) then
         table.insert(tag == "param" and found.parameters or found.fields, comments.row(rest))
      elseif tag == "return" then
         table.insert(found.returns, rest)
      elseif tag == "class" or tag == "alias" then
         found.kind, found.name, found.rest = tag, rest:match("^([%w_.]+):? *(.*)")
      elseif tag == "generic" or tag == "overload" or tag == "operator" then
         table.insert(found.extras, line)
      elseif not tag and found.parameters[1] then
         local last = found.parameters[#found.parameters]
         last.text = (last.text or "") .. line
      elseif not tag then
         words[#words + 1] = line:match("^%s*(.*)")
      end
   end
   found.text = words[1] and table.concat(words, " ")
   return found
end

--- What stands just above a function.
function comments.of_function(fn)
   local info, block, number = debug.getinfo(fn, "S"), "", 1
   for line in (files.read(info.source:sub(2)) or ""):gmatch("(.-)\n") do
      if number == info.linedefined then
         break
      end
      block, number = line:find("^%s*%-%-%-") and block .. line .. "\n" or "", number + 1
   end
   return parse(block)
end

local types

--- Every class and alias, by name.
function comments.types(root)
   if not types then
      types = {}
      for _, path in ipairs(files.under(root .. "/lua/", "%.lua$")) do
         local source = "\n" .. files.read(path)
         for block in source:gsub("\n%-%-%-", "\0---"):gmatch("%z[^\n]*") do
            local found = parse((block:gsub("%z", "\n")))
            if found.name then
               types[found.name] = found
               found.has_methods = source:find("\nfunction " .. found.name:match("%w*$") .. ":%a") ~= nil
            end
         end
      end
   end
   return types
end

--- The value of a function's upvalue, for what a factory knows of the function that it made.
function comments.upvalue(fn, wanted)
   for index = 1, debug.getinfo(fn, "u").nups do
      local name, value = debug.getupvalue(fn, index)
      if name == wanted then
         return value
      end
   end
end

return comments
