-- Fails each allocation of an action in turn. It runs with refuse.c preloaded.
-- Usage: luajit trials.lua ACTION FOLDER
--
-- For an action that `is_sampled`, it fails only 12 of them, evenly spread, or as many as $GRAIN_REFUSALS
-- says.

local ffi = require "ffi"
local grain = require "grain"

ffi.cdef "void refuse_allocations(int first, int last); int allow_allocations(void);"

local NEVER = 2 ^ 31 - 1
grain.seed(1)
local subject = require "spec.allocation.actions"[arg[1]](arg[2])

local function live_bytes()
   jit.flush() -- compiled code holds on to closures
   collectgarbage()
   collectgarbage() -- what the first one's finalizers let go
   return grain.memory().live_bytes
end

--- Returns the count of allocations, and the action's error if it had one.
local function attempt(first, last)
   subject.reset()
   if subject.prepare then
      subject.prepare()
   end
   -- A request that no machine can meet empties the allocator's cache, so that each block is asked for.
   pcall(grain.empty, 2 ^ 50)
   ffi.C.refuse_allocations(first, last)
   local ok, problem = pcall(subject.act)
   return ffi.C.allow_allocations(), not ok and problem or nil
end

subject.reset()
local before = subject.state()
assert(select(2, attempt(NEVER, NEVER)) == nil)
local after = subject.state()
assert(after ~= before, "the action changes nothing")

--- Whether an error owns to a change. Compiling may fail after its eager call has had its whole effect.
local function admits_change(problem)
   return problem:find("after it began to write")
      or problem:find("a part has been loaded")
      or (subject.may_fail_when_done and subject.state() == after)
end

--- The action takes its whole effect, or fails for memory, with no effect unless it says so. Then it works.
local function trial(first, last)
   local count, problem = attempt(first, last)
   if problem then
      assert(problem:find("^[%w/._]+:%d+: .*out of memory"), problem)
      if subject.state() ~= before and (admits_change(problem) or not subject.resumes) then
         assert(admits_change(problem), "it failed, but had an effect: " .. problem)
         subject.reset()
      end
      subject.act()
   end
   assert(subject.state() == after, "the outcome is wrong after " .. (problem or "no error"))
   if subject.prepare then
      subject.reset()
      subject.act()
      assert(subject.state() == after, "the next call is wrong")
   end
   return count, problem
end

local count, errors = trial(NEVER, NEVER), 0
local held = live_bytes()
local tried = subject.is_sampled and math.min(tonumber(os.getenv("GRAIN_REFUSALS")) or 12, count) or count
for i = 1, tried do
   local first = math.ceil(i * count / tried)
   for _, last in ipairs({ first, NEVER }) do
      local ok, asked, problem = pcall(trial, first, last)
      assert(ok, ("refusing allocations %d to %d: %s"):format(first, last, asked))
      errors = errors + (problem and 1 or 0)
   end
end
trial(NEVER, NEVER)
assert(live_bytes() == held, "tensors leaked")
print(("%d allocations, %d errors"):format(tried, errors))
