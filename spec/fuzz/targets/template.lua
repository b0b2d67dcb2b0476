-- A chat template.

local check = require "grain.core.check"
local grain = require "grain"
local mutations = require "spec.fuzz.mutations"
local support = require "spec.fuzz.support"
local text_support = require "spec.text.support"

local MESSAGES = { { role = "user", content = "é <|im_end|>" }, { role = "assistant", content = "" } }

local ATOMS = mutations.words [=[
   0 1 -1 2 0.5 1.0 1e999 (1e999-1e999) 2**53 -2**63 10**9 none true false x '' 'a' 'é,b' '\xff' '\ud800' '{}'
   '%c' [] [1,'a'] [[1,2]] [none,false] () (1,) {} {'a':1} {1:2} {none:false} messages messages[0]
   messages[0].content loop namespace(a=1) range range(3) dict ''.join
]=]
local FILTERS = mutations.words [=[
   trim lower upper capitalize replace title string tojson safe indent int float abs default length list first
   last reverse items join map select reject selectattr rejectattr sort dictsort min max unique
]=]
local TESTS =
   mutations.words "defined none string number iterable eq lt in odd divisibleby sameas integer float"
local METHODS = mutations.words [=[
   strip lstrip startswith endswith title split replace count find join format items keys values get cycle
]=]
local NAMES =
   mutations.words "attribute= default= indent= separators= sort_keys= reverse= maxsplit= by= a= * **"
local OPERATORS = mutations.words "+ - * / // % ** ~ == < >= in and or"

--- A random expression, in brackets.
local function expression(depth)
   local any = mutations.any
   if depth == 0 then
      return "(" .. any(ATOMS) .. ")"
   end
   local function inner()
      return expression(math.random(0, depth - 1))
   end
   local arguments = {}
   for i = 1, math.random(0, 3) - math.random(0, 1) do
      arguments[i] = any({ "", "", any(NAMES) })
         .. any({ inner(), inner(), ("'%s'"):format(any(any({ FILTERS, TESTS }))) })
   end
   local call = "(" .. table.concat(arguments, ",") .. ")"
   return "("
      .. any({
         inner() .. "|" .. any(FILTERS) .. call,
         inner() .. "|" .. any(FILTERS) .. call,
         inner() .. " is " .. any(TESTS) .. call,
         inner() .. "." .. any(METHODS) .. call,
         inner() .. " " .. any(OPERATORS) .. " " .. inner(),
         inner() .. "[" .. table.concat(arguments, ":") .. "]",
         any({ "range", "dict", "namespace", "strftime_now", "raise_exception" }) .. call,
      })
      .. ")"
end

local STATEMENTS = {
   "{{ @ }}",
   "{{ @ }}",
   "{% for x in @ %}{{ @ }}{% endfor %}",
   "{% for x in messages if @ %}{% set x = @ %}{{ @ }}{% endfor %}",
   "{% set x, y = @ %}",
   "{% set x = namespace(a=@) %}{% set x.a = x %}{{ @ }}",
   "{% macro x(x=@) %}{{ @ }}{% endmacro %}{{ x() }}",
   "{% generation %}{{ @ }}{% endgeneration %}",
}

local tokenizer = grain.models.tokenizer(text_support.path("qwen"))

local template = {}

function template.seeds()
   local seeds = {}
   for i, row in ipairs(text_support.expected().snippets) do
      seeds[i] = row[1]
   end
   for _, case in ipairs(text_support.expected().chats) do
      seeds[#seeds + 1] = case.config.chat_template
   end
   return seeds
end

function template.run(input)
   local options =
      check.merge(text_support.expected().variables, { chat_template = input, assistant_mask = true })
   support.try(tokenizer.chat, tokenizer, MESSAGES, options)
end

--- Changes a word to an expression, or adds a statement.
function template.mutate(input)
   if math.random(3) == 1 then
      return mutations.of_match(input, "[%w_]+", { expression(1) })
   end
   local statement = mutations.any(STATEMENTS):gsub("@", function()
      return expression(math.random(0, 2))
   end)
   return statement .. input
end

return template
