local grain = require "grain"
local support = require "spec.models.support"
local text_support = require "spec.text.support"

local models = grain.models

describe("GPT-2's tokenizer", function()
   local tokenizer = models.tokenizer(support.TINY)

   it("agrees with the tokenizers library, from tokenizer.json", function()
      support.assert_tokens("tiny", tokenizer)
      assert.equal("Tokenizer(400 tokens)", tostring(tokenizer))
   end)

   it("agrees from vocab.json and merges.txt", function()
      support.assert_tokens("tiny", models.tokenizer(support.tiny_with({ ["tokenizer.json"] = false })))
   end)

   it("gives int64 ids, and none for no text", function()
      local ids = tokenizer:encode("")
      assert.same({ "int64", { 0 }, "" }, { ids.dtype, ids.shape, tokenizer:decode(ids) })
   end)

   it("can take a special token as plain text", function()
      assert.same({ 0 }, tokenizer:encode("<|endoftext|>"):totable())
      local ids = tokenizer:encode("<|endoftext|>", { split_special_tokens = true })
      assert.is_false(ids:eq(0):any():item())
      assert.equal("<|endoftext|>", tokenizer:decode(ids))
   end)

   it("matches the longest of the added tokens, and decodes them as they are", function()
      local added = '"added_tokens":[{"id":400,"content":"é!"},{"id":401,"content":"é!!"},'
      local wider =
         models.tokenizer(support.tiny_with({ ["tokenizer.json"] = { '"added_tokens":[', added } }))
      assert.same({ 401, 400, 0, 400 }, wider:encode("é!!é!<|endoftext|>é!"):totable())
      assert.equal("é!!é!", wider:decode({ 401, 400 }))
   end)

   it("decodes a token at a time to the same bytes, zero bytes too", function()
      local text, pieces = "a\0b 🦉 鷹", {}
      for i, id in ipairs(tokenizer:encode(text):totable()) do
         pieces[i] = tokenizer:decode(id)
      end
      assert.equal(text, table.concat(pieces))
   end)

   it("refuses bad text and ids", function()
      assert.raises("not UTF-8 at byte 17", tokenizer.encode, tokenizer, "a<|endoftext|>bc\237\160\128")
      assert.raises("'text' must be a string", tokenizer.encode, tokenizer, 5)
      assert.raises("'self' must be a Tokenizer", tokenizer.encode, "text")
      assert.raises("id 400 at position 2 is outside 0..399", tokenizer.decode, tokenizer, { 1, 400 })
   end)

   it("gives no text for a model's spare ids", function()
      local a = tokenizer:token_to_id("a")
      assert.equal("aa", tokenizer:stream({ skip_special_tokens = true }):add({ a, 500, a }))
      local padded = models.tokenizer(support.tiny_with({ ["config.json"] = { ": 400", ": 408" } }))
      assert.equal("aa", padded:decode({ a, 407, a }))
      assert.raises("id 408 at position 1 is outside", padded.decode, padded, 408)
   end)

   it("skips Whisper's timestamps with the special tokens", function()
      local added = '"added_tokens":[{"id":400,"content":"<|0.02|>","special":false},'
      local timed =
         models.tokenizer(support.tiny_with({ ["tokenizer.json"] = { '"added_tokens":[', added } }))
      local ids = timed:encode("<|0.02|>a")
      assert.same(
         { "<|0.02|>a", "a" },
         { timed:decode(ids), timed:decode(ids, { skip_special_tokens = true }) }
      )
   end)
end)

local function trained(name)
   return models.tokenizer(text_support.path(name))
end

