-- Training on a GPU, against the same script on the CPU; and files that move between the two.

local gpu = require "spec.support.gpu"
local grain = require "grain"
local system = require "spec.support.system"
local optim = grain.optim

if not gpu.wanted then
   return
end

local function trainer(name, device)
   local model = gpu.network(device)
   local opt = optim[name](model, { lr = 0.05, momentum = name == "SGD" and 0.9 or nil })
   return gpu.step(model, opt), model, opt
end

describe("on a GPU", function()
   for _, name in ipairs({ "SGD", "AdamW", "Adamax", "Adagrad", "Adadelta", "RMSprop" }) do
      it(name .. " steps as on the CPU, and not at all after a bad label", function()
         local results = {}
         for _, device in ipairs({ "cpu", "cuda" }) do
            local step, model, opt = trainer(name, device)
            gpu.train(step, device, 1, 2)
            assert.raises("label 3 at position", function()
               local x, y = gpu.batch(1, device)
               step(x, y + 1):item()
            end)
            opt.lr = 0.02
            gpu.train(step, device, 3, 4)
            results[device] = model:flat_parameters()
         end
         assert.close(results.cpu, results.cuda, 1e-4)
      end)
   end

   it("a model may move after its optimizer has begun, gradients and all", function()
      local expected = gpu.train(trainer("Adam", "cpu"), "cpu", 1, 6)
      local step, model = trainer("Adam", "cpu")
      for i, device in ipairs({ "cpu", "cuda", "cpu" }) do
         model:to(device)
         assert.close(expected:narrow(1, 2 * i - 1, 2), gpu.train(step, device, 2 * i - 1, 2 * i), 1e-5)
      end
      assert.close(model:flat_gradients(), model:to("cuda"):flat_gradients(), 0)
   end)

   it("one optimizer serves parameters on two devices", function()
      local a = grain.tensor({ 1 }, { requires_grad = true })
      local b = grain.tensor({ 2 }, { requires_grad = true, device = "cuda" })
      local opt = optim.SGD({ a, b })
      opt.lr = 0.25
      grain.mul(a:to("cuda"), b):backward()
      opt:step()
      assert.same({ 0.5, 1.75 }, { a:item(), b:item() })
   end)

   it("LBFGS takes its memory along", function()
      local function minimize(devices)
         local model = gpu.network("cpu")
         local opt = optim.LBFGS(model, { max_iter = 2, lr = 0.5 })
         for _, device in ipairs(devices) do
            local x, y = gpu.batch(1, device)
            model:to(device)
            opt:step(function()
               opt:zero_grad()
               local loss = grain.cross_entropy(model(x), y)
               loss:backward()
               return loss
            end)
         end
         return model:flat_parameters()
      end
      assert.close(minimize({ "cpu", "cpu" }), minimize({ "cpu", "cuda" }), 1e-3)
   end)

   it("fit, with clipping, metrics and a schedule, has the CPU's history", function()
      local function fit(device, compile)
         local model = gpu.network(device)
         local opt = optim.Adam(model, { lr = 0.05 })
         local data = grain.data.loader(
            { gpu.batch(1, "cpu") },
            { batch_size = 2, shuffle = true, device = device }
         )
         local row = grain.fit(model, {
            data = data,
            validation = data,
            loss = grain.cross_entropy,
            optimizer = opt,
            schedule = optim.StepLR(opt, { step_size = 1, gamma = 0.5 }),
            metrics = { "accuracy" },
            clip_norm = 0.5,
            epochs = 3,
            compile = compile,
            progress = false,
         })[3]
         return { row.loss, row.accuracy, row.val_loss, row.val_accuracy }
      end
      assert.close(fit("cpu", false), fit("cuda", false), 1e-4)
      assert.close(fit("cpu", false), fit("cuda", true), 1e-4)
   end)

   it("initialisers fill a parameter where it is", function()
      for _, name in ipairs({ "glorot_uniform", "he_normal", "orthogonal" }) do
         local filled = {}
         for i, device in ipairs({ "cpu", "cuda" }) do
            grain.seed(1)
            filled[i] = grain.zeros(3, 4, { device = device })
            grain.init[name](filled[i])
         end
         assert.close(filled[1], filled[2], 1e-5)
      end
   end)
end)

describe("a loader for a GPU", function()
   it("is one batch ahead, whatever scopes end in between", function()
      local made, seen = 0, {}
      local function count(x)
         made = made + 1
         return x
      end
      local options = { batch_size = 2, device = "cuda", transform = count }
      local next_batch = grain.data.loader({ grain.arange(5) }, options):batches()
      for i = 1, 3 do
         grain.scope(function()
            local x = next_batch()
            seen[i] = { x.device, made, x:totable() }
         end)
      end
      assert.same({ { "cuda:0", 2, { 0, 1 } }, { "cuda:0", 3, { 2, 3 } }, { "cuda:0", 3, { 4 } } }, seen)
      assert.is_nil(next_batch())
   end)

   it("moves named fields too", function()
      local function collate(samples)
         return { inputs = { ids = grain.tensor(samples) } }
      end
      local next_batch = grain.data.loader({ 7, 8 }, { collate = collate, device = "cuda" }):batches()
      grain.scope(next_batch)
      local ids = next_batch().inputs.ids
      assert.same({ "cuda:0", { 8 } }, { ids.device, ids:totable() })
   end)

   it("serves and splits a data set that is there already", function()
      local train = grain.data.split({ grain.arange(5):to("cuda") }, 1, { shuffle = false })
      local x = grain.data.loader(train, { batch_size = 3 }):batches()()
      assert.same({ "cuda:0", { 0, 1, 2 } }, { x.device, x:totable() })
   end)
end)

describe("files", function()
   it("that export wrote on a GPU name no device", function()
      local path, network = system.folder() .. "/model.h5", gpu.network("cuda")
      local function model(x)
         return network(x) + grain.ones(3, { device = x.device }) * grain.arange(3):to(x.device)
      end
      local x = gpu.batch(1, "cuda")
      grain.export(model, x, path)
      assert.close(model(x), grain.import(path)(x:to("cpu")), 1e-5)
      assert.close(model(x), grain.import(path):to("cuda")(x), 1e-5)
   end)

   for _, from in ipairs({ "cpu", "cuda" }) do
      for _, to in ipairs({ "cpu", "cuda" }) do
         it(("saved on %s resume on %s"):format(from, to), function()
            local folder, step, model, opt = system.folder(), trainer("Adam", from)
            gpu.train(step, from, 1, 2)
            model:save(folder .. "/model.h5")
            opt:save(folder .. "/optimizer.h5")
            local resumed, other, other_opt = trainer("Adam", to)
            other:load(folder .. "/model.h5")
            other_opt:load(folder .. "/optimizer.h5")
            assert.close(model:flat_parameters(), other:flat_parameters(), 0)
            assert.close(gpu.train(step, from, 3, 5), gpu.train(resumed, to, 3, 5), from == to and 0 or 1e-5)
         end)
      end
   end
end)
