-- The valid calls that get spoilt: those in the reference's examples, those of the op table's rows, and
-- some that neither makes.
--
-- A subject has a `title`, and `calls(last)` as in recording.lua. With `must_call`, one of the calls
-- must have that name, and work unless it `may_fail`. A function that grain has promised, and that has no
-- example, is a subject with no calls, and so is reported.

local check = require "grain.core.check"
local grain = require "grain"
local more = require "spec.property.examples"
local recording = require "spec.property.recording"
local rows = require "spec.support.rows"
local system = require "spec.support.system"

local subjects, titles = {}, {}

local function add_example(title, code, must_call, may_fail)
   titles[title] = true
   subjects[#subjects + 1] = {
      title = title,
      must_call = must_call,
      may_fail = may_fail,
      calls = function(last)
         return recording.calls(code, last)
      end,
   }
end

local function add_entry(section, word)
   local entry = section.entries[word]
   entry = type(entry) == "string" and { entry } or entry
   local title = section.class and section.class .. ":" .. word or section.of .. "." .. word
   if entry.type then -- it is no function
      titles[title] = true
   else
      add_example(title, more[title] or entry[1], word, entry.needs == "gpu" or title == "Chain:forward")
   end
   if section.of == "grain" and grain[word .. "_"] and not section.entries[word .. "_"] then
      add_example(title .. "_", entry[1]:gsub(":" .. word .. "%(", ":" .. word .. "_("), word .. "_")
   end
end

local DTYPES = { float = "float32", index = "int64", mask = "bool" }

local function op_named(name)
   return grain[name] or require("grain.tensor.ops").documented[name]
end

local function add_row(title, row, name)
   local function calls()
      local inputs = rows.case(row, "float").inputs
      local args = rows.arguments(row, function(_, i)
         return grain
            .tensor(inputs[i].values, { dtype = DTYPES[inputs[i].kind] })
            :view(inputs[i].shape)
            :clone()
      end)
      args.n = table.maxn(args)
      return { { name = name, fn = op_named(name), args = args } }
   end
   if op_named(name) and not row.call and not row.elsewhere then
      subjects[#subjects + 1] = { title = title, calls = calls, is_row = true }
   end
end

return function(root)
   for _, file in ipairs(system.list(root .. "/scripts/reference_generator/entries")) do
      for _, section in ipairs(dofile(root .. "/scripts/reference_generator/entries/" .. file)) do
         for _, word in ipairs(check.names(section.entries)) do
            add_entry(section, word)
         end
      end
   end
   for _, title in ipairs(check.names(more)) do
      if not titles[title] then
         add_example(title, more[title])
      end
   end
   for line in io.lines(root .. "/scripts/reference_generator/promised.txt") do
      local name = line:gsub(": also a method$", "")
      if (name:find("^grain%.[%w_.]+$") or name:find("^%u%w*:[%w_]+$")) and not titles[name] then
         add_example(name, "", name)
      end
   end
   for _, file in ipairs(system.list(root .. "/spec/ops/rows")) do
      for i, row in ipairs(dofile(root .. "/spec/ops/rows/" .. file)) do
         add_row(("rows/%s %d"):format(file, i), row, row[1])
         add_row(("rows/%s %d in place"):format(file, i), row, row[1] .. "_")
      end
   end
   return subjects
end