describe("a tokenizer", function()
   for _, row in ipairs(text_support.expected().tokenizers) do
      it("agrees with the tokenizers package: " .. row.name, function()
         local tokenizer = row.changes and text_support.variant(row.base, row.changes) or trained(row.base)
         for _, case in ipairs(row.cases) do
            assert.is_nil(text_support.difference(tokenizer, case))
         end
      end)
   end

   it("pads and truncates batches as transformers does", function()
      local tokenizer = trained("bert")
      for _, case in ipairs(text_support.expected().batches) do
         local options = require("grain.core.check").merge(case.options)
         tokenizer.truncation_side, options.truncation_side = options.truncation_side or "right", nil
         local ids, mask, type_ids = tokenizer:batch(case.texts, options)
         assert.same(
            { case.input_ids, case.attention_mask, case.token_type_ids },
            { ids:totable(), mask:totable(), type_ids:totable() }
         )
      end
   end)

   it("gives a batch's offsets, and pads with the end token if it must", function()
      local tokenizer = trained("llama2")
      local ids, _, _, offsets = tokenizer:batch({ "", "\0" }, { offsets = true, padding_side = "left" })
      assert.same({ 2, 2, 1 }, ids[1]:totable())
      assert.same({ { 0, 0 }, { 0, 1 }, { 0, 1 } }, offsets[2]:totable())
      assert.same({ 0, 0 }, tokenizer:batch({}).shape)
   end)

   it("refuses a batch that it cannot make", function()
      local tokenizer = trained("bert")
      for text, options in pairs({
         ["2 texts but 1 in 'pairs'"] = { pairs = { "a" } },
         ["'max_length' is 1, but the special tokens alone are 2"] = { max_length = 1 },
         ['that "only_second" does not cut'] = {
            max_length = 4,
            pairs = { "a", "b" },
            truncation = "only_second",
         },
         ["text 2: the pair: the text is not UTF-8 at byte 1"] = { pairs = { "a", "\255" } },
         ["too many for one batch"] = { pad_to_multiple_of = 2 ^ 40 },
      }) do
         assert.raises(text, tokenizer.batch, tokenizer, { "a a a", "b" }, options)
      end
      tokenizer.pad_token_id = 1e6
      assert.raises("pad_token_id must be a token's id", tokenizer.batch, tokenizer, { "a" })
   end)

   it("looks tokens up, and knows the special ones of models that do not name them", function()
      local bert, t5 = trained("bert"), trained("t5")
      assert.same({ 4, "[MASK]" }, { bert:token_to_id("[MASK]"), bert:id_to_token(4) })
      assert.same({}, { bert:token_to_id("no such token"), bert:id_to_token(2 ^ 32) })
      assert.same(
         { 0, 4, math.huge },
         { bert.pad_token_id, bert.mask_token_id, bert.model_max_length, bert.eos_token_id }
      )
      assert.same({ 0, 1 }, { t5.pad_token_id, t5.eos_token_id, t5.bos_token_id })
   end)

   it("keeps a special token as text even where its model could spell it", function()
      local tokenizer = trained("t5")
      local ids = tokenizer:encode("a</s>", { split_special_tokens = true, special_tokens = false })
      assert.is_false(ids:eq(tokenizer.eos_token_id):any():item())
   end)

   it("streams whole characters", function()
      local tokenizer, pieces = trained("llama2"), {}
      local stream = tokenizer:stream({ skip_special_tokens = true })
      for i, token in ipairs({ "<s>", "▁", "a", "▁", "<0xF0>", "<0x9F>", "<0xA6>", "<0x89>", "<0xC3>" }) do
         pieces[i] = stream:add(grain.tensor({ tokenizer:token_to_id(token) }))
      end
      assert.same({ "", "", "a", " ", "", "", "", "🦉", "" }, pieces)
      assert.same({ "\195", "" }, { stream:finish(), stream:finish() })
   end)

   it("takes very long words, and runs of spaces and of accents", function()
      local text = ("th"):rep(2e4) .. (" "):rep(4e4) .. "q" .. ("\204\129\204\163"):rep(1e4)
      for _, name in ipairs({ "llama2", "qwen", "bert", "t5" }) do
         local _, offsets = trained(name):encode(text, { offsets = true, special_tokens = false })
         assert.is_true(offsets[{ -1, 2 }]:item() > 8e4)
      end
   end)
end)
