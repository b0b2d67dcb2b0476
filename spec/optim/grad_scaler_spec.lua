local grain = require "grain"
local system = require "spec.support.system"

local optim = grain.optim

--- The gradient of its weight is `size`, which passes through float16 on the way.
local function problem(options)
   local weight = grain.parameter(grain.zeros(1))
   local opt, scaler = optim.SGD({ weight }, { lr = 1 }), optim.GradScaler(options)
   local function step(size)
      opt:zero_grad()
      scaler:scale((weight:to("float16"):to("float32") * size):sum()):backward()
      local has_stepped = scaler:step(opt)
      scaler:update()
      return has_stepped
   end
   return step, weight, scaler, opt
end

describe("GradScaler", function()
   it("keeps a gradient that float16 would round to zero", function()
      local step, weight = problem()
      assert.is_true(step(2 ^ -30))
      assert.equal(-2 ^ -30, weight:item())
   end)

   it("skips a step that overflows and halves the scale, and doubles it after good steps", function()
      local step, weight, scaler = problem({ init_scale = 2 ^ 17, growth_interval = 2 })
      local steps, scales = {}, {}
      for i = 1, 6 do
         steps[i], scales[i] = step(1), math.log(scaler:get_scale(), 2) -- float16 ends below 2^16
      end
      assert.same(
         { { false, false, true, true, false, true }, { 16, 15, 15, 16, 15, 15 } },
         { steps, scales }
      )
      assert.equal(-3, weight:item())
   end)

   it("names a gradient that no scale makes finite", function()
      local step = problem()
      assert.raises("the gradient of parameter 1 is NaN", function()
         for _ = 1, 37 do
            step(0 / 0)
         end
      end)
   end)

   it("unscales once, and refuses calls out of order", function()
      local _, weight, scaler, opt = problem()
      assert.raises("call step(opt) first", scaler.update, scaler)
      scaler:scale(weight:sum() * 3):backward()
      assert.is_true(scaler:unscale_(opt))
      assert.equal(3, weight.grad:item())
      assert.raises("already unscaled", scaler.unscale_, scaler, opt)
      scaler:step(opt)
      assert.equal(-3, weight:item())
      assert.raises("already stepped", scaler.step, scaler, opt)
      assert.raises("'backoff_factor' must be a number from", optim.GradScaler, { backoff_factor = 1 })
   end)

   it("is saved and loaded, and a compiled function follows its scale", function()
      local step, _, scaler = problem()
      local path, other = system.folder() .. "/scaler.h5", optim.GradScaler()
      local scaled = grain.compile(function(x)
         return other:scale(x)
      end)
      assert.equal(65536, scaled(grain.ones(1)):item())
      step(1)
      collectgarbage()
      grain.save({ scaler = scaler }, path)
      grain.load(path, { into = { scaler = other } })
      assert.equal(32768, scaled(grain.ones(1)):item())
   end)
end)

describe("fit in float16", function()
   --- The gradients are `size` times those of a mean squared error.
   local function fit(size, options)
      grain.seed(1)
      local model, x = grain.chain.Linear(4, 1), grain.randn(16, 4)
      options.data = grain.data.loader({ x, x:sum(2, true) }, { batch_size = 4 })
      options.optimizer, options.progress = optim.SGD(model, { lr = 0.05 / size }), false
      options.epochs = options.epochs or 4
      function options.loss(output, target)
         return grain.mse_loss(output, target) * size
      end
      grain.fit(model, options)
      return model:flat_parameters()
   end

   it("follows float32 where unscaled gradients would vanish: compiled, accumulated and clipped", function()
      for _, options in ipairs({
         {},
         { compile = true, clip_norm = 2e-8 },
         { accumulate = 2, compile = true },
      }) do
         local expected = fit(1e-8, { clip_norm = options.clip_norm, accumulate = options.accumulate })
         options.precision = "float16"
         assert.close(expected, fit(1e-8, options), 3e-3)
      end
   end)

   it("resumes with the scale that it had reached", function()
      local path = system.folder() .. "/checkpoint.h5"
      local stderr = io.stderr
      finally(function()
         io.stderr = stderr -- luacheck: ignore 122
      end)
      io.stderr = io.tmpfile() -- luacheck: ignore 122
      fit(4, { precision = "float16", checkpoint = path, epochs = 2 })
      local resumed = fit(4, { precision = "float16", checkpoint = path })
      assert.close(fit(4, { precision = "float16" }), resumed, 0)
   end)

   it("refuses an optimizer that needs a closure", function()
      local model = grain.chain.Linear(1, 1)
      assert.raises("cannot skip a step that overflows in float16", grain.fit, model, {
         data = grain.data.loader({ grain.ones(1, 1), grain.ones(1, 1) }),
         loss = grain.mse_loss,
         optimizer = optim.LBFGS(model),
         precision = "float16",
      })
   end)
end)
