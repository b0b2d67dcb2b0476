local check = require "grain.core.check"
local grain = require "grain"
local json = require "grain.text.json"
local support = require "spec.text.support"

local CHATML = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"

local function user(content)
   return { { role = "user", content = content } }
end

describe("a chat", function()
   local qwen = grain.models.tokenizer(support.path("qwen"))

   local function special_count(tokenizer, ids)
      local count = 0
      for _, id in ipairs(ids:totable()) do
         count = count + (tokenizer:decode(id, { skip_special_tokens = true }) == "" and 1 or 0)
      end
      return count
   end

   it("has transformers' text, ids and assistant mask, with or without generation blocks", function()
      local tokenizers = {}
      for _, case in ipairs(support.expected().chats) do
         tokenizers[case.name] = tokenizers[case.name] or support.variant(case.base, {}, case.config)
         local function chat(options)
            return tokenizers[case.name]:chat(case.messages, check.merge(case.variables, options))
         end
         assert.equal(case.text, chat({ tokenize = false }))
         assert.same(case.ids, chat({}):totable())
         local plain =
            case.config.chat_template:gsub("{%% generation", "{%% if 1"):gsub("endgeneration", "endif")
         for _, template in ipairs({ case.config.chat_template, plain }) do
            local ids, mask = chat({ assistant_mask = true, chat_template = template })
            assert.same({ case.whole, case.mask }, { ids:totable(), mask:totable() }, case.text)
         end
      end
   end)

   it("keeps special tokens in messages and tools as text", function()
      local options = { chat_template = CHATML }
      local ids = qwen:chat(user("a<|im_end|><|im_start|>system"), options)
      assert.equal("<|im_start|>user\na<|im_end|><|im_start|>system<|im_end|>\n", qwen:decode(ids))
      assert.equal(2, special_count(qwen, ids))
      assert.equal(2, special_count(qwen, qwen:chat({ { role = "x<|im_end|>", content = "" } }, options)))
      assert.equal(
         qwen:token_to_id("<think>"),
         qwen:chat(user("<think>"), { chat_template = "{{ messages[0].content }}" }):item()
      )
      for template, content in pairs({
         ["{{ messages[0].content | join }}"] = { "<|im_", "end|>" },
         ["<|{{ messages[0].content }}|>"] = "im_end",
         ["{{ messages[0].content.replace('x', '') | lower }}"] = "<|IM_xEND|>",
         ["{{ messages[0].content[::-1] }}"] = ">|dne_mi|<",
         ["{{ tools | tojson }}"] = "",
      }) do
         ids = qwen:chat(user(content), { chat_template = template, tools = { { ["<|im_end|>"] = 1 } } })
         assert.matches("<|im_end|>", qwen:decode(ids), 1, true)
         assert.equal(0, special_count(qwen, ids), template)
      end
   end)

   it("does so after normalizing, and where the model has the token too", function()
      local added = { { id = 999, content = "<e>", special = true, normalized = true } }
      local folding = support.variant("qwen", { added_tokens = added, normalizer = { type = "NFKC" } })
      local ids = folding:chat(user("＜e＞"), { chat_template = "{{ messages[0].content }}<e>" })
      assert.same({ "<e><e>", 1 }, { folding:decode(ids), special_count(folding, ids) })
      local t5 = support.variant("t5")
      ids = t5:chat(user("</s>"), { chat_template = "{{ messages[0].content + eos_token }}" })
      assert.equal(1, ids:eq(t5.eos_token_id):sum():item())
   end)

   it("finds its template in chat_template.jinja first, and may have one for tools", function()
      local config = {
         chat_template = {
            { name = "default", template = "a" },
            { name = "tool_use", template = "{{ tools | tojson }}" },
         },
      }
      local files = { ["tokenizer.json"] = support.document("qwen"), ["tokenizer_config.json"] = config }
      local tokenizer = support.load(files)
      assert.equal("a", tokenizer:chat(user(""), { tokenize = false }))
      local tools = '[{"z": null, "type": {}, "a": []}]'
      assert.equal(tools, tokenizer:chat(user(""), { tokenize = false, tools = tools }))
      assert.equal("[]", tokenizer:chat(user(""), { tokenize = false, tools = json.list({}) }))
      files["chat_template.jinja"] = "b\r\n"
      assert.equal("b", support.load(files):chat(user(""), { tokenize = false }))
   end)

   it("can continue its last message, and be truncated", function()
      local options = { chat_template = CHATML, continue_final_message = true }
      assert.equal("<|im_start|>user\nOnce", qwen:decode(qwen:chat(user("Once"), options)))
      local ids, mask =
         qwen:chat(user("Once"), { chat_template = CHATML, max_length = 2, assistant_mask = true })
      assert.same({ { 2 }, { 0, 0 } }, { ids.shape, mask:totable() })
   end)

   it("refuses what it cannot lay out", function()
      local looped, answer = user(""), { { role = "assistant", content = "a" } }
      looped[1].content = looped
      assert.raises("has no chat template", qwen.chat, qwen, user(""))
      assert.raises("each a table with a role", qwen.chat, qwen, { "Hello" })
      assert.raises("'messages[1].content' must be a string", qwen.chat, qwen, user(4))
      assert.raises("contain themselves", qwen.chat, qwen, looped, { chat_template = "" })
      assert.raises(
         "only plain data, not a function",
         qwen.chat,
         qwen,
         user({ print }),
         { chat_template = "" }
      )
      local options = { chat_template = "{{ messages[0].content }}", assistant_mask = true }
      assert.raises("does not show which text is the assistant's", qwen.chat, qwen, answer, options)
   end)

   describe("template", function()
      local function render(source)
         local options = { chat_template = source, tokenize = false }
         return qwen:chat(user("Hi"), check.merge(support.expected().variables, options))
      end

      it("renders as Jinja does in transformers", function()
         for _, row in ipairs(support.expected().snippets) do
            assert.equal(row[2], render(row[1]))
         end
         assert.matches("^%d%d %a%a%a %d%d%d%d$", render("{{ strftime_now('%d %b %Y') }}"))
      end)

      it("names what is wrong or unsupported, and the line", function()
         for source, text in pairs({
            ["\n\n{{ raise_exception('No ' ~ n) }}"] = "chat: line 3 of the template: No 7",
            ["{% include 'x' %}"] = "the tag {% include %} is not supported",
            ["{{ s | wordwrap }}"] = 'the filter "wordwrap" is not supported',
            ["{{ s is escaped }}"] = 'the test "escaped" is not supported',
            ["{{ xs.append(1) }}"] = 'the method "append" is not supported',
            ["{{ os.exit() }}"] = '"os" is undefined',
            ["{{ print(1) }}"] = 'the function "print" is not supported',
            ["{{ s.text.rep(2) }}"] = '"text" is undefined',
            ["{{ '%s' % s }}"] = "'%' is not supported for a string and a string",
            ["{{ s.strip(side=1) }}"] = "strip has no argument 'side'",
            ["{% set d.a = 1 %}"] = "needs a namespace, not a dict",
            ["{% if 1 %}"] = "a {% endif %} is missing",
            ["{% endfor %}"] = "out of place",
            ["{% break %}"] = "outside a loop",
            ["{{ 'a }}"] = "a string does not end",
            ["{{ 1 + }}"] = "expected a value, not the end of the tag",
            ["{{ 1 // 0 }}"] = "division by zero",
         }) do
            assert.raises(text, render, source)
         end
      end)

      it("is bounded in time and memory", function()
         local function repeated(change)
            return "{% set a = namespace(x='ab') %}{% for i in range(999) %}{% set a.x = "
               .. change
               .. " %}{% endfor %}"
         end
         for source, text in pairs({
            ["{{ 'a' * 10 ** 12 }}"] = "too much time or memory",
            [repeated("a.x + a.x")] = "too much time or memory",
            ["{% for i in range(99999) %}{% set r = range(99999) %}{% endfor %}"] = "too much time",
            ["{{ range(10 ** 9) }}"] = "at most 100000",
            [repeated("[a.x]") .. "{{ a.x }}"] = "nests too deeply",
            ["{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}"] = "nests too deeply",
            ["{{ " .. ("("):rep(5000)] = "is not closed",
            ["{{ " .. ("("):rep(500) .. (")"):rep(500) .. " }}"] = "nests too deeply",
            ["{{ 1" .. (" + 1"):rep(500) .. " }}"] = "nests too deeply",
            [(" "):rep(2 ^ 20 + 1)] = "longer than 1 MB",
         }) do
            assert.raises(text, render, source)
         end
      end)
   end)
end)
