-- Training steps of a small transformer on batches of random lengths, eager and compiled: the number of
-- traces, the processor time, and the memory that is held at the end. A small model is the worst case, since
-- its traces cost the most beside its steps.

local grain = require "grain"
local handles = require "grain.ffi.handles"
local plans = require "grain.ffi.plans"

local STEPS, LONGEST, BATCH, WIDTH, WORDS = tonumber(arg[1]) or 600, 128, 2, 32, 100

local begin, traces = plans.begin, 0
plans.begin = function(...)
   traces = traces + 1
   return begin(...)
end

---@return number
local function live_megabytes()
   handles.collect_all()
   return grain.memory().live_bytes / 2 ^ 20
end

---@param wrap function
---@param multiple integer
---@return number seconds, number megabytes
local function train(wrap, multiple)
   grain.seed(1)
   local before, chain = live_megabytes(), grain.chain
   local model = chain.Sequential({
      chain.Embedding(WORDS, WIDTH),
      chain.TransformerBlock(WIDTH, 2),
      chain.TransformerBlock(WIDTH, 2),
      chain.Linear(WIDTH, WORDS),
   })
   local opt = grain.optim.AdamW(model)
   local step = wrap(function(ids)
      opt:zero_grad()
      grain.cross_entropy(model(ids):flatten(1, 2), ids:flatten()):backward()
      opt:step()
   end)
   local started = os.clock()
   for _ = 1, STEPS do
      step(grain.randint(0, WORDS, { BATCH, math.ceil(math.random(LONGEST) / multiple) * multiple }))
   end
   local seconds, held = os.clock() - started, live_megabytes() - before
   return seconds, step and held
end

print("| lengths | traces | compiled time / eager time | held, MB |\n|---|--:|--:|--:|")
for _, multiple in ipairs({ 1, 8, 32 }) do
   traces = 0
   local eager, compiled, held = train(assert, multiple), train(grain.compile, multiple)
   print(("| %d | %d | %.2f | %.1f |"):format(LONGEST / multiple, traces, compiled / eager, held))
end
