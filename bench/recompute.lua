-- What `grain.recompute` saves and costs in a training step of a transformer: the peak of memory in tensors
-- beyond the weights, a plan's arena, and the processor time. Each case has a process of its own.

local grain = require "grain"

local LAYERS, WIDTH, HEADS, BATCH, LENGTH, STEPS, MB = 12, 128, 4, 4, 512, 3, 2 ^ 20

---@param recomputes boolean
---@param compiles boolean
local function measure(recomputes, compiles)
   local blocks = {}
   for i = 1, LAYERS do
      blocks[i] = grain.chain.TransformerBlock(WIDTH, HEADS, { causal = true })
   end
   local model, inputs = grain.chain.Sequential(blocks), grain.randn(BATCH, LENGTH, WIDTH)
   local function step(x)
      model:zero_grad()
      for _, block in ipairs(blocks) do
         x = recomputes and grain.recompute(block, x) or block(x)
      end
      x:square():mean():backward()
   end
   local run, before = compiles and grain.compile(step) or step, grain.memory().live_bytes
   run(inputs)
   local started = os.clock()
   for _ = 1, STEPS do
      run(inputs)
   end
   print(
      ("| %s | %s | %.0f | %s | %.0f |"):format(
         compiles and "compiled" or "eager",
         recomputes and "each block" or "no",
         (grain.memory().peak_bytes - before) / MB,
         tostring(run):match("arena ([%d.]+) MB") or "",
         1000 * (os.clock() - started) / STEPS
      )
   )
end

if arg[1] then
   measure(arg[1] == "recompute", arg[2] == "compiled")
   return
end
print("| step | recomputed | peak, MB | arena, MB | processor time, ms |\n|---|---|--:|--:|--:|")
io.stdout:flush()
for _, case in ipairs({ "plain eager", "recompute eager", "plain compiled", "recompute compiled" }) do
   os.execute(("luajit '%s' %s"):format(arg[0], case))
end
