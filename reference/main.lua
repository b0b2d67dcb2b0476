-- Writes the generated files, or checks them. Usage: luajit main.lua ROOT [--check]

local collect = require "reference.collect"
local console = require "grain.ffi.terminal"
local files = require "reference.files"

local root, only_checks = arg[1], arg[2] == "--check"

local pages, problems = collect(root)
local outputs = require "reference.markdown"(pages)
outputs["lua/grain/help/topics.lua"] = require "reference.topics"(pages)
outputs["definitions/grain.lua"] = require "reference.definitions"(pages, root)
for _, path in ipairs(console.paths(root .. "/docs/reference/")) do
   outputs[path:sub(#root + 2)] = outputs[path:sub(#root + 2)] or false
end

for guide in outputs["lua/grain/help/topics.lua"]:gmatch('guide = "(.-)"') do
   if not problems[guide] and not files.read(root .. "/docs/" .. guide) then
      problems[#problems + 1], problems[guide] =
         "an entry names docs/" .. guide .. ", which is not there", true
   end
end

for _, name in ipairs(require("grain.check").names(outputs)) do
   local path, content = root .. "/" .. name, outputs[name]
   local is_stale = files.read(path) ~= content
   if is_stale and only_checks then
      problems[#problems + 1] = name .. " is stale: run scripts/reference"
   elseif is_stale and content then
      files.write(path, content)
   elseif is_stale then
      assert(os.remove(path))
   end
end

for _, problem in ipairs(problems) do
   print(problem)
end
os.exit(#problems == 0)
