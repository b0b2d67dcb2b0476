-- Compiling and running chunks so that the top-level locals of one are in scope in the next.
--
-- They stay true locals: a chunk ends by making a closure over each, and a later chunk has its
-- upvalue of that name joined to the closure's.

local Scanner = require "grain.cli.repl.scanner"
local errors = require "grain.core.errors"
local pack = require "grain.core.pack"
local util = require "jit.util"

local DEEPEST = 1000

---@class grain.Session
---@field cells table<string, function> for each local, a closure whose one upvalue it is
local Session = {}
Session.__index = Session

---@return grain.Session
function Session.new()
   return setmetatable({ cells = {} }, Session)
end

--- The value of a local, or else of the global of that name.
---@param name string
---@return any
function Session:get(name)
   if self.cells[name] then
      return (self.cells[name]())
   end
   return rawget(_G, name)
end

--- Each also assigns its local. LuaJIT takes one that its own chunk never assigns for a constant, and
--- compiled code would then miss what later chunks do to it.
---@param names string[]
---@return string code a table of a closure over each
local function closures(names)
   return "{" .. table.concat(names, " "):gsub("[^ ]+", "%0 = function() %0 = %0 return %0 end,") .. "}"
end

--- The names that `text` leaves declared at its top level. The compiler is asked: a closure after
--- the last line has an upvalue only for those. There are none if the text ends by returning.
---@param text string
---@param code string the same without its strings and comments
---@return string[]
local function declared_in(text, code)
   local words, seen, names = {}, {}, {}
   for list in code:gmatch("local(%s[%w_\128-\255%s,]*)") do
      for word in list:gmatch(Scanner.NAME) do
         words[#words + 1] = not seen[word] and load("local " .. word) and word or nil
         seen[word] = true
      end
   end
   local probe = words[1] and load(text .. "\nreturn " .. closures(words))
   if not probe then
      return {}
   end
   local lines = select(2, text:gsub("\n", "")) + 1
   for index = 1, util.funcinfo(probe).gcconsts do
      local constant = util.funck(probe, -index)
      if type(constant) == "proto" and util.funcinfo(constant).linedefined > lines then
         names[#names + 1] = util.funcuvname(constant, 0)
      end
   end
   return names
end

--- Expressions as the arguments of a call, where a call is no tail call, so that an error in it has a line.
--- The last of them is blamed on the line of the closing bracket, which therefore replaces a final comment.
---@param text string
---@return string
local function wrap_expressions(text)
   for place in (text .. "--"):gmatch("()%-%-") do
      ---@cast place any
      local code = "return __pack(" .. text:sub(1, place - 1) .. ")"
      if not text:find("\n", place) and not text:find("^%-%-%[=*%[", place) and load(code) then
         return code
      end
   end
   return "return __pack(" .. text .. "\n)"
end

---@class grain.Chunk
---@field run function
---@field declared string[]
---@field is_expression boolean `run` then returns its values packed

--- `text` must be a valid chunk by itself, or with `is_expression` a valid list of expressions.
---@param text string
---@param name string the chunk's name
---@param is_expression boolean
---@param first? integer the number of its first line
---@return grain.Chunk?, string? problem
function Session:compile(text, name, is_expression, first)
   local code, outer, seen = Scanner.code_of(text), { "__pack", "__keep" }, {}
   local declared = is_expression and {} or declared_in(text, code)
   for word in code:gmatch(Scanner.NAME) do
      outer[#outer + 1] = self.cells[word] and not seen[word] and word or nil
      seen[word] = true
   end
   local body = is_expression and wrap_expressions(text) or text .. "\n"
   local ending = declared[1] and " __keep " .. closures(declared) or ""
   local source = ("local %s = ... return function(...) %s%s end"):format(
      table.concat(outer, ", "),
      body,
      ending
   )
   local maker, problem = load(("\n"):rep((first or 1) - 1) .. source, name)
   if not maker then
      return nil, problem
   end
   local run = maker(pack, function(cells)
      for _, key in ipairs(declared) do
         self.cells[key] = cells[key]
      end
   end)
   for index = 1, debug.getinfo(run, "u").nups do
      local cell = self.cells[debug.getupvalue(run, index)]
      if cell then
         debug.upvaluejoin(run, index, cell, 1)
      end
   end
   return { run = run, declared = declared, is_expression = is_expression }
end

--- While a chunk is failing, keeps the values of the top-level locals that it had reached.
---@param chunk grain.Chunk
function Session:save_locals(chunk)
   local level = 1
   while (debug.getinfo(level, "f") or {}).func ~= chunk.run do
      if level == DEEPEST then
         return
      end
      level = level + 1
   end
   local top_level = " " .. table.concat(chunk.declared, " ") .. " "
   for index = 1, math.huge do
      local name, value = debug.getlocal(level, index)
      if not name or not top_level:find(" " .. name .. " ", 1, true) then
         break
      end
      self.cells[name] =
         assert(load(("local %s = ... return %s"):format(name, closures({ name }))))(value)[name]
   end
end

--- Returns the chunk's results, packed; or nil and the error, with the user's calls.
---@param chunk grain.Chunk
---@param ... any
---@return table?, string? problem
function Session:run(chunk, ...)
   local outcome = pack(xpcall(chunk.run, function(problem)
      self:save_locals(chunk)
      return errors.with_trace(problem)
   end, ...))
   if not outcome[1] then
      return nil, tostring(outcome[2])
   end
   return chunk.is_expression and outcome[2] or pack(unpack(outcome, 2, outcome.n))
end

return Session
