local agreement = require "spec.models.agreement"
local grain = require "grain"

local FOLDER, models = "spec/models/families/", grain.models
local CASES = agreement.read(FOLDER .. "expected.safetensors")

describe("a half-precision model with a cache", function()
   for dtype, rounding in pairs({ bfloat16 = 2 ^ -8, float16 = 2 ^ -11 }) do
      it("keeps " .. dtype .. " for its logits, which are near those of its weights in float64", function()
         local model = models.from_pretrained(FOLDER .. "llama", { dtype = dtype })
         local ids, cache = CASES.llama.input[{ { 1 } }], model:new_cache(1)
         local exact = model:clone():to("float64")(ids)
         for i = 1, ids:size(2) do
            local logits = grain.no_grad(model, ids[{ {}, { i } }], { cache = cache })
            assert.equal(dtype, logits.dtype)
            local gap = (logits:to("float64") - exact[{ {}, { i } }]):abs():max():item()
            assert.is_true(gap <= 4 * rounding * exact:abs():max():item())
         end
      end)
   end

   it("gives an encoder-decoder's logits in its dtype too", function()
      local model = models.from_pretrained(FOLDER .. "t5", { dtype = "bfloat16" })
      local options = { decoder_ids = grain.tensor({ { 0 } }), cache = model:new_cache(1, 4) }
      assert.equal("bfloat16", grain.no_grad(model, CASES.t5.input[{ { 1 } }], options).dtype)
   end)
end)

describe("generate's compiled step", function()
   local function generate(model, options)
      options.max_new_tokens, options.eos_token_id = 8, false
      return model:generate(grain.tensor({ 3 }), options):totable()
   end

   it("is traced once, from a prompt of one token", function()
      local model, traces =
         models.from_pretrained(FOLDER .. "llama"), spy.on(require "grain.ffi.plans", "begin")
      finally(function()
         traces:revert()
      end)
      assert.same(generate(model, { compile = false }), generate(model, {}))
      assert.equal(1, #traces.calls)
   end)

   it("follows a callback that changes the model", function()
      local function tokens(compile, last_step)
         local model, steps = models.from_pretrained(FOLDER .. "llama"), 0
         local function on_token()
            steps = steps + 1
            if steps == last_step then
               model.norm.weight = grain.parameter(-model.norm.weight:detach())
            end
         end
         return generate(model, { compile = compile, on_token = on_token })
      end
      assert.same(tokens(false, 3), tokens(true, 3))
      assert.are_not.same(tokens(true, 0), tokens(true, 3))
   end)

   it("frees its cache as it returns", function()
      local model = models.from_pretrained(FOLDER .. "llama")
      local new_cache, before = model:new_cache(1, 20), grain.memory().live_bytes
      local cache_bytes = #new_cache.layers * 2 * new_cache.layers[1].keys:numel() * 4
      collectgarbage("stop")
      model:generate(grain.tensor({ 1 }), { max_new_tokens = 19, eos_token_id = false })
      local growth = grain.memory().live_bytes - before
      collectgarbage("restart")
      assert.is_true(growth < cache_bytes, growth)
   end)

   it("still runs a method of the script's at each step", function()
      local model, calls = models.from_pretrained(FOLDER .. "llama"), 0
      local attention = model.layers[1].attn
      local original = attention.keys_and_values
      function attention.keys_and_values(...)
         calls = calls + 1
         return original(...)
      end
      generate(model, {})
      assert.equal(8, calls)
   end)
end)

describe("a model that frees each block's temporaries", function()
   local ids = grain.randint(0, 20, { 128, 10 })

   it("has the gradients of one that keeps them, and leaves a hook the tensors that it saw", function()
      local model, seen = models.from_pretrained(FOLDER .. "llama"), {}
      local function gradient()
         return grain.grad({ model(ids):square():mean() }, { model.embed.weight })
      end
      local freed = gradient()
      for i, layer in ipairs(model.layers) do
         layer.mlp:on_forward(function(_, _, output)
            seen[i] = output
         end)
      end
      assert.close(gradient(), freed, 0)
      assert.is_true(seen[1]:numel() >= 2 ^ 13)
      assert.is_true(seen[1]:abs():sum():item() > 0)
   end)
end)
