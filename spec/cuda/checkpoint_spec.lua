-- A checkpoint on a GPU, which has a random stream of its own, and whose loaders make each batch early.

local gpu = require "spec.support.gpu"
local grain = require "grain"
local resumable = require "spec.support.resumable"
local system = require "spec.support.system"

if not gpu.wanted then
   return
end

local function outcome(options)
   local model, given = resumable.make(options, "cuda")
   return { resumable.outcome(model, given), grain.rand(2, { device = "cuda" }):totable() }
end

for _, compile in ipairs({ false, true }) do
   it(("a %s training on CUDA resumes bit for bit"):format(compile and "compiled" or "eager"), function()
      local path = system.folder() .. "/run.h5"
      outcome({
         compile = compile,
         checkpoint = path,
         on_step = function(report)
            return report.step == 6 and "stop"
         end,
      })
      assert.same(outcome({ compile = compile }), outcome({ compile = compile, checkpoint = path }))
   end)
end
