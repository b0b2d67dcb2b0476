-- Writes the generated files, or checks them. Usage: luajit main.lua ROOT [--check | --promise]

local check = require "grain.core.check"
local collect = require "scripts.reference_generator.collect"
local files = require "scripts.reference_generator.files"
local promises = require "scripts.reference_generator.promises"

local PROMISED = "/scripts/reference_generator/promised.txt"

local root, mode = arg[1], arg[2]
if mode and mode ~= "--check" and mode ~= "--promise" then
   io.stderr:write("usage: scripts/reference [--check | --promise]\n")
   os.exit(2)
end

local pages, problems = collect(root)

local function report(messages)
   table.move(messages, 1, #messages, #problems + 1, problems)
end

--- The content of each generated file, by its path; false for one that should no longer be there.
local function generate()
   local outputs = require "scripts.reference_generator.markdown"(pages)
   outputs["lua/grain/cli/topics.lua"] = require "scripts.reference_generator.topics"(pages)
   outputs["docs/definitions/grain.lua"] = require "scripts.reference_generator.definitions"(pages, root)
   for _, path in ipairs(files.under(root .. "/docs/reference/", "")) do
      outputs[path:sub(#root + 2)] = outputs[path:sub(#root + 2)] or false
   end
   return outputs
end

local function refresh(name, content)
   local path = root .. "/" .. name
   if (files.read(path) or false) == content then
      return
   elseif mode == "--check" then
      report({ name .. " is stale: run scripts/reference" })
   elseif content then
      files.write(path, content)
   else
      assert(os.remove(path))
   end
end

--- The list is rewritten only on request, and never so as to drop a promise.
local function keep_promises()
   local surface = require "scripts.reference_generator.surface"(pages, root)
   local broken, new = promises.compare(promises.parse(files.read(root .. PROMISED)), surface)
   report(broken)
   if mode == "--promise" and not problems[1] then
      files.write(root .. PROMISED, promises.text(surface))
   else
      report(new)
   end
end

local outputs = generate()
for _, name in ipairs(check.names(outputs)) do
   refresh(name, outputs[name])
end
keep_promises()

for _, problem in ipairs(problems) do
   print(problem)
end
os.exit(#problems == 0)
