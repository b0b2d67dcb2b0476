-- Everything that a release promises to keep, as facts about names: what the reference describes, the ops
-- that a file may name, grain.h, the command's flags and the environment variables.

local check = require "grain.core.check"
local comments = require "scripts.reference_generator.comments"
local entries = require "grain.core.entries"
local files = require "scripts.reference_generator.files"
local grain = require "grain"
local layout = require "scripts.reference_generator.layout"
local library = require "grain.ffi.library"

-- Lua ------------------------------------------------------------------------------------------

--- Each fact allows something, so that a change which allows more only adds facts.
local function facts_of(row, position)
   local facts = { position and "argument " .. position or "option" }
   facts[#facts + 1] = row.spread and "spread" or nil
   facts[#facts + 1] = row.optional and "optional" or nil
   facts[#facts + 1] = row.default and "default " .. row.default or nil
   for choice in row.type:gmatch('"[^"]*"') do
      facts[#facts + 1] = choice
   end
   return facts
end

local function add_call(surface, name, call)
   for position, row in ipairs(call.parameters) do
      if not (call.by_name and row.name == "options") then -- that table is last, wherever that is
         surface[("%s(%s)"):format(name, row.name)] = facts_of(row, position)
      end
   end
   for _, row in ipairs(call.options) do
      local key = ("%s(%s)"):format(name, row.name)
      surface[key] = surface[key] or facts_of(row)
   end
end

local function add_fields(surface, class, fields)
   for _, row in ipairs(fields) do
      if row.name:find("^%a") then
         surface[class .. "." .. row.name] = {}
      end
   end
end

local function add_topic(surface, topic, types)
   surface[topic.name] = { layout.is_method(topic) and "also a method" or nil }
   add_call(surface, topic.name, topic)
   if topic.call then
      add_call(surface, topic.name .. "()", topic.call)
   end
   if topic.inner then
      add_call(surface, ("%s(%s)"):format(topic.name, topic.inner.name), topic.inner)
   end
   if topic.in_place then
      surface[topic.in_place.name] = {}
   end
   for _, result in ipairs(comments.results(topic.returns or {})) do
      add_fields(surface, topic.name .. "()", comments.record(result.type))
      for class in result.type:gmatch("grain%.(%u%w*)") do
         add_fields(surface, class, (types["grain." .. class] or {}).fields or {})
      end
   end
end

-- Stored graphs --------------------------------------------------------------------------------

local ONE_NODE =
   [[{"format": "grain.symbol", "version": 1, "nodes": [{"op": "%s", "name": "a", "args": {}}]}]]

local function may_be_stored(op)
   local _, problem = pcall(grain.symbol.from_json, ONE_NODE:format(op))
   return not tostring(problem):find("is internal")
end

--- A file names an op's parameters too. Most ops are listed already, as functions of the same name.
local function add_stored_ops(surface, listed)
   for name, schema in entries(check.merge(require("grain.ffi.schemas").all())) do
      if not listed[name] and may_be_stored(name) then
         surface["op " .. name] = {}
         add_call(surface, "op " .. name, { parameters = {}, options = schema.parameters })
      end
   end
end

-- C --------------------------------------------------------------------------------------------

--- Asking the library for a name gives an enumerator's value, and fails for a function that it lacks.
local function add_header(surface, root)
   local source = files.read(root .. "/runtime/include/grain.h"):gsub("/%*.-%*/", ""):gsub("\\\n", "")
   for name in source:gmatch("#define (GR_[%w_]+)") do
      surface["grain.h " .. name] = {}
   end
   source = source:gsub("#[^\n]*", ""):gsub('extern "C" {', ""):gsub("%s+", " ")
   source = source:gsub("typedef (%a+) ([%w_]+) ?(%b{}) %2;", function(kind, name, body)
      surface["grain.h " .. name] = { kind == "struct" and body:gsub(";", ","):gsub(", }", " }") or nil }
      for enumerator in (kind == "enum" and body or ""):gmatch("[{,] ([%u%d_]+)") do
         surface["grain.h " .. enumerator] = { tostring(library[enumerator]) }
      end
      return ""
   end)
   for declaration in source:gmatch(" *([^;]+);") do
      local name = declaration:match("([%w_]+)%(")
      assert(not name or library[name])
      surface["grain.h " .. (name or declaration:match("[%w_]+$"))] = { name and declaration }
   end
end

-- The process ----------------------------------------------------------------------------------

local function help_of(root, command)
   local pipe = assert(io.popen(("luajit '%s/lua/grain/cli/command.lua' %s --help"):format(root, command)))
   local usage = pipe:read("*a")
   pipe:close()
   return usage
end

local function add_command(surface, root)
   local usage = help_of(root, "")
   for flag in help_of(root, "run"):gmatch("\n  (%-%-[%a-]+)") do
      surface["command run " .. flag] = {}
   end
   for _, pattern in ipairs({ "\n  (%S+)", "[ [](%-%-?%a+)" }) do
      for word in usage:gmatch(pattern) do
         surface["command " .. word] = {}
      end
   end
end

--- The variables of other programs, such as a terminal's or a launcher's, are not grain's to promise.
local function add_variables(surface, root)
   for _, folder in ipairs({ "/lua/", "/bindings/", "/runtime/", "/kernels/" }) do
      for _, path in ipairs(files.under(root .. folder, "%.[chlua]+$")) do
         for name in files.read(path):gmatch('"([%u_]+)"') do
            if name:find("^GRAIN_") or name:find("^HF_") then
               surface["environment " .. name] = {}
            end
         end
      end
   end
end

--- Returns the list of facts for each name.
return function(pages, root)
   local surface, ops = {}, {}
   for _, page in ipairs(pages) do
      for _, section in ipairs(page) do
         add_fields(surface, section.class, section.fields)
         for _, topic in ipairs(section.topics) do
            add_topic(surface, topic, comments.types(root))
            ops[topic.word] = ops[topic.word] or (topic.is_op and topic.name == "grain." .. topic.word)
         end
      end
   end
   add_stored_ops(surface, ops)
   add_header(surface, root)
   add_command(surface, root)
   add_variables(surface, root)
   return surface
end
