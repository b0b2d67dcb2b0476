-- Running a notebook's cell in the REPL's session.

local c_string = require "grain.ffi.c_string"
local display = require "grain.cli.jupyter.display"
local lazy_require = require "grain.core.lazy_require"

local cells = {}

local GUIDE = [[
grain, chain, optim and data are loaded. A local lasts from one cell to the next.
   ?name        help: ?grain.fit, ?chain.Linear, ?x:sum, ?conv, ?optim
   display(x)   show a plot, a table, or a tensor as an image
   who()        your variables
   _            the last result; end a cell with ; to show none
   %time code   how long the cell takes
   !command     run a shell command]]

--- A cell's last expression is looked for in this many lines.
local LONGEST_RESULT = 50

---@param repl grain.Repl
---@param topic string
---@return string
function cells.help(repl, topic)
   return topic == "" and GUIDE
      or lazy_require("grain.cli.help").text(topic, display.plain, function(name)
         return repl.session:get(name)
      end)
end

---@param text string
---@return boolean
local function is_expression(text)
   local bare = text:gsub(";%s*$", "")
   return load("return " .. bare) ~= nil and load("return f(0, " .. bare .. "\n)") ~= nil
end

--- Splits a cell into its statements and the expression that it ends with, either of which may be empty.
---@param code string
---@return string, string
function cells.split(code)
   local starts, is_chunk = { 1 }, load(code) ~= nil
   for start in code:gmatch("\n()") do
      starts[#starts + 1] = tonumber(start)
   end
   for line = #starts, math.max(1, #starts - LONGEST_RESULT), -1 do
      local head, tail = code:sub(1, starts[line] - 1), code:sub(starts[line])
      -- In a valid chunk, a line that starts otherwise continues the one before it.
      local may_start = line == 1 or not is_chunk or tail:find("^%s*[%a_]")
      if may_start and is_expression(tail) and load(head .. "\nx()") then
         return head, tail
      end
   end
   return code, ""
end

---@param command string
local function run_command(command)
   local pipe = assert(io.popen("exec 2>&1 </dev/null\n" .. c_string("the command", command)))
   pcall(function() -- an interruption ends the reading, and the command too
      for line in pipe:lines("*L") do
         io.write(line)
      end
   end)
   pipe:close()
end

--- Returns the values that the cell shows, packed; or nil and its error.
---@param repl grain.Repl
---@param code string
---@return table?, string?
local function run_code(repl, code)
   ---@type integer, any
   local first, results = #repl.lines + 1, { n = 0 }
   for line in (code .. "\n"):gmatch("(.-)\n") do
      repl.lines[#repl.lines + 1] = line
   end
   for _, part in ipairs({ cells.split(code) }) do
      if part:find("%S") then
         local chunk, problem = repl:compile(part, first)
         if chunk then
            results, problem = repl.session:run(chunk)
         end
         if problem then
            return nil, problem
         end
      end
      first = first + select(2, part:gsub("\n", ""))
   end
   if results[1] ~= nil then
      _G._ = results[1]
   end
   return code:find(";%s*$") and { n = 0 } or results
end

--- As `run_code`, but it also takes the REPL's requests for help, a shell command and the time.
---@param repl grain.Repl
---@param code string
---@return table?, string?
function cells.run(repl, code)
   local topic = code:match("^%s*%?%s*([^\n]-)%s*$") or code:match("^%s*([%a_][%w_.:]*)%?%s*$")
   local command, timed = code:match("^%s*[!$](.*)"), code:match("^%s*%%%%?time%s(.*)")
   if topic then
      print(cells.help(repl, topic))
   elseif command then
      run_command(command)
   elseif timed then
      local elapsed = repl.stopwatch()
      local results, problem = run_code(repl, timed)
      print("time: " .. elapsed())
      return results, problem
   else
      return run_code(repl, code)
   end
   return { n = 0 }
end

--- The value of an expression that a client asks for, which is no cell and leaves no trace.
---@param repl grain.Repl
---@param code string
---@return any value, string? problem
function cells.evaluate(repl, code)
   local chunk, problem = repl:compile(code, #repl.lines + 1)
   if not chunk then
      return nil, problem
   end
   local results, failure = repl.session:run(chunk)
   return results and results[1], failure
end

--- "complete", "incomplete" or "invalid", for a console that asks whether to run what has been typed.
---@param repl grain.Repl
---@param code string
---@return string
function cells.completeness(repl, code)
   if code:find("^%s*[?!$%%]") or code:find("%?%s*$") or select(2, cells.split(code)) ~= "" then
      return "complete"
   end
   local chunk, _, is_unfinished = repl:compile(code, 1)
   return chunk and "complete" or is_unfinished and "incomplete" or "invalid"
end

return cells
