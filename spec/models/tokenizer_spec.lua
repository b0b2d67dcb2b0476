local grain = require "grain"
local support = require "spec.models.support"

local models = grain.models

describe("a tokenizer", function()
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

   it("takes a word of 200,000 bytes, and as long a run of spaces", function()
      local text = ("ab"):rep(1e5) .. (" "):rep(2e5) .. "x"
      assert.equal(text, tokenizer:decode(tokenizer:encode(text)))
   end)

   it("refuses bad text and ids", function()
      assert.raises("not UTF-8 at byte 17", tokenizer.encode, tokenizer, "a<|endoftext|>bc\237\160\128")
      assert.raises("'text' must be a string", tokenizer.encode, tokenizer, 5)
      assert.raises("'self' must be a Tokenizer", tokenizer.encode, "text")
      assert.raises("id 400 at position 2 is outside 0..399", tokenizer.decode, tokenizer, { 1, 400 })
   end)

   it("says what is wrong with its files", function()
      for text, changes in pairs({
         ["has no tokenizer.json or vocab.json"] = { ["vocab.json"] = false },
         ["has no merges.txt"] = { ["merges.txt"] = false },
         ["vocab.json: invalid JSON at line 1"] = { ["vocab.json"] = { ":", ";" } },
         ["400 tokens, but none with id 1"] = { ["vocab.json"] = { '"!":1', '"!":1e9' } },
         ["no token for byte 33"] = { ["vocab.json"] = { '"!":', '"!?!":' } },
         ['merge 1, "Q Z", is not two tokens'] = { ["merges.txt"] = { "\n", "\nQ Z\n" } },
         ["like GPT-2's"] = { ["tokenizer.json"] = { '"normalizer":null', '"normalizer":{"type":"NFC"}' } },
         ["merge 1, 7, is not"] = { ["tokenizer.json"] = { '"merges":[', '"merges":[7,' } },
      }) do
         changes["tokenizer.json"] = changes["tokenizer.json"] or false
         assert.raises(text, models.tokenizer, support.tiny_with(changes))
      end
   end)
end)
