local grain = require "grain"
local small = require "spec.support.small_model"
local system = require "spec.support.system"

local chain, optim, wrap, yield = grain.chain, grain.optim, coroutine.wrap, coroutine.yield

local w = grain.ones({ 2, 2 }, { requires_grad = true })

--- For each mode: how to enter it, and whether an op shows it to be in force.
local MODES = {
   no_grad = {
      grain.no_grad,
      function()
         return not (w * 2).requires_grad
      end,
   },
   autocast = {
      function(fn)
         return grain.autocast("bfloat16", fn)
      end,
      function()
         return w:matmul(w).dtype == "bfloat16"
      end,
   },
   detect_anomaly = {
      grain.detect_anomaly,
      function()
         return not pcall(grain.sqrt, -w)
      end,
   },
}

local function is_freed(x)
   return not pcall(x.sum, x)
end

--- Resumes each function in turn until all have ended.
local function interleave(...)
   local waiting = {}
   for i, fn in ipairs({ ... }) do
      waiting[i] = coroutine.create(fn)
   end
   while waiting[1] do
      local co = table.remove(waiting, 1)
      assert(coroutine.resume(co))
      waiting[#waiting + 1] = coroutine.status(co) == "suspended" and co or nil
   end
end

for name, mode in require "grain.core.entries"(MODES) do
   local enter, holds = unpack(mode)

   describe(name .. ", among coroutines,", function()
      it("lapses at a yield and comes back, in a hot loop too", function()
         local inside = wrap(function()
            enter(function()
               for _ = 1, 300 do
                  yield(holds())
               end
            end)
            return holds()
         end)
         for _ = 1, 300 do
            assert(inside() and not holds() and not wrap(holds)())
         end
         assert.is_false(inside())
         assert.is_false(holds())
      end)

      it("reaches a coroutine only while it is resumed from inside", function()
         local probe = wrap(function()
            while true do
               yield(holds())
            end
         end)
         assert.same({ false, true, false }, { probe(), enter(probe), probe() })
         local relay = wrap(function()
            enter(function()
               yield(probe())
               yield(probe())
            end)
         end)
         assert.same({ true, false, true, false }, { relay(), probe(), relay(), probe() })
      end)

      it("may end in any order, or never", function()
         local first, second = wrap(enter), wrap(enter)
         first(yield)
         second(function()
            yield()
            return holds()
         end)
         first()
         assert.same({ true, false }, { second(), holds() })
         wrap(enter)(yield)
         assert.is_false(holds())
         wrap(enter)(yield)
         collectgarbage()
         assert.same({ false, true }, { holds(), enter(holds) })
      end)
   end)
end

describe("coroutines", function()
   it("keep their modes apart when they differ", function()
      local records = wrap(grain.enable_grad)
      local function tell()
         yield((w * 2).requires_grad)
         return (w * 2).requires_grad, w:matmul(w).dtype
      end
      assert.is_true(grain.no_grad(records, tell))
      assert.same({ true, "float16" }, { grain.no_grad(grain.autocast, "float16", records) })
   end)

   it("have scopes that free only their own tensors, in any order", function()
      local made = {}
      local function worker(name)
         local co = wrap(grain.scope)
         co(function()
            made[name] = { grain.ones(2) }
            yield()
            made[name][2] = grain.ones(2)
            return made[name][1] + made[name][2]
         end)
         return co
      end
      local leaf = grain.ones({ 2 }, { requires_grad = true })
      leaf:sum():backward()
      local a, b = worker("a"), worker("b")
      local grad, outside = leaf.grad, grain.ones(2)
      local from_a = a()
      assert.same({ true, true, false }, { is_freed(made.a[1]), is_freed(made.a[2]), is_freed(made.b[1]) })
      local from_b
      grain.scope(function()
         from_b = b()
         assert.close({ 2, 2 }, from_b)
      end)
      assert.same({ true, true }, { is_freed(made.b[2]), is_freed(from_b) })
      assert.close({ 4, 4 }, from_a + grad + outside)
   end)

   it("leave the tensors of an abandoned scope, or of an abandoned backward, to the collector", function()
      local stalling = grain.custom_op({
         name = "stalling",
         forward = function(ctx, x)
            ctx:save(grain.ones(2 ^ 20))
            return x * 2
         end,
         backward = yield,
      })
      local function live()
         for _ = 1, 3 do
            collectgarbage()
            stalling(w)
            grain.memory()
         end
         return grain.memory().live_bytes
      end
      local before = live()
      for _ = 1, 5 do
         wrap(grain.scope)(function()
            stalling(w):sum():backward()
         end)
         assert.is_true((w * 2).requires_grad)
      end
      assert.is_true(live() < before + 2 ^ 22)
   end)

   it("interleave the forward and backward of custom ops", function()
      local cube = grain.custom_op({
         name = "yielding cube",
         forward = function(ctx, x)
            yield()
            ctx:save(x)
            return x ^ 3
         end,
         backward = function(ctx, gy)
            yield()
            return 3 * ctx:saved() ^ 2 * gy
         end,
      })
      local x = grain.full({ 1 }, 2, { requires_grad = true })
      interleave(function()
         cube(cube(x)):backward()
      end, function()
         yield()
         cube(3 * x):backward()
      end)
      assert.close(9 * 2 ^ 8 + 81 * 2 ^ 2, x.grad)
   end)

   it("interleave two fits, which yield in callbacks and in their data, as if each ran alone", function()
      grain.seed(1)
      local x, y = small.batch(16)
      local original = chain.Sequential({ chain.Linear(4, 8), grain.tanh, chain.Linear(8, 3) })
      local function fit(model, pause, options)
         local function transform(...)
            pause()
            return ...
         end
         local loader = grain.data.loader({ x, y }, { batch_size = 4, transform = transform })
         grain.fit(model, {
            data = loader,
            validation = loader,
            loss = grain.cross_entropy,
            optimizer = optim.Adam(model),
            epochs = 2,
            on_step = pause,
            on_epoch = pause,
            progress = false,
            compile = options.compile,
            checkpoint = options.checkpoint,
         })
      end
      local alone, eager, compiled = original:clone(), original:clone(), original:clone()
      fit(alone, function() end, {})
      interleave(function()
         fit(eager, yield, { checkpoint = system.folder() .. "/run.h5" })
      end, function()
         for _ = 1, 11 do
            yield()
         end
         fit(compiled, yield, { compile = true })
      end)
      assert.is_false(grain.equal(original:flat_parameters(), alone:flat_parameters()))
      assert.close(alone:flat_parameters(), eager:flat_parameters(), 0)
      assert.close(alone:flat_parameters(), compiled:flat_parameters(), 0)
   end)

   it("cannot yield while ops are recorded, and nothing is left switched on", function()
      local x, folder = grain.ones(2), system.folder()
      local function yielding(input)
         yield()
         return input
      end
      assert.raises(
         "compile: its function cannot yield",
         wrap(function()
            grain.compile(yielding)(x)
         end)
      )
      assert.raises("export: its function cannot yield", wrap(grain.export), yielding, x, folder .. "/m.h5")
      assert.raises("profile: its function cannot yield", wrap(grain.profile), yielding)
      assert.raises(
         "apply: its function cannot yield",
         wrap(grain.symbol.apply),
         yielding,
         grain.symbol.variable("x")
      )
      assert.close({ 2, 2 }, grain.compile(grain.add)(x, x))
      assert.same({}, grain.profile(os.clock, { trace = false, print = false }))
   end)

   it("give the signals back when one is abandoned in a fit with a checkpoint", function()
      local _, status = system.run(system.lua(([[
         local model = grain.chain.Linear(1, 1)
         coroutine.wrap(grain.fit)(model, {
            data = grain.data.loader({ grain.ones(2, 1), grain.ones(2, 1) }), loss = grain.mse_loss,
            optimizer = grain.optim.Adam(model), checkpoint = %q, on_step = coroutine.yield,
            progress = false })
         collectgarbage()
         os.execute("kill $PPID")]]):format(system.folder() .. "/run.h5")) .. "; exit $?")
      assert.equal(128 + 15, status)
   end)
end)

describe("a coroutine that is resumed through two others", function()
   it("takes the mode of the nearer, whichever entered its mode first", function()
      local nearer = wrap(function()
         return grain.no_grad(function()
            yield()
            return wrap(MODES.no_grad[2])()
         end)
      end)
      nearer()
      assert.is_true(wrap(grain.enable_grad)(nearer))
   end)
end)
