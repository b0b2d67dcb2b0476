-- What the targets share: seeds from files, and calls that must give a value or one of grain's errors.

local check = require "grain.core.check"
local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local grain = require "grain"
local json = require "grain.text.json"
local system = require "spec.support.system"

local support = {}

--- The file that holds the current input.
support.PATH = system.folder() .. "/input"

local HERE = debug.getinfo(1, "S").short_src

--- grain raises at its caller's line. An error of Lua's own has a place inside grain, or none; or else
--- grain has quoted it.
---@param problem string
---@return boolean
local function is_unmeant(problem)
   return problem:sub(1, #HERE) ~= HERE
      or (problem:find("attempt to %l+ ") or problem:find("bad argument #%d")) ~= nil
end

---@param ok boolean
---@param ... any
---@return boolean ok, any ...
local function judged(ok, ...)
   if not ok and is_unmeant(tostring((...))) then
      error("not one of grain's errors: " .. tostring((...)), 0)
   end
   return ok, ...
end

--- As `pcall`, but it raises unless the error is one that grain meant.
---@param fn function
---@param ... any
---@return boolean ok, any ...
function support.try(fn, ...)
   return judged(pcall(fn, ...))
end

--- Calls `fn` while some functions are replaced.
---@param stand_ins table[] each a module, a name and the replacement
---@param fn function
---@param ... any
function support.with(stand_ins, fn, ...)
   local function swap()
      for _, item in ipairs(stand_ins) do
         item[1][item[2]], item[3] = item[3], item[1][item[2]]
      end
   end
   swap()
   local ok, problem = pcall(fn, ...)
   swap()
   errors.propagate(ok, problem)
end

--- For a stand-in: raises an error that `try` accepts.
---@param message string
function support.fail(message)
   error(message)
end

--- Copies each tensor in a value, so that the sanitizer sees whether its memory is its own.
---@param value any
function support.touch(value)
   local queue, seen = { value }, {}
   for _, item in ipairs(queue) do
      if grain.is_tensor(item) then
         support.try(item:numel() < 2 ^ 16 and item.clone or item.detach, item)
      elseif type(item) == "table" and not seen[item] then
         seen[item] = true
         for _, inner in entries(item) do
            queue[#queue + 1] = inner
         end
      end
   end
end

--- Lists and loads an input that grain takes for this format. What loads must also be listed.
---@param format string a module in grain.files
---@param input string
---@return any value, grain.Listing? listing
function support.load(format, input)
   if not require("grain.files." .. format).recognises(input:sub(1, 4096)) then
      return
   end
   local listed, listing = support.try(grain.inspect, system.write(support.PATH, input))
   local loaded, value = support.try(grain.load, support.PATH)
   assert(listed or not loaded, listing)
   if listed then
      assert(tostring(listing))
   end
   if loaded then
      support.touch(value)
      return value, listing
   end
end

--- The same for a format of named tensors, which must be as they were listed, and load singly.
---@param format string
---@param input string
function support.load_named(format, input)
   local named, listing = support.load(format, input)
   for i, item in ipairs(listing or {}) do
      local x = grain.is_tensor(named) and named or named[item.name]
      if i == 1 and format ~= "npy" and listing.format == format then
         x = grain.load(support.PATH, { name = item.name })
      end
      assert(x.dtype == item.dtype and table.concat(x.shape, "x") == table.concat(item.shape, "x"))
   end
end

--- The specs' fixtures that have an extension, and the files that grain writes for some values.
---@param extension string
---@param values any[]
---@return string[]
function support.seeds(extension, values)
   local folder, seeds = "spec/exchange/fixtures/", {}
   for _, name in ipairs(system.list(folder)) do
      seeds[#seeds + 1] = name:sub(-#extension) == extension and system.read(folder .. name) or nil
   end
   for _, value in ipairs(values) do
      grain.save(value, support.PATH .. extension)
      table.insert(seeds, system.read(support.PATH .. extension))
   end
   return seeds
end

--- The content of each file in a folder, at any depth.
---@param folder string
---@return table<string, string>
function support.read_folder(folder)
   local files = {}
   local names = system.run(("find %s -type f -printf '%%P\\n'"):format(system.quote(folder)))
   for name in names:gmatch("[^\n]+") do
      files[name] = system.read(folder .. "/" .. name)
   end
   return files
end

--- A seed that stands for a folder: one JSON document, with a field for each file of text. `base` says whose
--- weights go with it.
---@param files table<string, string>
---@param base? string
---@return string
function support.folder_seed(files, base)
   local document = { base = base }
   for name, content in entries(files) do
      document[name] = name:find("%.json$") and json.parse(name, content)
         or name:find("%.txt$") and content
         or nil
   end
   return json.format("seed", document)
end

--- The files that such an input stands for, and its base; or nothing.
---@param input string
---@return table<string, string>?, any
function support.folder_of(input)
   local ok, document = pcall(json.parse, "input", input)
   if not (ok and check.is_plain(document)) then
      return
   end
   local files = {}
   for _, name in ipairs(check.names(document)) do
      local is_written, text = pcall(json.format, name, document[name])
      files[name] = type(document[name]) == "string" and document[name] or is_written and text or nil
   end
   return files, document.base
end

---@param bytes string
---@return string
function support.gzipped(bytes)
   return (system.run("gzip -n < " .. system.write(support.PATH, bytes)))
end

return support
