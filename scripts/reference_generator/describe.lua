-- Turning an entry into a topic, from the op registry or from a function's comment and argument checks.

local check = require "grain.core.check"
local comments = require "scripts.reference_generator.comments"
local entries = require "grain.core.entries"
local examples = require "scripts.reference_generator.examples"
local ops = require "grain.tensor.ops"
local schemas, internal_schemas = require("grain.ffi.schemas").all()
local show = require "grain.cli.repl.show"

local describe = {}

local op_names = {}
for name, op in entries(ops.documented) do
   op_names[op] = name
end

--- The name and schema of an op, or nil for any other value.
function describe.op(value)
   local name = op_names[value]
   return name, name and (schemas[name] or schemas[name:sub(1, -2)])
end

--- The schema of an op by its name, even an internal one's.
function describe.schema(name)
   return schemas[name] or internal_schemas[name]
end

-- Rules ----------------------------------------------------------------------------------------

--- Patterns for what a rule says, its type, and whether the type says it all.
local TYPES = {
   { "^true or false$", "boolean", true },
   { "^a string$", "string", true },
   { "^a table$", "table", true },
   { "^a tensor$", "grain.Tensor", true },
   { "^a value$", "any", true },
   { "^a function$", "function|table" },
   { "^a path$", "string" },
   { "^a finite number$", "number", true },
   { "^a whole number$", "integer", true },
   { "^a whole number[%w ]*$", "integer" },
   { "^a whole number[%w ]*, or a list of them$", "integer|integer[]" },
   { "^a number [%w ]*%d$", "number" },
}

local function literal(value)
   if type(value) == "table" then
      return examples.show(value, math.huge)
   end
   return value ~= nil and type(value) ~= "function" and show.brief(value) or nil
end

local function row_of(name, rule)
   local row = { name = name, type = "any", text = rule.what, default = literal(rule.default) }
   row.optional = not rule.required or nil
   if rule.what:find('^one of "') then
      row.type, row.text = rule.what:sub(8):gsub(", ", "|"), nil
   end
   for _, known in ipairs(TYPES) do
      if row.type == "any" and rule.what:find(known[1]) then
         row.type, row.text = known[2], not known[3] and rule.what or nil
      end
   end
   row.is_prose = row.text and true
   return row
end

local function find(rows, name)
   for index, row in ipairs(rows) do
      if row.name == name then
         return row, index
      end
   end
end

-- Ops ------------------------------------------------------------------------------------------

local OPTIONS = { name = "options", type = "table", optional = true }

local GENERATOR = { name = "generator", type = "grain.Generator", optional = true }

