-- Saving and loading an optimizer.

local bits = require("spec.support.resumable").bits
local grain = require "grain"
local system = require "spec.support.system"
local optim = grain.optim

local function leaves()
   return grain.tensor({ 1, -2 }, { requires_grad = true }), grain.tensor({ { 3 } }, { requires_grad = true })
end

local function descend(opt, a, b, steps)
   for _ = 1, steps do
      opt:step(function()
         opt:zero_grad()
         local loss = (a ^ 4):sum() + ((b - a) ^ 2):sum()
         loss:backward()
         return loss
      end)
   end
   return { a:totable(), b:totable() }
end

describe("an optimizer's file", function()
   local path
   before_each(function()
      path = system.folder() .. "/optimizer.h5"
   end)

   for name, options in pairs({
      SGD = { lr = 0.01, momentum = 0.9, nesterov = true },
      Adam = { lr = 0.1, betas = { 0.5, 0.8 } },
      AdamW = { lr = 0.1 },
      Adamax = { lr = 0.1 },
      Adagrad = { lr = 0.1, lr_decay = 0.5 },
      Adadelta = { rho = 0.5 },
      RMSprop = { centered = true, momentum = 0.5 },
      RAdam = { lr = 0.01, betas = { 0.5, 0.8 } },
      NAdam = { lr = 0.1, momentum_decay = 0.5 },
      Lion = { lr = 0.1 },
      Adafactor = { lr = 0.1, d = 2 },
      Muon = { lr = 0.1, nesterov = false },
      LBFGS = { max_iter = 2, max_eval = 9, line_search_fn = "strong_wolfe" },
   }) do
      it("resumes " .. name .. " exactly, options and all", function()
         local a, b = leaves()
         local opt = optim[name]({ a, b }, options)
         descend(opt, a, b, 2)
         opt:save(path)
         local c, d = grain.tensor(a, { requires_grad = true }), grain.tensor(b, { requires_grad = true })
         local other = optim[name]({ c, d })
         other:load(path)
         assert.equal(tostring(opt), tostring(other))
         assert.same(descend(opt, a, b, 2), descend(other, c, d, 2))
      end)
   end

   it("makes the second step as if it had made the first, unlike a fresh optimizer", function()
      local function second_step(make)
         local p = grain.zeros(1, { requires_grad = true })
         local opt = optim.SGD(p, { lr = 0.1, momentum = 0.9 })
         p.grad = grain.ones(1)
         opt:step()
         opt:save(path)
         make(p):step()
         return p:item()
      end
      local function fresh(p)
         return optim.SGD(p, { lr = 0.1, momentum = 0.9 })
      end
      local function loaded(p)
         local opt = fresh(p)
         opt:load(path)
         return opt
      end
      assert.close({ -0.29, -0.2 }, { second_step(loaded), second_step(fresh) })
   end)

   it("suits only an Adam that agrees about amsgrad", function()
      local a = leaves()
      optim.Adam(a, { amsgrad = true }):save(path)
      local plain, refusal = optim.Adam(a), "true or false, chosen once for the whole optimizer"
      assert.raises(refusal, plain.load, plain, path)
      assert.raises(refusal, optim.Adam, { { params = a, amsgrad = true } })
      assert.raises(refusal, function()
         plain.amsgrad = true
      end)
   end)

   it("keeps what each group overrides", function()
      local a, b = leaves()
      optim.SGD({ { params = a, lr_scale = 0.5 }, { params = b, lr = 2 } }, { lr = 1 }):save(path)
      local opt = optim.SGD({ { params = a }, { params = b } })
      opt:load(path)
      a.grad, b.grad = grain.ones(2), grain.ones(1, 1)
      opt:step()
      assert.same({ { 0.5, -2.5 }, 1 }, { a:totable(), b:item() })
   end)

   it("is checked in full before anything changes", function()
      local a, b = leaves()
      local opt = optim.SGD({ a, b }, { lr = 0.01, momentum = 0.9, nesterov = true })
      opt:save(path)
      descend(opt, a, b, 1)
      opt.lr = 0.02
      local before = bits(grain.deserialize(grain.serialize(opt)))
      local second = { "groups", 1, "parameters", 2 }
      for _, case in ipairs({
         { {}, "groups", nil, "this is not the state of an optimizer" },
         { {}, "kind", "Adam", "it was saved by Adam, but this optimizer is SGD" },
         { {}, "options", nil, "it lacks options" },
         { { "options" }, "lr", -1, "options.lr must be a number of at least 0" },
         { { "options" }, "amsgrad", true, "this optimizer has no option 'amsgrad'" },
         { { "options" }, "momentum", 0, "nesterov needs a momentum" },
         { { "groups", 1, "options" }, "dampening", {}, "groups.1.options.dampening must be a number" },
         { second, "steps", nil, "it lacks groups.1.parameters.2.steps" },
         { second, "momentum_buffer", grain.ones(3), "has shape 3 there but 1x1 here" },
         { { "groups", 1, "parameters" }, 3, {}, "groups.1.parameters is 3 there but 2 here" },
      }) do
         local content = grain.load(path)
         local holder = content
         for _, key in ipairs(case[1]) do
            holder = holder[key]
         end
         holder[case[2]] = case[3]
         assert.raises(case[4], grain.deserialize, grain.serialize(content), { into = opt })
      end
      assert.equal(before, bits(grain.deserialize(grain.serialize(opt))))
   end)
end)
