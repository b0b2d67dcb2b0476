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
      options.max_new_tokens, options.eos_token_id = 20, false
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

   for what, change in pairs({
      ["a parameter"] = function(model)
         model.norm.weight = grain.parameter(-model.norm.weight:detach())
      end,
      ["the list of blocks"] = function(model)
         table.remove(model.layers)
      end,
   }) do
      it("follows a callback that changes " .. what, function()
         local function tokens(compile, last_step)
            local model, steps = models.from_pretrained(FOLDER .. "llama"), 0
            local function on_token()
               steps = steps + 1
               if steps == last_step then
                  change(model)
               end
            end
            return generate(model, { compile = compile, on_token = on_token })
         end
         assert.same(tokens(false, 3), tokens(true, 3))
         assert.are_not.same(tokens(true, 0), tokens(true, 3))
      end)
   end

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
end)

describe("a script's code in a model", function()
   --- Each passes something that the first block calls through `wrap`.
   local PLACES = {
      ["as a method"] = function(model, wrap)
         model.layers[1].attn.keys_and_values = wrap(model.layers[1].attn.keys_and_values)
      end,
      ["in the list of blocks"] = function(model, wrap)
         model.layers[1] = wrap(model.layers[1])
      end,
      ["in a Sequential"] = function(model, wrap)
         model.layers[1].mlp = grain.chain.Sequential({ wrap(model.layers[1].mlp) })
      end,
      ["as an object that can be called"] = function(model, wrap)
         local fn = wrap(model.layers[1].mlp)
         model.layers[1].mlp = setmetatable({}, {
            __call = function(_, x)
               return fn(x)
            end,
         })
      end,
   }

   for place, install in pairs(PLACES) do
      it("runs at each step of generate, and keeps its tensors, " .. place, function()
         local model, seen = models.from_pretrained(FOLDER .. "llama"), {}
         install(model, function(original)
            return function(...)
               local result = original(...)
               seen[#seen + 1] = grain.is_tensor(result) and result or result.keys
               return result
            end
         end)
         model:generate(grain.tensor({ 3 }), { max_new_tokens = 20, eos_token_id = false })
         assert.equal(20, #seen)
         model(grain.randint(0, 20, { 128, 10 }))
         assert.is_true(seen[21]:abs():sum():item() > 0)
      end)
   end

   it("may stand for the last layer in a loss", function()
      local model, ids =
         models.from_pretrained(FOLDER .. "llama-3"), grain.tensor({ { 3, 1, 4 } }):to("int64")
      local expected, head = model:loss(ids, { labels = ids }), model.lm_head
      function model.lm_head(x)
         return head(x)
      end
      assert.close(expected, model:loss(ids, { labels = ids }), 1e-6)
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
