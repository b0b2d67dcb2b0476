-- The wording that `?name` and the reference pages share. Code is between backquotes.

local comments = require "scripts.reference_generator.comments"

local layout = {}

local function code(text)
   return "`" .. text:gsub("grain%.(%u)", "%1") .. "`"
end

--- As in "grain.sum(x, [axis], [options])".
local function signature(topic)
   local names = {}
   for i, row in ipairs(topic.parameters) do
      local name = row.spread and row.name .. "..." or row.name
      names[i] = row.optional and "[" .. name .. "]" or name
   end
   return topic.type and topic.name or ("%s(%s)"):format(topic.name, table.concat(names, ", "))
end

--- What an argument, an option or a field takes.
function layout.row(row, is_option)
   local type = not row.is_prose and not (row.type == "any" and row.text) and code(row.type) or nil
   return (type and row.text and type .. ": " .. row.text or type or row.text)
      .. (row.spread and ", or separate arguments" or "")
      .. (row.default and "; default " .. code(row.default) or "")
      .. (is_option and not row.optional and "; required" or "")
end

--- Adds a titled list of names and descriptions. A bare tensor or table goes without saying.
local function add_list(lists, title, rows)
   local list = { title = title }
   for _, row in ipairs(rows) do
      local text = layout.row(row, title:find("^Options") ~= nil)
      local is_obvious = title:find("^Arguments")
         and (text == "`Tensor`" or (text == "`table`" and row.name == "options"))
      list[#list + 1] = not is_obvious and row.name ~= "[any]" and { row.name, text } or nil
   end
   lists[#lists + 1] = list[1] and list
end

--- Whether an op is also a method of tensors and symbols.
function layout.is_method(topic)
   return topic.is_op
      and topic.name == "grain." .. topic.word
      and topic.parameters[1].type:find("Tensor%f[^%w[]") ~= nil
end

--- The types of the results, as they follow a signature; and their rows, if any is described.
local function results_of(topic)
   local rows, types, is_described = comments.results(topic.returns or {}), {}, false
   for i, row in ipairs(rows) do
      types[i] = row.name == "self" and "self" or row.type .. (row.name == "..." and "..." or "")
      is_described = is_described or row.text or (i > 1 and not row.name:find("^%d"))
   end
   local text = table.concat(types, ", "):gsub("grain%.(%u)", "%1")
   return (text == "" or text:find("^any")) and "" or " -> " .. text, is_described and rows or {}
end

--- Returns { signature, text, lists }.
function layout.topic(topic)
   local sentences, lists = { topic.text }, {}
   if layout.is_method(topic) then
      local in_place = topic.in_place and (", and `%s_` in place"):format(topic.word) or ""
      sentences[2] = ("Also `%s:%s`%s."):format(topic.parameters[1].name, topic.word, in_place)
   elseif topic.call then
      sentences[2] = ("Call it as `%s`."):format(signature(topic.call))
      sentences[3] = topic.call.text
   end
   add_list(lists, "Arguments", topic.parameters)
   add_list(lists, "Options", topic.options)
   if topic.inner then
      add_list(lists, "Options of " .. topic.inner.name, topic.inner.options)
   end
   add_list(lists, "Arguments of a call", topic.call and topic.call.parameters or {})
   add_list(lists, "Options of a call", topic.call and topic.call.options or {})
   add_list(
      lists,
      topic.call and "Results of a call" or "Results",
      select(2, results_of(topic.call or topic))
   )
   return {
      signature = signature(topic) .. results_of(topic),
      text = table.concat(sentences, " "),
      lists = lists,
   }
end

--- The same for a module or a class.
function layout.section(section)
   local lists = {}
   add_list(lists, "Fields", section.fields)
   return { signature = section.class or section.of, text = section.text, lists = lists }
end

return layout
