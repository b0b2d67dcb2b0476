-- Completing an example and running it, to learn its result and which options its calls accept.

local check = require "grain.core.check"
local entries = require "grain.core.entries"
local fixtures = require "scripts.reference_generator.fixtures"
local grain = require "grain"
local pack = require "grain.core.pack"
local show = require "grain.cli.repl.show"

local LONGEST_RESULT, MOST_LINES = 90, 4

local examples = {}

--- The lines that define the fixtures which `code` uses and does not define itself.
local function prelude(code, lines)
   local bare = code:gsub('"[^"\n]*"', ""):gsub("[.:][%w_]+", ""):gsub("[{,]%s+[%w_]+ = ", " ")
   for word in bare:gmatch("[%a_][%w_]*") do
      local line = fixtures[word]
      if line and not lines[line] and not code:find("local [%w_, ]-%f[%w_]" .. word .. "%f[^%w_]") then
         lines[line] = true
         prelude(line, lines)
         lines[#lines + 1] = line
      end
   end
   return lines
end

--- A function may also check an inner table, such as a group of parameters. Its own has more defaults.
local function count_defaults(rules)
   local count = 0
   for _, rule in entries(rules) do
      count = count + (rule.default ~= nil and 1 or 0)
   end
   return count
end

--- Returns the results, packed, and the rules that each function checked by: { [who] = ... }.
local function run(code, seed)
   local environment = { grain = grain, chain = grain.chain, optim = grain.optim, data = grain.data }
   local chunk = assert(load(code, "=example", "t", setmetatable(environment, { __index = _G })))
   local options, argument, print, stderr = check.options, check.argument, print, io.stderr
   local seen = { options = {}, arguments = {} }
   local function key(who)
      return tostring(who):match("([%w_]*)'?$"):lower()
   end
   function check.options(who, given, rules)
      local earlier = seen.options[key(who)]
      seen.options[key(who)] = earlier and count_defaults(earlier) >= count_defaults(rules) and earlier
         or rules
      return options(who, given, rules)
   end
   function check.argument(who, name, value, rule)
      seen.arguments[key(who) .. " " .. name] = rule
      return argument(who, name, value, rule)
   end
   local nowhere = assert(io.open("/dev/null", "w"))
   _G.print, io.stderr = function() end, nowhere -- luacheck: ignore 122
   io.output(nowhere)
   grain.seed(seed)
   local outcome = pack(pcall(chunk))
   io.output(io.stdout)
   check.options, check.argument = options, argument
   _G.print, io.stderr = print, stderr -- luacheck: ignore 122
   if not outcome[1] then
      error("its example fails: " .. tostring(outcome[2]), 0)
   end
   return pack(unpack(outcome, 2, outcome.n)), seen
end

local function plainly(_, text)
   return text
end

--- A value as the REPL shows it, without colour.
function examples.show(value, width)
   return (show.value(value, plainly, width))
end

local function rounded(digits)
   return ("%.4f"):format(digits)
end

--- Each result in full, or nil if that is long.
local function in_full(results)
   local texts = {}
   for i = 1, results.n do
      local text = examples.show(results[i], LONGEST_RESULT)
      texts[i] = text:gsub("%s*%([^(]* on cpu[^(]*%)", ""):gsub("%d+%.%d%d%d%d%d+", rounded)
   end
   local text = table.concat(texts, table.concat(texts):find("\n") and "\n" or ", ")
   local is_short = select(2, text:gsub("\n", "")) < MOST_LINES and #text:match("[^\n]*") <= LONGEST_RESULT
   return is_short and not text:find("0x%x") and text or nil
end

--- Only the shapes, or nil unless all are tensors.
local function in_brief(results)
   local shapes = {}
   for i = 1, results.n do
      if not grain.is_tensor(results[i]) then
         return nil
      end
      shapes[i] = require("grain.tensor.tables").shape_text(results[i].shape)
   end
   return (results.n > 1 and "shapes " or "shape ") .. table.concat(shapes, ", ")
end

--- If the last line is an expression, it is printed and its value follows as a comment: only its
--- shape if that is long or random. A line that ends in ";" is left as a statement.
---@return string code, table results, table seen
function examples.complete(code, runs)
   local lines = prelude(code, {})
   local before, last = (table.concat(lines, "\n") .. "\n" .. code):match("^\n?(.-)([^\n]*)$")
   local is_expression = load(before)
      and load("return " .. last)
      and not last:find(";$")
      and not last:find("^print")
   local whole = before .. last:gsub(";$", "")
   if not runs then
      return assert(load(whole)) and whole, pack(), { options = {}, arguments = {} }
   end
   local runnable = load(before) and load("return " .. last) and before .. "return " .. last or whole
   local results, seen = run(runnable, 1)
   if not is_expression or results.n == 0 then
      return whole, results, seen
   end
   local text = in_full(results)
   if not (text and text == in_full((run(runnable, 2))) and text == in_full((run(runnable, 3)))) then
      text = in_brief(results)
   end
   local comment = text and (text:find("\n") or #last + #text > 66) and "\n--> " .. text:gsub("\n", "\n--  ")
      or text and " --> " .. text
   return ("%sprint(%s)%s"):format(before, last, comment or ""), results, seen
end

return examples
