-- Running the cases that pipelines.py wrote, and making the folders of its tiny models.

local entries = require "grain.core.entries"
local grain = require "grain"
local system = require "spec.support.system"
local weight_files = require "grain.models.weight_files"

local data = grain.data

local cases = { TINY = data.read_json("spec/models/pipelines.json.gz") }

function cases.named(name)
   for _, case in ipairs(cases.TINY) do
      if case.name == name then
         return case
      end
   end
   error("there is no case called " .. name)
end

local function add_files(folder, files)
   for file, content in entries(files) do
      local path = folder .. "/" .. file
      if file:find("%.safetensors$") then
         local named = {}
         for key, values in entries(content) do
            named[key] = grain.tensor(values)
         end
         weight_files.save(path, named)
      else
         local exists, document = pcall(data.read_json, path)
         document = exists and document or {}
         for key, value in entries(content) do
            document[key] = value
         end
         require("grain.ffi.bytes").make_folders(path)
         data.write_json(path, document)
      end
   end
end

--- A new folder with a case's tiny model. `changes` holds, for each JSON file, the fields to set.
function cases.folder(name, changes)
   local case = cases.named(name)
   local folder = system.run(
      ('d=$(mktemp -d) && cp spec/models/families/%s/* "$d" && printf %%s "$d"'):format(case.model)
   )
   add_files(folder, case.files)
   add_files(folder, changes or {})
   return folder
end

function cases.input(case)
   local input = case.input
   if type(input) == "table" and input.chirp then
      local time = grain.arange(input.chirp, { dtype = "float64" })
      return ((time * time / 30000):sin() * (time / 1500):sin()):to("float32")
   end
   return type(input) == "table" and input.uint8 and grain.tensor(input.uint8, { dtype = "uint8" }) or input
end

--- The largest difference between numbers. It raises if anything else differs, but `actual` may have more
--- named fields.
function cases.gap(expected, actual, where)
   where = where or "result"
   actual = type(actual) == "table" and actual.totable and actual:totable() or actual
   if type(expected) == "number" and type(actual) == "number" and actual == actual then
      return math.abs(expected - actual)
   elseif type(expected) ~= "table" or type(actual) ~= "table" then
      assert(expected == actual, ("%s is %q, not %q"):format(where, tostring(actual), tostring(expected)))
      return 0
   end
   assert(#expected == #actual, ("%s has %d items, not %d"):format(where, #actual, #expected))
   local largest = 0
   for key, value in entries(expected) do
      largest = math.max(largest, cases.gap(value, actual[key], where .. "." .. key))
   end
   return largest
end

--- How far a pipeline's result is from the peer's.
function cases.run(case)
   local run =
      grain.models.pipeline(case.files and cases.folder(case.name) or case.model, { task = case.task })
   return cases.gap(case.expected, run(cases.input(case), case.options))
end

return cases
