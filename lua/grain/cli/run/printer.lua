-- Printing a pipeline's result for `grain run`. Whatever the model or its files wrote is escaped first.

local check = require "grain.core.check"
local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local json = require "grain.text.json"
local printing = require "grain.core.printing"
local utf8 = require "grain.text.utf8"

--- A copy of a result that JSON can hold. Bytes that are no character become U+FFFD.
---@param value any
---@return any
local function well_formed(value)
   if type(value) == "string" then
      return utf8.repaired(value)
   elseif check.tensor().test(value) then
      return well_formed(value:totable())
   elseif type(value) ~= "table" then
      return value
   end
   local copy = check.is_list(value) and json.parse("run", "[]") or {} -- which stays a list if it is empty
   for key, item in entries(value) do
      copy[key] = well_formed(item)
   end
   return copy
end

---@param result any
---@return string
local function json_line(result)
   local text = json.format("run", well_formed(result))
   return (
      text:gsub(",\n *", ", "):gsub("\n *", ""):gsub("[\127-\255][\128-\191]*", function(character)
         return printing.printable(character) ~= character and ("\\u%04x"):format(utf8.decode(character))
            or nil
      end)
   )
end

---@param seconds number
---@return string
local function clock(seconds)
   return ("%02d:%05.2f"):format(math.floor(seconds / 60), seconds % 60)
end

--- The lines for a result that is not streamed.
---@param result any
---@return string[]
local function lines_of(result)
   local rows = {}
   if type(result) == "number" then
      return { ("%.4f"):format(result) }
   elseif check.tensor().test(result) then
      for i, value in ipairs(result:totable()) do
         rows[i] = ("%.7g"):format(value)
      end
      return { table.concat(rows, " ") }
   end
   for i, item in ipairs(result.score and { result } or result) do
      rows[i] = { ("%.4f"):format(item.score), item.label or item.text, item.label and item.text }
   end
   return printing.aligned(rows)
end

--- Runs a task that writes text, and prints each piece as it comes.
---@param run grain.Pipeline
---@param input string
---@param options table
local function stream(run, input, options)
   local last
   local function write(text)
      io.stdout:write(printing.printable_lines(text))
      io.stdout:flush()
      last = text
   end
   local function on_segment(segment)
      local times = options.timestamps and ("[%s - %s] "):format(clock(segment.start), clock(segment.stop))
      write((times or "") .. segment.text .. "\n")
   end
   local callback = run.task == "transcription" and { on_segment = on_segment } or { on_text = write }
   local ok, problem = pcall(run --[[@as function]], input, check.merge(options, callback))
   io.stdout:write((ok and not last or last and last:sub(-1) ~= "\n") and "\n" or "")
   errors.propagate(ok, problem)
end

local STREAMED = check.set_of({ "chat", "text_generation", "text_to_text", "transcription" })

--- Runs the pipeline on one input, and prints the result.
---@param run grain.Pipeline
---@param input string
---@param options table
---@param as_json? boolean
local function answer(run, input, options, as_json)
   if as_json then
      print(json_line(run(input, options)))
   elseif STREAMED[run.task] then
      stream(run, input, options)
   else
      print(table.concat(lines_of(run(input, options)), "\n"))
   end
end

return { answer = answer, json_line = json_line }
