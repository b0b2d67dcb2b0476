local grain = require "grain"
local support = require "spec.models.support"

local models, expected = grain.models, support.expected

local IDS = grain.tensor({ { 5, 301, 17, 399, 64 }, { 200, 1, 88, 88, 256 } }, { dtype = "int64" })

describe("GPT2", function()
   local model
   before_each(function()
      model = models.from_pretrained(support.TINY)
   end)

   it("has the logits and gradients of transformers' model", function()
      local logits = model(IDS)
      assert.close(expected["tiny.logits"], logits, 1e-5)
      grain.cross_entropy(logits:narrow(2, 1, 4), IDS:narrow(2, 2, 4), { axis = 3 }):backward()
      assert.close(expected["tiny.position_gradient"], model.wpe.weight.grad:narrow(1, 1, 5), 1e-5)
      assert.close(expected["tiny.token_gradient"], model.wte.weight.grad:narrow(1, 1, 20), 1e-5)
   end)

   it("has those logits in pieces, through a cache", function()
      local cache, logits = model:new_cache(2, 5), expected["tiny.logits"]
      grain.no_grad(function()
         assert.close(logits:narrow(2, 1, 2), model(IDS:narrow(2, 1, 2), { cache = cache }), 1e-5)
         local last = model(IDS:narrow(2, 3, 3), { cache = cache, last_only = true })
         assert.close(logits:narrow(2, 5, 1), last, 1e-5)
         assert.raises("2x10 tokens do not fit a cache for 2x5", model, IDS, { cache = cache })
         assert.raises("2x5 tokens do not fit a cache for 3x48", model, IDS, { cache = model:new_cache(3) })
      end)
   end)

   it("leaves a cache as it was if given the step of another", function()
      local cache, step = model:new_cache(3), model:new_cache(2):begin(IDS)
      assert.raises("not what begin returned for this cache of 3 rows", cache.finish, cache, step)
      assert.equal(0, cache:size())
   end)

   it("drops out only in training mode", function()
      assert.is_false(model.training)
      assert.is_false(grain.allclose(expected["tiny.logits"], model:train()(IDS), { atol = 0.01 }))
   end)

   it("refuses what it cannot take", function()
      assert.raises("49 tokens are more than the model's 48 positions", model, grain.zeros(1, 49))
      assert.raises("batch x time", model, IDS[1])
      assert.raises("under grain.no_grad", model, IDS, { cache = model:new_cache(2) })
      assert.raises("'cache' must be what new_cache made", model, IDS, { cache = {} })
      assert.raises("does not divide into 5 heads", models.GPT2, { n_head = 5 })
      assert.raises("did you mean 'n_layer'", models.GPT2, { n_layers = 2 })
   end)

   it("loads without drawing a number, and draws when reset", function()
      grain.seed(1)
      local next_number = grain.rand(1):item()
      grain.seed(1)
      model = models.from_pretrained(support.TINY)
      assert.equal(next_number, grain.rand(1):item())
      assert.close(0.02, model:reset_parameters().wte.weight:std():item(), 1e-3)
   end)

   it("loads the older files, which have no prefix, masks and the head again", function()
      local folder, tensors = support.tiny_with({}), {}
      for name, x in pairs(grain.load(folder .. "/model.safetensors")) do
         tensors[name:gsub("^transformer%.", "")] = x
      end
      tensors["h.0.attn.bias"], tensors["lm_head.weight"] = grain.ones(1, 1, 48, 48), tensors["wte.weight"]
      grain.save(tensors, folder .. "/model.safetensors")
      assert.close(expected["tiny.logits"], models.from_pretrained(folder)(IDS), 1e-5)
   end)

   it("loads a file that has the embedding only as the last layer", function()
      local folder = support.tiny_with({})
      local tensors = grain.load(folder .. "/model.safetensors")
      tensors["lm_head.weight"], tensors["transformer.wte.weight"] =
         assert(tensors["transformer.wte.weight"]), nil
      grain.save(tensors, folder .. "/model.safetensors")
      assert.close(expected["tiny.logits"], models.from_pretrained(folder)(IDS), 1e-5)
   end)

   it("refuses the cache of a model with fewer layers", function()
      local cache =
         models.GPT2({ vocab_size = 9, n_embd = 12, n_head = 3, n_layer = 1 }):new_cache(IDS:size(1))
      assert.raises("the cache is for 1 layers", grain.no_grad, model, IDS, { cache = cache })
   end)

   it("refuses a config.json that it cannot follow, or that the weights do not fit", function()
      for text, change in pairs({
         ['describes "mamba", but grain has only'] = { '"gpt2"', '"mamba"' },
         ["'activation_function' must be one of"] = { '"gelu_new"', '"mish"' },
         ["sets add_cross_attention to true"] = { 'attention": false', 'attention": true' },
         ["lacks lm_head.weight"] = { 'embeddings": true', 'embeddings": false' },
         ["config.json: 'n_head' must be a whole number"] = { '"n_head": 3', '"n_head": "3"' },
         ["has shape 400x12 there but 1000000000000x12"] = { '"vocab_size": 400', '"vocab_size": 1e12' },
         ["from 1 to 1000, not 2000"] = { '"n_layer": 2', '"n_layer": 2000' },
         ["which config.json does not call for"] = { '"n_layer": 2', '"n_layer": 1' },
         ["has shape 48x12 there but 40x12"] = { '"n_positions": 48', '"n_positions": 40' },
      }) do
         assert.raises(text, models.from_pretrained, support.tiny_with({ ["config.json"] = change }))
      end
      local renamed = support.tiny_with({ ["model.safetensors"] = { "ln_f.bias", "ln_g.bias" } })
      assert.raises("lacks ln_f.bias", models.from_pretrained, renamed)
      local bare = support.tiny_with({ ["model.safetensors"] = false })
      assert.raises("this folder has no model.safetensors", models.from_pretrained, bare)
      assert.is_true(models.GPT2({ n_embd = 12, n_layer = 1, vocab_size = 9 }).wte.weight:any():item())
   end)
end)