local function from_schema(topic, schema, results)
   for _, parameter in ipairs(schema.parameters) do
      table.insert(parameter.by_name_only and topic.options or topic.parameters, parameter)
   end
   topic.options[#topic.options + 1] = ops.takes_generator[topic.word] and GENERATOR
   topic.parameters[#topic.parameters + 1] = topic.options[1] and OPTIONS
   topic.text, topic.by_name = schema.doc, true
   topic.returns = { results.n > 1 and "grain.Tensor ..." or "grain.Tensor" }
   topic.is_op, topic.has_in_place = true, schema.in_place
end

-- Lua ------------------------------------------------------------------------------------------

--- Whether a description does little but list options, which have rows of their own.
local function only_lists(text, rules)
   local balance = 0
   for word in text:gmatch("[%w_]+") do
      balance = balance + (rules[word] and 1 or -1)
   end
   return balance > 0 or (balance > -4 and text:find(","))
end

--- Adds the options that a function checked. A schema, of the op that it passes them to, fills in the rest.
local function add_options(topic, rules, schema)
   local last = topic.parameters[#topic.parameters]
   for _, name in ipairs(check.names(rules)) do
      local row, passed = row_of(name, rules[name]), schema and find(schema.parameters, name) or {}
      row.type = row.type == "any" and not row.text and passed.type or row.type
      row.default = row.default or passed.default
      local _, position = find(topic.parameters, name)
      if position and topic.by_name then
         topic.parameters[position] = row
      else
         topic.options[#topic.options + 1] = row
      end
   end
   if last and (last.type:find("^table") or last.type:find("^{") or last.type:find("Options$")) then
      last.name = last.name == "given" and "options" or last.name
      last.type, last.text = "table", last.text and not only_lists(last.text, rules) and last.text or nil
   end
end

--- Another function of the same name may have run too, so options count only if a table can be given.
local function takes_table(topic)
   local last = topic.parameters[#topic.parameters]
   return last and (last.type:find("table") or last.type:find("{") or last.type:find("Options"))
end

--- Fills in what the checks showed: the options, and the defaults of arguments.
local function add_rules(topic, who, seen, schema)
   if seen.options[who] and takes_table(topic) then
      add_options(topic, seen.options[who], schema)
   end
   for _, row in ipairs(topic.parameters) do
      local rule = row.name ~= "options" and seen.arguments[who .. " " .. row.name]
      row.default = row.default or rule and literal(rule.default) or nil
   end
end

--- Where no check was seen, as in an example that needs a network, the annotation serves.
local function add_annotated_options(topic, types)
   local last = topic.parameters[#topic.parameters]
   local class = types[last.type:match("grain%.%w+Options")]
   local rows = last.name == "options" and (class and class.fields or comments.record(last.type)) or {}
   if rows[1] then
      topic.options, last.type = rows, last.type:gsub("%b{}", "table"):gsub("grain%.%w+Options", "table")
   end
end

--- A class is described by its own comment and its `init`, and is then called as its `forward` is.
local function from_class(class, types)
   local found, ancestor = comments.of_function(class.init), class
   found.text = nil
   while ancestor.super and not found.text do
      local name = getmetatable(ancestor).__name:match("%S+")
      found.text, ancestor = (types["grain." .. name] or {}).text, ancestor.super
   end
   found.returns = {}
   return found, comments.of_function(class.forward)
end

--- The comment of a function, a class or a callable table; and of a class's call.
local function comments_on(topic, value, types)
   if type(value) ~= "function" then
      if value.super then
         return from_class(value, types)
      end
      return comments.of_function(getmetatable(value).__call)
   end
   local found = comments.of_function(value)
   if topic.name:find(":") and (found.parameters[1] or {}).name == debug.getlocal(value, 1) then
      table.remove(found.parameters, 1) -- the object itself
   end
   return found
end

local function from_source(topic, value, entry, seen, types)
   local found, call = comments_on(topic, value, types)
   topic.text, topic.returns, topic.extras = found.text, found.returns, found.extras
   topic.by_name, topic.makes = entry.by_name, call and (entry.makes or "grain.Chain")
   for i, row in ipairs(entry.args or found.parameters) do
      topic.parameters[i] = type(row) == "string" and comments.row(row) or row
   end
   add_rules(topic, topic.word:lower(), seen, entry.schema)
   for _, name in ipairs(entry.without or {}) do
      table.remove(topic.options, select(2, assert(find(topic.options, name))))
   end
   if not topic.options[1] and topic.parameters[1] then
      add_annotated_options(topic, types)
   end
   if call and call.parameters[1] then
      topic.call = check.merge(call, { name = "layer", options = {} })
      add_rules(topic.call, "forward", seen)
   end
   if entry.inner then
      topic.inner = { name = entry.inner[1], parameters = {}, options = {} }
      add_options(
         topic.inner,
         seen.options[entry.inner.who] or error("its example gives no inner options", 0)
      )
   end
end

--- Applies an entry's corrections to the arguments and options that it names.
local function correct(topic, corrections)
   for name, fields in entries(corrections) do
      local rows = find(topic.options, name) and topic.options or topic.parameters
      local row, index = assert(find(rows, name))
      rows[index] = check.merge(row, fields)
   end
end

--- Returns the topic, and the results of its example.
function describe.topic(name, value, entry, types)
   local topic = { name = name, word = name:match("[%w_]+$"), parameters = {}, options = {} }
   topic.needs, topic.guide = entry.needs, entry.guide
   local results, seen
   topic.example, results, seen = examples.complete(entry[1], not entry.needs)
   local _, schema = describe.op(value)
   if entry.type then
      topic.type = entry.type
   elseif schema then
      from_schema(topic, schema, results)
   else
      from_source(topic, value, entry, seen, types)
   end
   correct(topic, entry.rows or {})
   topic.text, topic.returns = entry.text or topic.text, entry.returns and { entry.returns } or topic.returns
   assert(topic.text, "it has no comment, so its entry needs a `text`")
   if topic.options[1] then
      topic.text = topic.text:gsub(" Options: [%w_, `]+%.$", "")
   end
   topic.text = topic.text .. (entry.more or "")
   assert(entry[1]:find("%f[%w_]" .. topic.word .. "%f[^%w_]"), "its example does not use it")
   return topic, results
end

return describe
