local check = require "grain.core.check"
local grain = require "grain"
local json = require "grain.text.json"
local models_support = require "spec.models.support"
local support = require "spec.text.support"
local system = require "spec.support.system"

local TINY = {}
for _, name in ipairs({ "tokenizer.json", "vocab.json", "merges.txt" }) do
   TINY[name] = system.read(models_support.TINY .. "/" .. name)
end

local function replaced(text, old, new)
   local first, last = assert(text:find(old, 1, true))
   return text:sub(1, first - 1) .. new .. text:sub(last + 1)
end

local function sequence(key, count, part)
   local parts = {}
   for i = 1, count do
      parts[i] = part
   end
   return { type = "Sequence", [key] = parts }
end

describe("a tokenizer's files", function()
   it("may be the older ones, which transformers' classes complete", function()
      for _, case in ipairs(support.expected().older) do
         local tokenizer = support.load(case.files)
         assert.same(case.ids, tokenizer:encode(case.text, { pair = "a pair" }):totable())
         for name, id in pairs(case.fields) do
            assert.equal(id, tokenizer[name], name)
         end
      end
   end)

   it("may have a byte-order mark, Windows' line ends and escapes", function()
      local lines = support.load({
         ["vocab.txt"] = "\239\187\191[UNK]\r\n[CLS]\r\n[SEP]\r\n[PAD]\r\n[MASK]\r\na\r\n##b",
      })
      assert.same({ 1, 5, 6, 0, 2 }, lines:encode("Ab c"):totable())
      local vocab = [[{ "\u0000": 0, "\ud83e\udd89": 1, "\"\n\/": 2 }]]
      local escaped = support.load({ ["vocab.json"] = vocab, ["merges.txt"] = "#version: 0.2\r\n\r\n" })
      assert.same(
         { "\0", "🦉", '"\n/' },
         { escaped:id_to_token(0), escaped:id_to_token(1), escaped:id_to_token(2) }
      )
   end)

   it("take settings from the config, where null is not a default", function()
      local config =
         '{ "do_lower_case": false, "pad_token": null, "model_max_length": 8, "padding_side": "left" }'
      local tokenizer = support.variant("bert", {}, config)
      assert.same({ 2, 1, 3 }, tokenizer:encode("The"):totable())
      assert.same(
         { 8, "left" },
         { tokenizer.model_max_length, tokenizer.padding_side, tokenizer.pad_token_id }
      )
   end)

   it(
      "leave the sides and the padding to tokenizer.json, and then to the class, as in transformers",
      function()
         local document = support.document("qwen")
         document.padding, document.truncation =
            { direction = "Left", pad_token = "a" }, { direction = "Left" }
         local tokenizer =
            support.load({ ["tokenizer.json"] = document, ["tokenizer_config.json"] = { max_len = 9 } })
         assert.same({ "left", "left", tokenizer:token_to_id("a"), 9 }, {
            tokenizer.padding_side,
            tokenizer.truncation_side,
            tokenizer.pad_token_id,
            tokenizer.model_max_length,
         })
         assert.equal(
            "left",
            support.variant("llama2", {}, { tokenizer_class = "LlamaTokenizerFast" }).padding_side
         )
      end
   )

   it("may keep the template for tools in a file of its own", function()
      local folder, messages = models_support.tiny_with({}), { { role = "user", content = "a" } }
      system.run("mkdir " .. folder .. "/additional_chat_templates")
      system.write(folder .. "/chat_template.jinja", "plain")
      system.write(folder .. "/additional_chat_templates/tool_use.jinja", "with tools")
      for _ = 1, 2 do
         local tokenizer = grain.models.tokenizer(folder)
         assert.equal("plain", tokenizer:chat(messages, { tokenize = false }))
         assert.equal("with tools", tokenizer:chat(messages, { tokenize = false, tools = "[{}]" }))
         tokenizer:save_pretrained(folder)
      end
   end)

   it("are refused by name if they have a component or an option that grain lacks", function()
      local function split(regex)
         return { pre_tokenizer = { type = "Split", pattern = { Regex = regex } } }
      end
      for text, changes in pairs({
         ['normalizer: the type "Rot13" is not supported'] = { normalizer = { type = "Rot13" } },
         ['pre_tokenizer: the type "X"'] = { pre_tokenizer = sequence("pretokenizers", 1, { type = "X" }) },
         ["post_processor: it must be a record with a type"] = { post_processor = { 1 } },
         ["decoder Fuse: unknown option 'eager'"] = { decoder = { type = "Fuse", eager = true } },
         ['model: the type "Chars"'] = { model = { type = "Chars" } },
         ["model BPE: 'dropout' must be null or 0"] = { model = { dropout = 0.1 } },
         ["unknown option 'extras'"] = { extras = true },
         ["added_tokens: unknown option 'greedy'"] = { added_tokens = { { content = "x", greedy = true } } },
         ['"[a-z&&" in its Regex is not supported'] = split("[a-z&&b]"),
         ['"\\\\K" in its Regex'] = split("a\\Kb"),
         ["missing closing parenthesis"] = split("(a"),
      }) do
         assert.raises(text, support.variant, "qwen", changes)
      end
      local config = { tokenizer_class = "CLIPTokenizer" }
      local files = { ["vocab.json"] = TINY["vocab.json"], ["tokenizer_config.json"] = config }
      assert.raises('the class "CLIPTokenizer" needs a tokenizer.json', support.load, files)
   end)

   it("get a clear error if they are damaged", function()
      assert.raises("has no tokenizer.json or vocab.json or vocab.txt", support.load, {})
      local function with_merges(text)
         return support.load({ ["vocab.json"] = TINY["vocab.json"], ["merges.txt"] = text }):encode(" the")
      end
      assert.raises("merges.txt is empty", with_merges, "")
      local clean = TINY["merges.txt"]
      assert.same(with_merges(clean):totable(), with_merges((clean:gsub("\n", "\r"))):totable())
      assert.raises("has no merges.txt", support.load, { ["vocab.json"] = TINY["vocab.json"] })
      assert.raises("vocab.txt is empty", support.load, { ["vocab.txt"] = "" })
      for text, change in pairs({
         ["vocab.json: invalid JSON at line 1, byte 17: expected ':'"] = { "vocab.json", ":", ";" },
         ['the id of "!" must be a whole number from 0'] = { "vocab.json", '"!":1', '"!":1e9' },
         ['"<|endoftext|>" and "!" both have the id 0'] = { "vocab.json", '"!":1', '"!":0' },
         ["expected a valid escape"] = { "vocab.json", '"!"', '"\\ud800"' },
         ["token 1 is longer than 4096 bytes"] = { "vocab.json", '"!"', '"' .. ("a"):rep(5000) .. '"' },
         ['merge 1, "Q Z", is not two tokens'] = { "merges.txt", "\n", "\nQ Z\n" },
         ["expected a string"] = { "tokenizer.json", '"merges":[', '"merges":[7,' },
         ["its model has no vocab"] = { "tokenizer.json", '"vocab"', '"words"' },
         ["'merges' must be a list"] = { "tokenizer.json", '"merges"', '"type":"BPE"},"padding":{"merges"' },
         ["'version' must be"] = { "tokenizer.json", '"1.0"', '"2.0"' },
      }) do
         local files = check.merge(TINY, { [change[1]] = replaced(TINY[change[1]], change[2], change[3]) })
         files["tokenizer.json"] = change[1] == "tokenizer.json" and files["tokenizer.json"] or nil
         assert.raises(text, support.load, files)
      end
      for length = 1, #TINY["tokenizer.json"] - 1, 997 do
         assert.raises(
            "truncated",
            support.load,
            { ["tokenizer.json"] = TINY["tokenizer.json"]:sub(1, length) }
         )
      end
      local map = support.document("t5").normalizer.normalizers[1].precompiled_charsmap
      for text, changes in pairs({
         ["no token has the unk_id, 9999"] = { model = { unk_id = 9999 } },
         ["both have the id 5"] = { added_tokens = { { id = 5, content = "<new>" } } },
         ["it adds the id 9999"] = {
            post_processor = { type = "BertProcessing", cls = { "", 9999 }, sep = { "", 0 } },
         },
         ["precompiled_charsmap is damaged"] = {
            normalizer = { type = "Precompiled", precompiled_charsmap = map:sub(1, 100) },
         },
      }) do
         assert.raises(text, support.variant, "t5", changes)
      end
      assert.raises(
         "tokenizer_config.json: 'padding_side' must be",
         support.variant,
         "t5",
         {},
         { padding_side = 1 }
      )
   end)

   it("cannot make a call take exponential time or memory", function()
      local doubling = { type = "Replace", pattern = { String = "a" }, content = "aaaa" }
      assert.raises(
         "more than 64 parts",
         support.variant,
         "qwen",
         { normalizer = sequence("normalizers", 65, doubling) }
      )
      local tokenizer = support.variant("qwen", {
         normalizer = sequence("normalizers", 40, doubling),
         pre_tokenizer = { type = "Split", pattern = { Regex = "(?:b|bb|b+b)+[cd]" } },
         decoder = sequence("decoders", 40, doubling),
      })
      assert.raises("over 128 times as long", tokenizer.encode, tokenizer, "a")
      assert.raises("match limit exceeded", tokenizer.encode, tokenizer, ("b"):rep(100))
      assert.raises("over 16 times as long", tokenizer.decode, tokenizer, tokenizer:token_to_id("a"))
   end)

   it("are saved with the fields as they are now, in place of an earlier tokenizer's", function()
      local folder = system.folder() .. "/new"
      for _, case in ipairs(support.expected().older) do
         support.variant("t5"):save_pretrained(folder)
         system.write(folder .. "/chat_template.jinja", "stale")
         local tokenizer = support.load(case.files)
         tokenizer.pad_token_id, tokenizer.padding_side, tokenizer.model_max_length =
            tokenizer.unk_token_id, "left", 77
         tokenizer.chat_template = { default = "a", tool_use = "b" }
         tokenizer:save_pretrained(folder)
         local loaded = grain.models.tokenizer(folder)
         assert.same(case.ids, loaded:encode(case.text, { pair = "a pair" }):totable())
         assert.same(tokenizer, loaded)
      end
      local config = support.read(folder .. "/tokenizer_config.json")
      assert.same(
         { "RobertaTokenizer", "<unk>", false },
         { config.tokenizer_class, config.pad_token, json.is_null(config, "bos_token") }
      )
   end)
end)