describe("generate", function()
   local model, greedy = models.from_pretrained(support.TINY), expected["tiny.greedy"]:totable()

   it("takes the tokens that transformers does, in eval mode", function()
      assert.same(greedy, model:train():generate(IDS, { max_new_tokens = 30 }):totable())
      assert.is_true(model.training)
      for _, option in ipairs({
         { "temperature", 0 },
         { "temperature", 1e-300 },
         { "top_k", 1 },
         { "top_p", 1e-9 },
      }) do
         assert.same(
            greedy[2],
            model:generate(IDS[2], { max_new_tokens = 30, [option[1]] = option[2] }):totable()
         )
      end
   end)

   it("ends a sequence at the end token, and stops when all have ended", function()
      local eos = greedy[1][6]
      assert.same({ unpack(greedy[1], 1, 6) }, model:generate(IDS[1], { eos_token_id = eos }):totable())
      local both = model:generate(IDS, { eos_token_id = eos, max_new_tokens = 3 }):totable()
      assert.same({ { eos, eos, eos }, { unpack(greedy[2], 1, 8) } }, { { unpack(both[1], 6) }, both[2] })
   end)

   it("reports each token, and stops when asked", function()
      local seen = {}
      local result = model:generate(IDS[1], {
         on_token = function(ids)
            seen[#seen + 1] = ids:item()
            return #seen == 3 and "stop"
         end,
      })
      assert.same({ { unpack(greedy[1], 6, 8) }, 8 }, { seen, result:numel() })
   end)

   it("samples in the proportions that temperature, top_k and top_p call for", function()
      -- With the last norm's weight at 0, the logits are the embedding times its bias.
      local fixed = models.GPT2({ vocab_size = 4, n_embd = 1, n_head = 1, n_layer = 1 }):freeze()
      fixed.wte.weight:copy_(grain.tensor({ { 0.2 }, { 0.4 }, { 0.1 }, { 0.3 } }):log())
      fixed.ln_f.weight:fill_(0)
      fixed.ln_f.bias:fill_(1)
      grain.seed(1)
      for options, weights in pairs({
         [{ temperature = 1 }] = { 2, 4, 1, 3 },
         [{ temperature = 0.5, top_k = 99 }] = { 4, 16, 1, 9 },
         [{ top_k = 2 }] = { 0, 4, 0, 3 },
         [{ top_p = 0.75 }] = { 2, 4, 0, 3 },
         [{ top_k = 3, top_p = 0.75 }] = { 0, 4, 0, 3 },
         [{ temperature = 0.5, top_p = 0.5 }] = { 0, 1, 0, 0 },
      }) do
         local drawn = fixed:generate(grain.zeros(2000, 1), options):narrow(2, 2, 20):flatten()
         local shares, wanted = drawn:bincount({ minlength = 4 }) / drawn:numel(), grain.tensor(weights)
         assert.close(wanted / wanted:sum(), shares, 0.0125) -- five standard deviations
         assert.close(wanted:eq(0), shares:eq(0))
      end
   end)

   it("refuses what it cannot do before it starts", function()
      assert.raises("5 tokens and 44 new ones", model.generate, model, IDS, { max_new_tokens = 44 })
      assert.raises("'prompt' must be a vector of ids", model.generate, model, grain.zeros(0))
      assert.raises("'top_p' must be a number above 0", model.generate, model, IDS, { top_p = 0 })
      assert.raises("outside 0..399", model.generate, model, IDS + 1)
   end)
end)
