-- The process that makes the spoilt calls, in a scratch folder.
--
-- It appends each fault to the file `faults`. Before each trial it writes to `position` where it is, so
-- that run.lua can name the call that ended it, and start another process from there.

local describe = require "scripts.reference_generator.describe"
local errors = require "grain.core.errors"
local excepts = require "spec.property.exceptions"
local judge = require "spec.property.judge"
local sandbox = require "spec.property.sandbox"
local spoils = require "spec.property.spoils"
local trials = require "spec.property.trials"

local ONE_ROW_IN, ONE_ON_SYMBOLS_IN, LONGEST_FAULT = 8, 8, 500

local function open(name, mode)
   local file = assert(io.open(name, mode))
   file:setvbuf("no")
   return file
end

--- Calls that have this in common are spoilt alike.
local function signature(call)
   local words = { call.name }
   for i = 1, call.args.n do
      words[i + 1] = type(call.args[i]) == "table" and errors.describe(call.args[i]) or type(call.args[i])
   end
   return table.concat(words, ", ")
end

local Worker = {}
Worker.__index = Worker

function Worker:report(where, fault)
   self.faults:write((("%s: %s"):format(where, fault):sub(1, LONGEST_FAULT):gsub("%c", " ")), "\n")
end

function Worker:arrive(call, trial, where)
   self.position:seek("set")
   self.position:write(("%d %d %d %s\n"):format(self.subject, call, trial, where))
   sandbox.reset(self.settings.patience)
end

--- Returns whether the call may have changed its arguments.
function Worker:try(call, trial, number)
   local where = ("%s: %s with %s"):format(call.title, call.name, trials.text(trial))
   self:arrive(call.number, number, where)
   local makes_sense, args = pcall(spoils.apply, call.args, trial)
   if not makes_sense or excepts("takes_long", call, trials.text(trial)) then
      return false
   end
   local fault, is_refused = judge.verdict(call, args, trial, call.schema and number % ONE_ON_SYMBOLS_IN == 2)
   if fault or (is_refused and call.must_work and not trial[1]) then
      self:report(where, fault or "it is refused, so spoiling it proves nothing")
   end
   self.made, self.refused = self.made + 1, self.refused + (is_refused and 1 or 0)
   return not is_refused and (not call.schema or call.name:find("_$") ~= nil)
end

function Worker:spoil(subject, call, first_trial)
   local function renew()
      call.args = subject.calls(call.number)[call.number].args
   end
   call.title, call.is_row, call.schema = subject.title, subject.is_row, select(2, describe.op(call.fn))
   if not call.schema then
      renew()
      call.options = judge.options_of(call)
   end
   local planned, is_stale = trials.plan(call, self.settings.seed, self.settings.pattern ~= nil), true
   for number = first_trial, #planned do
      if is_stale then
         renew()
      end
      is_stale = self:try(call, planned[number], number)
   end
end

--- Spoils the calls that the subject is there for, and any new kind of use of a metamethod.
function Worker:study(subject, first_call, first_trial)
   self:arrive(0, 0, subject.title)
   local calls, problem = subject.calls()
   local is_called = not subject.must_call
   for number, call in ipairs(calls) do
      local is_own = call.name == subject.must_call or not (subject.must_call or call.finds_a_field)
      local key = call.event and signature(call)
      call.must_work = call.name == subject.must_call and not subject.may_fail
      call.number, call.later = number, { unpack(calls, number + 1) }
      if number >= first_call and (is_own or key and not self.seen[key]) then
         self:spoil(subject, call, number == first_call and first_trial or 1)
      end
      is_called, self.seen[key or call.name] = is_called or is_own, true
   end
   if not is_called or (problem and not subject.may_fail) then
      self:report(subject.title, "there is no valid call to spoil: " .. (problem or "none has its name"))
   end
end

--- Starts at a subject, a call of it and a trial of that. run.lua describes the settings.
return function(settings, first, call, trial)
   local self = { settings = settings, seen = {}, made = 0, refused = 0 }
   self.faults, self.position = open("faults", "a"), open("position", "w")
   setmetatable(self, Worker)
   sandbox.enter(settings.root)
   local draw = trials.generator(settings.seed, "rows")
   for number, subject in ipairs(require(settings.subjects)(settings.root)) do
      local is_sampled = draw(ONE_ROW_IN) == 1 or not subject.is_row
      if
         number >= first
         and subject.title:find(settings.pattern or "")
         and (settings.pattern or is_sampled)
      then
         self.subject = number
         self:study(subject, number == first and call or 1, number == first and trial or 1)
      end
   end
   io.stdout:write(("made %d calls, of which %d were refused\n"):format(self.made, self.refused))
end
