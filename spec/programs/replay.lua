-- Runs one of generate.py's programs in grain, and finds its first difference from PyTorch.
--
-- After a statement agrees within rounding, its results take PyTorch's bits. So errors do not build up,
-- ties fall the same way on both sides, and every alias of a write must match exactly.

local compare_compiled = require "spec.programs.compiled"
local departures = require "spec.programs.departures"
local grain = require "grain"
local records = require "spec.programs.records"
local statements = require "spec.programs.statements"

---@class programs.Replay
local Replay = {}
Replay.__index = Replay

function Replay:count(name, amount)
   self.counts[name] = (self.counts[name] or 0) + (amount or 1)
end

--- Compares a variable with its record, which becomes what it must hold from now on.
function Replay:settle(record, excused)
   local x = self.scope[record.name]
   local problem, identical = records.difference(self.program, record, x, excused)
   if not problem and not identical then
      records.adopt(self.program, record, x)
   end
   self.held[record.name] =
      { name = record.name, dtype = record.dtype, shape = record.shape, values = record.values }
   return problem
end

--- Whether every variable still holds what it does in PyTorch.
function Replay:check_all()
   for _, name in ipairs(self.names) do
      local problem = records.difference(self.program, self.held[name], self.scope[name])
      if problem then
         return "afterwards, " .. problem
      end
   end
end

function Replay:define(record, x)
   self.scope[record.name], self.names[#self.names + 1] = x, record.name
end

function Replay:check_results(step, results)
   local function excused(ours, theirs)
      local departure = departures.element(step, ours, theirs, self.ops)
      if departure then
         self:count("departures: elements: " .. departure)
      end
      return departure
   end
   if not step.writes and #results ~= #step.results then
      return ("%d results, but in PyTorch %d"):format(#results, #step.results)
   end
   for i, record in ipairs(statements.made_by(step)) do
      self:define(record, results[i])
   end
   for _, record in ipairs(step.results) do
      local problem = self:settle(record, excused)
      if problem then
         return problem
      end
      self:count(
         step.op == "gradients" and "gradient elements" or "elements",
         self.scope[record.name]:numel()
      )
   end
   for _, record in ipairs(self.inputs) do
      record.gains_grad = record.gains_grad or (self.scope[record.name].requires_grad and not record.grad)
   end
   for _, record in ipairs(step.aliases) do
      self.held[record.name] = record
   end
   return step.writes and self:check_all() or nil
end

--- Returns a difference, if there is one; then whether the two sides have parted ways.
function Replay:statement(step)
   local ok, results = pcall(statements.execute, step, self.scope)
   if ok and not step.raises then
      self.ran[#self.ran + 1] = step
      self:count("statements compared")
      self:count("op: " .. step.op)
      self.ops[step.op] = true
      if step.op == "gradients" then
         self:count(self.differentiated and "second gradients compared" or "first gradients compared")
         self.differentiated = true
      end
      if step.departure or step.changed then
         self:count(
            "departures: " .. (step.departure or "only PyTorch raises: a saved value that was changed")
         )
      end
      return self:check_results(step, results)
   elseif not ok and (step.raises or step.changed and results:find("changed in place")) then
      self:count("statements that both refuse")
      return self:check_all(), not step.raises and step ~= self.program.steps[#self.program.steps]
   end
   local side, message = ok and "PyTorch" or "grain", step.raises or results
   local departure = departures.raising(side, step.op, message)
   if not departure then
      return ("only %s raises: %s"):format(side, message)
   end
   self:count("departures: " .. departure)
   return nil, step.writes or not ok
end

function Replay:check_compiled()
   if self.program.compiled then
      local problem, replayed = compare_compiled(self.program, self.ran, self.inputs, self.names)
      self:count("programs replayed from a plan", replayed and 1 or 0)
      return problem
   end
end

function Replay:run()
   for place, step in ipairs(self.program.steps) do
      local problem, parted
      if step.input then
         self:define(step.input, records.tensor(self.program, step.input))
         self.scope[step.input.name].requires_grad = step.input.grad
         self.inputs[#self.inputs + 1], self.held[step.input.name] = step.input, step.input
      else
         problem, parted = self:statement(step)
      end
      if problem then
         return problem, place
      elseif parted then
         self:count("programs cut short by a departure")
         return
      end
   end
   self:count("programs compared to their end")
   return self:check_all() or self:check_compiled(), #self.program.steps
end

--- Returns the first difference, if any, and the place of its step. Adds to `counts` what it compared.
return function(program, counts)
   local replay = { program = program, counts = counts, scope = statements.new_scope() }
   replay.held, replay.names, replay.inputs, replay.ran, replay.ops = {}, {}, {}, {}, {}
   return grain.scope(Replay.run, setmetatable(replay, Replay))
end
