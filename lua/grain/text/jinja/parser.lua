-- Parsing a template's expressions, by recursive descent. A node of the tree has a `kind`, and its operands
-- in order.

local errors = require "grain.core.errors"
local limits = require "grain.text.jinja.limits"
local values = require "grain.text.jinja.values"

local CONSTANTS = { ["true"] = true, True = true, ["false"] = false, False = false }
CONSTANTS.none, CONSTANTS.None = values.NONE, values.NONE

local COMPARISONS = { "==", "!=", "<", "<=", ">", ">=", "in" }
--- From the loosest binding to the tightest. All associate to the left.
local ARITHMETIC = { { "+", "-" }, { "~" }, { "*", "/", "//", "%" }, { "**" } }
local WORDS = { close = "the end of the tag", ["end"] = "the end of the template", text = "text" }

---@class grain.JinjaParser
---@field tokens grain.JinjaToken[]
---@field at integer
---@field depth integer
---@field in_loop? boolean
local Parser = {}
Parser.__index = Parser

---@param ahead? integer
---@return grain.JinjaToken
function Parser:peek(ahead)
   return self.tokens[math.min(self.at + (ahead or 0), #self.tokens)]
end

---@return grain.JinjaToken
function Parser:take()
   local token = self:peek()
   self.at, limits.line = self.at + 1, token.line
   return token
end

--- Whether the next token is this name or operator.
---@param word string
---@param ahead? integer
---@return boolean
function Parser:sees(word, ahead)
   local token = self:peek(ahead)
   return token.value == word and (token.kind == "name" or token.kind == "operator")
end

--- Takes the next token if it is one of these names or operators, and returns it.
---@param ... string
---@return string?
function Parser:accept(...)
   for i = 1, select("#", ...) do
      if self:sees((select(i, ...))) then
         return self:take().value
      end
   end
end

---@param what string
---@return any
function Parser:fail_expecting(what)
   local token = self:take()
   return limits.fail("expected %s, not %s", what, WORDS[token.kind] or errors.describe(token.value))
end

---@param word string
function Parser:expect(word)
   return self:accept(word) or self:fail_expecting(("'%s'"):format(word))
end

---@return string
function Parser:name()
   return self:peek().kind == "name" and self:take().value or self:fail_expecting("a name")
end

--- Calls a method one level deeper.
---@param method function
---@param ... any
---@return any
function Parser:nested(method, ...)
   local depth = self.depth
   self.depth = limits.deeper(depth + 3)
   local node = method(self, ...)
   self.depth = depth
   return node
end

--- Calls `read` for each item up to a closing bracket, and returns whether there was a comma.
---@param closing string
---@param read fun()
---@return boolean
function Parser:items(closing, read)
   local has_comma = false
   while not self:accept(closing) do
      read()
      if not self:sees(closing) then
         has_comma = self:expect(",") ~= nil
      end
   end
   return has_comma
end

--- A call's arguments, after its "(". Each may have a `name`, and the `mark` "=", "*" or "**".
---@return table[]
function Parser:arguments()
   local arguments = {}
   self:items(")", function()
      local argument = { name = self:sees("=", 1) and self:name() or nil }
      argument.mark = argument.name and self:expect("=") or self:accept("*", "**")
      argument[1], arguments[#arguments + 1] = self:expression(), argument
   end)
   return arguments
end

--- A list, a tuple, a dict or an expression in parentheses, after its opening bracket.
---@param opening string
---@return table
function Parser:bracketed(opening)
   local node = { kind = opening == "{" and "dict" or "list", is_tuple = opening == "(" }
   local has_comma = self:items(({ ["("] = ")", ["["] = "]", ["{"] = "}" })[opening], function()
      node[#node + 1] = self:expression()
      if opening == "{" then
         self:expect(":")
         node[#node + 1] = self:expression()
      end
   end)
   return node.is_tuple and not has_comma and node[1] or node
end

---@return table
function Parser:primary()
   local token, opening = self:peek(), self:accept("(", "[", "{")
   if opening then
      return self:bracketed(opening)
   elseif token.kind == "name" then
      local constant = CONSTANTS[self:take().value]
      return constant ~= nil and { kind = "constant", value = constant }
         or { kind = "name", name = token.value }
   elseif token.kind == "number" or token.kind == "float" then
      self:take()
      return { kind = "constant", value = token.kind == "float" and values.float(token.value) or token.value }
   elseif token.kind ~= "string" then
      self:fail_expecting("a value")
   end
   local parts = {}
   while self:peek().kind == "string" do
      parts[#parts + 1] = self:take().value
   end
   return { kind = "constant", value = values.string(table.concat(parts)) }
end

--- An item or a slice, after its "[".
---@param subject table
---@return table
function Parser:subscript(subject)
   local node = { kind = "slice", subject }
   for i = 2, 4 do
      node[i] = not (self:sees(":") or self:sees("]")) and self:expression() or nil
      if i == 4 or not self:accept(":") then
         node.kind = i == 2 and node[2] and "item" or "slice"
         break
      end
   end
   self:expect("]")
   return node
end

---@param node table
---@return table
function Parser:postfix(node)
   while true do
      local word = self:accept(".", "[", "(")
      if not word then
         return node
      elseif word == "[" then
         node = self:subscript(node)
      elseif word == "(" then
         node = { kind = "call", node, arguments = self:arguments() }
      elseif self:peek().kind == "number" then
         node = { kind = "item", node, self:primary() }
      else
         node = { kind = "attribute", node, key = values.string(self:name()) }
      end
   end
end

--- A test, after its "is". One argument needs no parentheses.
---@param subject table
---@return table
function Parser:test(subject)
   local is_negated = self:accept("not")
   local node = { kind = "test", subject, name = self:name(), arguments = {} }
   local kind = self:peek().kind
   local is_word = self:sees("else") or self:sees("or") or self:sees("and") or self:sees("if")
   if self:accept("(") then
      node.arguments = self:arguments()
   elseif self:sees("[") or not (is_word or kind == "operator" or WORDS[kind]) then
      node.arguments[1] = { self:postfix(self:primary()) }
   end
   return is_negated and { kind = "not", node } or node
end

--- Any filters and tests that follow a value.
---@param node table
---@return table
function Parser:filters(node)
   while self:sees("|") or self:sees("is") do
      if self:take().value == "is" then
         node = self:test(node)
      else
         node = { kind = "filter", node, name = self:name() }
         node.arguments = self:accept("(") and self:arguments() or {}
      end
   end
   return node
end

---@return table
function Parser:unary()
   local sign = self:accept("-", "+")
   if sign then
      return {
         kind = "arithmetic",
         { kind = "constant", value = 0 },
         self:nested(self.unary),
         operator = sign,
      }
   end
   return self:postfix(self:primary())
end

---@param level integer
---@return table
function Parser:arithmetic(level)
   if level > #ARITHMETIC then
      return self:filters(self:unary())
   end
   local node = self:arithmetic(level + 1)
   while true do
      local operator = self:accept(unpack(ARITHMETIC[level]))
      if not operator then
         return node
      end
      node = { kind = "arithmetic", node, self:arithmetic(level + 1), operator = operator }
   end
end

--- A chain such as a < b < c.
---@return table
function Parser:comparison()
   local node = { kind = "comparison", self:arithmetic(1), operators = {} }
   while true do
      local is_negated = self:sees("in", 1) and self:accept("not")
      local operator = self:accept(unpack(COMPARISONS))
      if not operator then
         return node[2] and node or node[1]
      end
      node.operators[#node] = is_negated and "not in" or operator
      node[#node + 1] = self:arithmetic(1)
   end
end

---@return table
function Parser:negation()
   return self:accept("not") and { kind = "not", self:nested(self.negation) } or self:comparison()
end

---@return table
function Parser:conjunction()
   local node = self:negation()
   while self:accept("and") do
      node = { kind = "and", node, self:negation() }
   end
   return node
end

---@return table
function Parser:disjunction()
   local node = self:conjunction()
   while self:accept("or") do
      node = { kind = "or", node, self:conjunction() }
   end
   return node
end

---@return table
function Parser:conditional()
   local node = self:disjunction()
   while self:accept("if") do
      node = { kind = "conditional", self:disjunction(), node }
      node[3] = self:accept("else") and self:expression() or nil
   end
   return node
end

---@return table
function Parser:expression()
   return self:nested(self.conditional)
end

--- An expression, or a tuple without parentheses.
---@return table
function Parser:expressions()
   local node = { kind = "list", is_tuple = true, self:expression() }
   while self:accept(",") do
      node[#node + 1] = self:expression()
   end
   return node[2] and node or node[1]
end

---@param tokens grain.JinjaToken[]
---@return grain.JinjaParser
return function(tokens)
   return setmetatable({ tokens = tokens, at = 1, depth = 0 }, Parser)
end
