-- Parsing a template's statements. A body is a list of them, and each has a `kind` and a `line`.

local lexer = require "grain.text.jinja.lexer"
local limits = require "grain.text.jinja.limits"
local new_parser = require "grain.text.jinja.parser"
local values = require "grain.text.jinja.values"

---@type table<string, fun(parser: grain.JinjaParser): table>
local TAGS = {}

---@param parser grain.JinjaParser
local function close(parser)
   return parser:peek().kind == "close" and parser:take() or parser:fail_expecting("the end of the tag")
end

--- Statements up to one of the given tags, whose name is left as the next token; or else up to the end.
---@param parser grain.JinjaParser
---@param ends string[]
---@return table[]
local function statements_until(parser, ends)
   local body = {}
   while true do
      local token = parser:take()
      local node
      if token.kind == "end" then
         return ends[1] and limits.fail("a {%% %s %%} is missing", ends[1]) or body
      elseif token.kind == "text" then
         node = { kind = "output", { kind = "constant", value = values.string(token.value) } }
      elseif token.kind == "{{" then
         node = { kind = "output", parser:expressions() }
      else
         for _, name in ipairs(ends) do
            if parser:sees(name) then
               return body
            end
         end
         local name = parser:name()
         local is_stray = name:find("^end") or name == "else" or name == "elif"
         node = TAGS[name] and TAGS[name](parser)
            or limits.fail("the tag {%% %s %%} is %s", name, is_stray and "out of place" or "not supported")
      end
      if token.kind ~= "text" then
         close(parser)
      end
      body[#body + 1], node.line = node, token.line
   end
end

--- Ends a tag, and reads the body after it. Returns that, and the name of the tag that ends it.
---@param parser grain.JinjaParser
---@param in_loop? boolean whether `break` may come there
---@param ... string
---@return table[], string
local function body_until(parser, in_loop, ...)
   local outer = parser.in_loop
   parser:accept(":")
   close(parser)
   parser.in_loop = in_loop
   local body = parser:nested(statements_until, { ... })
   parser.in_loop = outer
   return body, parser:name()
end

--- The names that `for` or `set` assigns to.
---@param parser grain.JinjaParser
---@return string[]
local function targets(parser)
   local names, has_parentheses = {}, parser:accept("(")
   repeat
      names[#names + 1] = parser:name()
   until not parser:accept(",")
   if has_parentheses then
      parser:expect(")")
   end
   return names
end

TAGS["if"] = function(parser)
   local node, tag = { kind = "if" }, "elif"
   while tag == "elif" do
      local branch = { condition = parser:expression(), line = limits.line }
      branch.body, tag = body_until(parser, parser.in_loop, "endif", "elif", "else")
      node[#node + 1] = branch
   end
   node.otherwise = tag == "else" and body_until(parser, parser.in_loop, "endif") or {}
   return node
end

TAGS["for"] = function(parser)
   local node = { kind = "for", targets = targets(parser) }
   parser:expect("in")
   node.items = parser:disjunction()
   node.condition = parser:accept("if") and parser:expression()
   if parser:accept("recursive") then
      limits.fail("a recursive loop is not supported")
   end
   local body, tag = body_until(parser, true, "endfor", "else")
   node.body = body
   node.otherwise = tag == "else" and body_until(parser, parser.in_loop, "endfor") or {}
   return node
end

function TAGS.set(parser)
   local node = { kind = "set", targets = targets(parser) }
   node.key = not node.targets[2] and parser:accept(".") and values.string(parser:name())
   if parser:accept("=") then
      node.value = parser:expressions()
   else
      local captured = { kind = "captured" }
      node.value = parser:filters(captured)
      captured.body = body_until(parser, false, "endset")
   end
   return node
end

function TAGS.filter(parser)
   local captured = { kind = "captured" }
   local first = { kind = "filter", captured, name = parser:name() }
   first.arguments = parser:accept("(") and parser:arguments() or {}
   local node = { kind = "output", parser:filters(first) }
   captured.body = body_until(parser, false, "endfilter")
   return node
end

function TAGS.macro(parser)
   local node = { kind = "macro", name = parser:name(), parameters = {}, defaults = {} }
   parser:expect("(")
   parser:items(")", function()
      node.parameters[#node.parameters + 1] = parser:name()
      node.defaults[#node.parameters] = parser:accept("=") and parser:expression()
   end)
   node.body = body_until(parser, false, "endmacro")
   return node
end

function TAGS.generation(parser)
   return { kind = "generation", body = body_until(parser, false, "endgeneration") }
end

for _, name in ipairs({ "break", "continue" }) do
   TAGS[name] = function(parser)
      return parser.in_loop and { kind = "jump", name = name }
         or limits.fail("{%% %s %%} is outside a loop", name)
   end
end

---@param source string
---@return table[] body
local function parse(source)
   return statements_until(new_parser(lexer(source)), {})
end

return { parse = parse }
