local agreement = require "spec.models.agreement"
local grain = require "grain"
local support = require "spec.models.support"
local system = require "spec.support.system"

local FOLDER, models = "spec/models/families/", grain.models
local CASES = agreement.read(FOLDER .. "expected.safetensors")

--- The same batch, with its padding on the left.
local function padded_left(case)
   local order = case.mask:argsort(2, { stable = true })
   return case.input:gather(2, order), case.mask:gather(2, order)
end

describe("padding on the left", function()
   for _, name in ipairs({ "mistral", "gpt2-untied" }) do
      it("changes neither the logits nor the tokens of " .. name, function()
         local model, case = models.from_pretrained(FOLDER .. name), CASES[name]
         local ids, mask = padded_left(case)
         local wanted = case.output[2]:narrow(1, 1, 4)
         assert.close(wanted, model(ids, { mask = mask:to("float32") })[2]:narrow(1, 7, 4), 1e-4)
         assert.close(wanted, grain.compile(model)(ids, { mask = mask })[2]:narrow(1, 7, 4), 1e-4)
         local tokens = model:generate(ids, { mask = mask, max_new_tokens = 1 }):select(2, -1)
         assert.same(case.greedy:select(2, 1):totable(), tokens:totable())
      end)
   end
end)

describe("a key-value cache", function()
   local model, case = models.from_pretrained(FOLDER .. "llama"), CASES.llama

   it("lets one plan serve every step", function()
      local cache, traces = model:new_cache(1, 10), spy.on(require "grain.ffi.plans", "begin")
      finally(function()
         traces:revert()
      end)
      local step = grain.compile(function(ids)
         return model(ids, { cache = cache })
      end)
      for i = 1, 10 do
         local logits = grain.no_grad(step, case.input[{ { 1 }, { i } }]:clone())
         assert.close(case.output[{ 1, i }], logits:flatten(), 1e-4)
      end
      assert.equal(1, #traces.calls)
      assert.raises("outside", grain.no_grad, step, case.input[{ { 1 }, { 1 } }]:clone())
   end)

   it("gives the last real token of rows that are padded on the right", function()
      local options = { cache = model:new_cache(3), mask = case.mask, last_only = true }
      assert.close(case.output[{ 2, 4 }], grain.no_grad(model, case.input, options)[{ 2, 1 }], 1e-4)
   end)

   it("is unchanged by a call that fails", function()
      local cache = model:new_cache(1)
      assert.raises("outside 0..19", grain.no_grad, model, grain.tensor({ { 3, 99 } }), { cache = cache })
      assert.close(case.output[1], grain.no_grad(model, case.input[{ { 1 } }], { cache = cache })[1], 1e-4)
   end)
end)

describe("generate", function()
   local model, tokenizer = models.from_pretrained(support.TINY), models.tokenizer(support.TINY)
   local greedy = support.expected["tiny.greedy"][1]
   local prompt = greedy:narrow(1, 1, 5)

   it("streams the text before a stop string, though tokens split it", function()
      local letters = {
         stream = function()
            return {
               add = function(_, id)
                  return ("<%d>"):format(id)
               end,
               finish = function()
                  return ""
               end,
            }
         end,
      }
      local new, pieces = greedy:narrow(1, 6, 30):totable(), {}
      local whole, stop = "<" .. table.concat(new, "><") .. ">", ("%d><%d"):format(new[4], new[5])
      local ids = model:generate(prompt, {
         tokenizer = letters,
         stop_strings = { "never", stop },
         on_text = function(text)
            pieces[#pieces + 1] = text
         end,
      })
      local start, last = whole:find(stop, 1, true)
      assert.equal(whole:sub(1, start - 1), table.concat(pieces))
      assert.equal(5 + select(2, whole:sub(1, last):gsub("<", "")), ids:numel())
   end)

   it("streams all the text of a real tokenizer", function()
      local text = ""
      local ids = model:generate(prompt, {
         tokenizer = tokenizer,
         on_text = function(piece)
            text = text .. piece
         end,
      })
      local stream, wanted = tokenizer:stream({ skip_special_tokens = true }), ""
      for _, id in ipairs(ids:narrow(1, 6, 20):totable()) do
         wanted = wanted .. stream:add(id)
      end
      assert.equal(wanted .. stream:finish(), text)
   end)

   local function with(settings, options)
      local folder = support.tiny_with({})
      system.write(folder .. "/generation_config.json", settings)
      return models.from_pretrained(folder, options)
   end

   it("stops at a string with a special token in it, and passes on no special token", function()
      local script = tokenizer:encode("a<|endoftext|>b<|endoftext|>c d"):totable()
      for stop, wanted in pairs({ ["<|endoftext|>"] = "a", ["b<|endoftext|>c"] = "a", [" d"] = "abc" }) do
         local text = ""
         model:generate(prompt, {
            tokenizer = tokenizer,
            stop_strings = stop,
            eos_token_id = false,
            logits_processor = function(scores, _, made)
               scores[{ 1, script[made + 1] + 1 }] = 1e9
            end,
            on_text = function(piece)
               text = text .. piece
            end,
         })
         assert.equal(wanted, text)
      end
   end)

   it(
      "stops at the model's max_length, unless the prompt is longer or it is config.json's default",
      function()
         assert.same(
            greedy:narrow(1, 1, 30):totable(),
            with('{ "max_length": 30 }'):generate(prompt):totable()
         )
         assert.equal(25, with('{ "max_length": 4 }'):generate(prompt):numel())
         for written, wanted in pairs({ [20] = 25, [9] = 9 }) do
            local folder =
               support.tiny_with({ ["config.json"] = { "{", ('{ "max_length": %d,'):format(written) } })
            assert.equal(wanted, models.from_pretrained(folder):generate(prompt):numel())
         end
      end
   )

   it("lets min_new_tokens overrule min_length, and the caller's end token the file's", function()
      local settings = '{ "min_length": 20, "eos_token_id": 399 }'
      local ending = with(settings, { config = { eos_token_id = greedy:item(6) } })
      assert.equal(6, ending:generate(prompt, { min_new_tokens = 0 }):numel())
   end)

   it("samples among 50 tokens if the model was published with sampling and no top_k", function()
      local function choices(top_k)
         local hot = with('{ "do_sample": true, "temperature": 50.0' .. top_k .. " }")
         grain.seed(1)
         local drawn = hot:generate(prompt:expand(600, -1), { do_sample = true, max_new_tokens = 1 })
         return grain.zeros(400):index_fill(1, drawn:select(2, -1), 1):sum():item()
      end
      assert.equal(50, choices(""))
      assert.is_true(choices(', "top_k": 0') > 200)
   end)

   it("takes memory for the tokens that it makes, not for all that it may", function()
      local llama, count, most = models.from_pretrained(FOLDER .. "llama"), 0, 0
      local before = grain.memory().live_bytes
      local ids = llama:generate(grain.tensor({ 3, 4 }), {
         max_new_tokens = 1e6, -- 128 MB of keys and values
         eos_token_id = false,
         on_token = function()
            count = count + 1
            most = count % 260 == 0 and math.max(most, grain.memory().live_bytes - before) or most
            return count == 520 and "stop" or nil
         end,
      })
      assert.is_true(most < 2 ^ 20, most)
      local uncached = grain.no_grad(llama, ids:unsqueeze(1))[1]:argmax(2)
      assert.same(uncached:narrow(1, 2, 520):totable(), ids:narrow(1, 3, 520):totable())
   end)

   it("follows generation_config.json, but samples only when asked", function()
      local settings = '{ "do_sample": true, "temperature": 50.0, "eos_token_id": [399, %d] }'
      local hot = with(settings:format(greedy:item(6)))
      assert.same(greedy:narrow(1, 1, 6):totable(), hot:generate(prompt):totable())
      grain.seed(1)
      assert.is_true(hot:generate(prompt, { do_sample = true }):numel() > 6)
      local typical = with('{ "typical_p": 0.5 }')
      assert.raises("typical_p = 0.5, which grain cannot follow", typical.generate, typical, prompt)
   end)

   it("refuses options that do not go together", function()
      assert.raises("need the option 'tokenizer'", model.generate, model, prompt, { stop_strings = "." })
      assert.raises(
         "beam search does not sample",
         model.generate,
         model,
         prompt,
         { num_beams = 2, top_k = 3 }
      )
      assert.raises("prompt 1 with no tokens", model.generate, model, prompt, { mask = grain.zeros(5) })
      assert.raises("'mask' has shape 1x4", model.generate, model, prompt, { mask = grain.ones(4) })
      local classifier = models.from_pretrained(FOLDER .. "llama-classes")
      assert.raises("predicts no tokens", classifier.generate, classifier, prompt)
   end)
end)
