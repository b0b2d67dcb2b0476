-- Reading the entries, and checking that they cover everything that `require "grain"` reaches.

local check = require "grain.core.check"
local comments = require "scripts.reference_generator.comments"
local describe = require "scripts.reference_generator.describe"
local entries = require "grain.core.entries"
local examples = require "scripts.reference_generator.examples"
local fields = require "grain.cli.repl.fields"
local files = require "scripts.reference_generator.files"
local grain = require "grain"

local function is_namespace(value)
   return type(value) == "table" and not check.is_callable(value)
end

--- Adds every public name at or below a namespace to `values`.
local function walk(path, namespace, values, problems)
   for _, word in ipairs(fields.names(namespace)) do
      local name, value = path .. "." .. word, fields.get(namespace, word)
      if value == nil then
         problems[#problems + 1] = name .. " does not load"
      elseif is_namespace(value) then
         walk(name, value, values, problems)
      else
         values[name] = value
      end
   end
   return values
end

--- An object's methods by name, without the ops, and without what a chain merely holds.
local function methods_of(object)
   local methods, meta = {}, type(object) == "table" and getmetatable(object)
   for _, name in ipairs(meta and fields.names(meta.class or object) or {}) do
      local value = fields.get(object, name)
      local is_method = type(value) == "function" and not name:find("^_")
      methods[name] = is_method and not describe.op(value) and value or nil
   end
   return methods
end

--- `values` holds the public values by name. `needed` and `covered` are sets of names, methods and classes:
--- those that must have an entry, each with its description, and those that have one.
local Collection = {}
Collection.__index = Collection

function Collection:complain(...)
   self.problems[#self.problems + 1] = string.format(...)
end

--- A page, a section or an entry may name its guide.
function Collection:check_guide(part)
   if part.guide and not files.read(self.root .. "/docs/" .. part.guide) then
      self:complain("the guide docs/%s is not there", part.guide)
   end
end

--- Notes that an object's methods need entries, apart from those that every chain has.
function Collection:meet(object, label)
   for word, method in entries(methods_of(object)) do
      if rawequal(method, grain.Chain[word]) or not (grain.Chain[word] and object.extend) then
         self.needed[method] = label:format(word)
      end
   end
end

--- Returns the topic, unless there is a problem with it.
function Collection:add(name, value, entry)
   local ok, topic, results = pcall(describe.topic, name, value, entry, self.types)
   self.covered[name], self.covered[value] = true, true
   self:check_guide(entry)
   if not ok then
      return self:complain("%s: %s", name, topic)
   end
   for i = 1, results.n do
      self:meet(results[i], ("the method %%s of what %s gives"):format(name))
   end
   if topic.makes then
      self:meet(value, name .. ":%s")
   end
   for class in table.concat(topic.returns or {}, " "):gmatch("grain%.(%u%w*)") do
      if (self.types["grain." .. class] or {}).has_methods then
         self.needed[class] = "the class " .. class
      end
   end
   return topic
end

--- The form of an op that writes in place, with the same example.
function Collection:add_in_place(topic, entry)
   local name = topic.name .. "_"
   local example = entry[1]:gsub(":" .. topic.word .. "%(", ":" .. topic.word .. "_(")
   local text = ("`%s`, written into its first argument. %s"):format(topic.word, topic.text)
   topic.in_place = self:add(name, self.values[name], { example, text = text })
end

--- Gives a section what the source says of its class, if it has one.
function Collection:describe_section(section)
   local declared = section.class and self.types["grain." .. section.class] or {}
   section.text = section.text or declared.text
   section.fields, section.extras = declared.fields or {}, declared.extras or {}
   for _, operator in ipairs(section.has_operators and self.types["grain.Tensor"].extras or {}) do
      table.insert(section.extras, (operator:gsub("%b()", "(any)"):gsub("Tensor", section.class)))
   end
end

function Collection:add_section(section)
   local sample = section.class and select(2, examples.complete(section.sample .. ";", true))[1]
   local methods = sample and methods_of(sample)
   self:check_guide(section)
   self:describe_section(section)
   section.topics = {}
   for _, word in ipairs(check.names(section.entries)) do
      local name = methods and section.class .. ":" .. word or section.of .. "." .. word
      local value, entry = methods and methods[word] or self.values[name], section.entries[word]
      if value == nil then
         self:complain("%s has an entry but does not exist", name)
      else
         entry = type(entry) == "string" and { entry } or entry
         entry = check.merge(section.common and section.common(value, word) or {}, entry)
         local topic = self:add(name, value, entry)
         section.topics[#section.topics + 1] = topic
         if topic and topic.has_in_place then
            self:add_in_place(topic, entry)
         end
      end
   end
   if sample then
      self.covered[section.class] = true
      self:meet(sample, section.class .. ":%s")
   end
end

--- Returns the pages, each a list of sections with their `topics`, and what is wrong.
return function(root)
   local self = setmetatable({ root = root, problems = {}, covered = {}, needed = {} }, Collection)
   self.types, self.values = comments.types(root), walk("grain", grain, {}, self.problems)
   local pages = {}
   for i, path in ipairs(files.under(root .. "/scripts/reference_generator/entries/", "%.lua$")) do
      pages[i] = dofile(path)
      pages[i].name = path:match("([%w_]+)%.lua$")
      self:check_guide(pages[i])
      for _, section in ipairs(pages[i]) do
         self:add_section(section)
      end
   end
   for name in entries(self.values) do
      self.needed[name] = name
   end
   for key, name in entries(self.needed) do
      if not self.covered[key] then
         self:complain("%s has no entry in scripts/reference_generator/entries/", name)
      end
   end
   table.sort(self.problems)
   return pages, self.problems
end
