-- Advancing long work a step at a time, and staying out of the host's way.

local grain = require "grain"
local system = require "spec.support.system"

local function training(more)
   grain.seed(1)
   local model =
      grain.chain.Sequential({ grain.chain.Linear(3, 4), grain.chain.Dropout(0.5), grain.chain.Linear(4, 1) })
   local samples = { grain.randn(8, 3), grain.randn(8, 1) }
   more.data = grain.data.loader(samples, { batch_size = 4, shuffle = true })
   more.validation = grain.data.loader(samples, { batch_size = 8 })
   more.loss, more.optimizer, more.epochs = grain.mse_loss, grain.optim.Adam(model), 2
   return model, more
end

describe("fit_steps", function()
   it("pauses after each batch, and ends with the history of fit", function()
      local expected = grain.fit(training({ progress = false }))
      local advance, seen = grain.fit_steps(training({})), {}
      for report in advance do
         seen[#seen + 1] = ("%d.%d%s"):format(report.epoch, report.step, report.val_loss and "v" or "")
         assert.is_true((grain.ones({ 1 }, { requires_grad = true }) * 2).requires_grad)
      end
      assert.equal("1.1 1.2 1.2v 2.3 2.4 2.4v", table.concat(seen, " "))
      local _, history = advance()
      assert.same({ expected[2].loss, expected[2].val_loss }, { history[2].loss, history[2].val_loss })
   end)

   it("trains alike whatever its caller does between steps, and leaves training mode after each", function()
      local expected = grain.fit(training({ progress = false }))
      for _, mode in ipairs({ "eval", "train" }) do
         local model, options = training({})
         local advance = grain.fit_steps(model, options)
         while grain.scope(advance) do
            assert.is_true(model.training)
            model[mode](model)
         end
         local _, history = advance()
         assert.same({ expected[2].loss, expected[2].val_loss }, { history[2].loss, history[2].val_loss })
      end
   end)

   it("passes a callback's own yield, its answer and its error on", function()
      local advance = grain.fit_steps(training({
         on_step = function()
            return coroutine.yield("asking")
         end,
         on_epoch = function()
            error("at the end")
         end,
      }))
      local outer = coroutine.wrap(advance)
      assert.equal("asking", outer())
      assert.raises("the last step has not ended", advance)
      assert.equal(1, outer("stop").step)
      assert.truthy(advance().val_loss)
      assert.raises("at the end", advance)
      assert.is_nil((advance()))
   end)
end)

describe("generate_steps", function()
   it("gives the tokens of generate one by one, in any scope, and leaves the model's mode alone", function()
      local model, prompt =
         grain.models.from_pretrained("spec/models/tiny"), grain.tensor({ 5, 6 }, { dtype = "int64" })
      local options, tokens = { max_new_tokens = 4, eos_token_id = false }, { 5, 6 }
      local advance = grain.models.generate_steps(model:train(), prompt, options)
      for token in grain.scope, advance do
         tokens[#tokens + 1] = token:item()
         assert.is_true(model.training)
      end
      assert.same(model:generate(prompt, options):totable(), tokens)
      assert.same(tokens, select(2, advance()):totable())
   end)
end)

describe("in a host, grain", function()
   local WARNS =
      'grain.models.from_pretrained("spec/models/tiny", { task = "classification", num_labels = 2 })'

   local function run(code)
      return (system.run("GRAIN_VERBOSE= GRAIN_THREADS=2 " .. system.lua(code)))
   end

   it("warns only if it is asked to", function()
      assert.equal("", run(WARNS))
      assert.matches("they are random", run("grain.set_verbose(true) " .. WARNS))
      assert.matches("they are random", system.run("GRAIN_VERBOSE= scripts/grain -e " .. system.quote(WARNS)))
   end)

   it("handles no signal, prints nothing, and lets its threads sleep #footprint", function()
      local code = [[
         local function status(name)
            return io.open("/proc/self/status"):read("*a"):match(name .. ":%s*(%x+)")
         end
         local function signals() -- less the C library's own two, for its threads
            return status("SigCgt"):sub(-7) .. status("SigIgn"):sub(-7) .. status("SigBlk")
         end
         local before, model = signals(), grain.chain.Linear(256, 256)
         local samples = { grain.randn(512, 256), grain.randn(512, 256) }
         for _ in grain.fit_steps(model, { data = grain.data.loader(samples, { batch_size = 256 }),
            loss = grain.mse_loss, optimizer = grain.optim.SGD(model) }) do
            assert(signals() == before)
         end
         grain.deserialize(grain.serialize(grain.linalg.inv(model.weight)))
         grain.data.decode_image(grain.data.encode_image(grain.ones(2, 2)))
         assert(signals() == before and tonumber(status("Threads")) > 1)
         local pid = io.open("/proc/self/stat"):read("*n")
         local wait = "while grep -q '^State:.R' /proc/%d/task/*/status; do sleep 0.02; done"
         local command = ("timeout 60 sh -c %q && echo asleep"):format(wait:format(pid))
         assert(io.popen(command):read() == "asleep")]]
      assert.equal("", run(code))
   end)
end)
