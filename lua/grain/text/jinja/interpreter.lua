-- Running a parsed template.

local builtins = require "grain.text.jinja.builtins"
local errors = require "grain.core.errors"
local limits = require "grain.text.jinja.limits"
local operators = require "grain.text.jinja.operators"
local printing = require "grain.text.jinja.printing"
local strings = require "grain.text.jinja.strings"
local values = require "grain.text.jinja.values"

local is_true, kind_of = values.is_true, values.kind

--- A template's output. Positions are of bytes, from 1.
---@class grain.Rendered
---@field text string
---@field marks string
---@field generated integer[][] the first and last position of each generation block
---@field turns { item: table, first: integer, last: integer }[] what a loop wrote for each of the `messages`

--- The names that a loop's round, a macro's call or the whole template has set.
---@alias grain.JinjaScope { names: table, outer?: grain.JinjaScope }

---@class grain.JinjaRun
---@field out table the strings written so far, and their `length`; a new one while text is being captured
---@field top table the template's own `out`
---@field depth integer
---@field is_message table<table, boolean>
---@field in_turn? boolean
---@field generated integer[][]
---@field turns table[]

---@type table<string, fun(run: grain.JinjaRun, node: table, scope: grain.JinjaScope): any>
local NODES = {}

--- An expression's value. A statement gives nil, or "break" or "continue".
---@param run grain.JinjaRun
---@param node table
---@param scope grain.JinjaScope
---@return any
local function evaluate(run, node, scope)
   local depth = run.depth
   run.depth = limits.deeper(depth)
   local result = NODES[node.kind](run, node, scope)
   run.depth = depth
   return result
end

---@param run grain.JinjaRun
---@param body table[]
---@param scope grain.JinjaScope
---@return string? jump
local function execute(run, body, scope)
   for _, statement in ipairs(body) do
      limits.line = statement.line
      local jump = evaluate(run, statement, scope)
      if jump then
         return jump
      end
   end
end

---@param outer grain.JinjaScope
---@return grain.JinjaScope
local function inside(outer)
   limits.spend(2 * limits.VALUE)
   return { names = {}, outer = outer }
end

-- Expressions ----------------------------------------------------------------------------------

function NODES.constant(_, node)
   return node.value
end

function NODES.name(_, node, scope)
   while scope and scope.names[node.name] == nil do
      scope = scope.outer
   end
   if scope then
      return scope.names[node.name]
   end
   return values.undefined(node.name)
end

function NODES.list(run, node, scope)
   local items = {}
   for i, item in ipairs(node) do
      items[i] = evaluate(run, item, scope)
   end
   return values.list(items, node.is_tuple)
end

function NODES.dict(run, node, scope)
   local dict = values.dict()
   for i = 1, #node, 2 do
      values.put(dict, evaluate(run, node[i], scope), evaluate(run, node[i + 1], scope))
   end
   return dict
end

function NODES.attribute(run, node, scope)
   return operators.get(evaluate(run, node[1], scope), node.key, true)
end

function NODES.item(run, node, scope)
   return operators.get(evaluate(run, node[1], scope), evaluate(run, node[2], scope))
end

function NODES.slice(run, node, scope)
   local operands = {}
   for i = 1, 4 do
      if node[i] then
         operands[i] = evaluate(run, node[i], scope)
      end
   end
   return operators.slice(unpack(operands, 1, 4))
end

---@param run grain.JinjaRun
---@param node table
---@param scope grain.JinjaScope
---@return table
local function arguments_of(run, node, scope)
   local arguments = {}
   for _, argument in ipairs(node.arguments) do
      local value = evaluate(run, argument[1], scope)
      if argument.name or argument.mark == "**" then
         arguments.named = arguments.named or values.dict()
         local own = argument.name and { { values.string(argument.name), value } }
         for _, pair in ipairs(own or values.pairs(values.expect("**", value, "dict"))) do
            values.put(arguments.named, values.expect("**", pair[1], "string"), pair[2])
         end
      else
         for _, item in ipairs(argument.mark and operators.items(value) or { value }) do
            arguments[#arguments + 1] = item
         end
      end
   end
   return arguments
end

function NODES.call(run, node, scope)
   local callee = evaluate(run, node[1], scope)
   if kind_of(callee) == "undefined" then
      local what = node[1].kind == "attribute" and "method" or "function"
      limits.fail("the %s %s is not supported", what, errors.describe(callee.name))
   end
   return values.expect("a call", callee, "function").call(arguments_of(run, node, scope))
end

function NODES.filter(run, node, scope)
   return builtins.apply(node.kind, node.name, evaluate(run, node[1], scope), arguments_of(run, node, scope))
end
NODES.test = NODES.filter

function NODES.arithmetic(run, node, scope)
   return operators.arithmetic(node.operator, evaluate(run, node[1], scope), evaluate(run, node[2], scope))
end

function NODES.comparison(run, node, scope)
   local left = evaluate(run, node[1], scope)
   for i, operator in ipairs(node.operators) do
      local right = evaluate(run, node[i + 1], scope)
      if not operators.COMPARISONS[operator](left, right) then
         return false
      end
      left = right
   end
   return true
end

NODES["not"] = function(run, node, scope)
   return not is_true(evaluate(run, node[1], scope))
end

NODES["or"] = function(run, node, scope)
   local left = evaluate(run, node[1], scope)
   if is_true(left) == (node.kind == "or") then
      return left
   end
   return evaluate(run, node[2], scope)
end
NODES["and"] = NODES["or"]

function NODES.conditional(run, node, scope)
   local branch = node[is_true(evaluate(run, node[1], scope)) and 2 or 3]
   if branch then
      return evaluate(run, branch, scope)
   end
   return values.undefined("else")
end

--- What a body writes, as a string.
function NODES.captured(run, node, scope)
   local outer, own = run.out, { length = 0 }
   run.out = own
   execute(run, node.body, inside(scope))
   run.out = outer
   return strings.join(own)
end

-- Statements -----------------------------------------------------------------------------------

function NODES.output(run, node, scope)
   local text, out = printing.text(evaluate(run, node[1], scope)), run.out
   out[#out + 1], out.length = text, out.length + #text.text
end

function NODES.jump(_, node)
   return node.name
end

NODES["if"] = function(run, node, scope)
   for _, branch in ipairs(node) do
      limits.line = branch.line
      if is_true(evaluate(run, branch.condition, scope)) then
         return execute(run, branch.body, scope)
      end
   end
   return execute(run, node.otherwise, scope)
end

---@param scope grain.JinjaScope
---@param targets string[]
---@param value any
---@return grain.JinjaScope
local function assign(scope, targets, value)
   local items = targets[2] and operators.items(value) or { value }
   if #items ~= #targets then
      limits.fail("%d values cannot be assigned to %d names", #items, #targets)
   end
   for i, name in ipairs(targets) do
      scope.names[name] = items[i]
   end
   return scope
end

function NODES.set(run, node, scope)
   local value = evaluate(run, node.value, scope)
   if node.key then
      local target = NODES.name(run, { name = node.targets[1] }, scope)
      values.put(values.expect("setting an attribute", target, "namespace"), node.key, value)
   else
      assign(scope, node.targets, value)
   end
end

---@param items any[]
---@param i integer
---@return table
local function loop_at(items, i)
   local loop, count = values.dict("loop"), #items
   loop.items = {
      index = i,
      index0 = i - 1,
      revindex = count - i + 1,
      revindex0 = count - i,
      first = i == 1,
      last = i == count,
      length = count,
      previtem = items[i - 1],
      nextitem = items[i + 1],
   }
   return loop
end

--- One round of a loop. If it is for a message, this notes where its output lies.
---@param run grain.JinjaRun
---@param body table[]
---@param scope grain.JinjaScope
---@param item any
---@return string? jump
local function round(run, body, scope, item)
   if run.in_turn or not run.is_message[item] then
      return execute(run, body, scope)
   end
   local first = run.top.length + 1
   run.in_turn = true
   local jump = execute(run, body, scope)
   run.in_turn = false
   run.turns[#run.turns + 1] = run.top.length >= first
         and { item = item, first = first, last = run.top.length }
      or nil
   return jump
end

NODES["for"] = function(run, node, scope)
   local items = {}
   for _, item in ipairs(operators.items(evaluate(run, node.items, scope))) do
      if
         not node.condition
         or is_true(evaluate(run, node.condition, assign(inside(scope), node.targets, item)))
      then
         items[#items + 1] = item
      end
   end
   for i, item in ipairs(items) do
      local own = assign(inside(scope), node.targets, item)
      own.names.loop = loop_at(items, i)
      if round(run, node.body, own, item) == "break" then
         break
      end
   end
   return #items == 0 and execute(run, node.otherwise, inside(scope)) or nil
end

function NODES.macro(run, node, scope)
   local function call(arguments)
      local own, bound, line = inside(scope), values.bind(node.name, node.parameters, arguments), limits.line
      for i, name in ipairs(node.parameters) do
         if bound[i] == nil and node.defaults[i] then
            bound[i] = evaluate(run, node.defaults[i], own)
         end
         own.names[name] = bound[i] == nil and values.undefined(name) or bound[i]
      end
      local text = NODES.captured(run, node, own)
      limits.line = line
      return text
   end
   scope.names[node.name] = { kind = "function", call = call }
end

function NODES.generation(run, node, scope)
   local first = run.top.length + 1
   execute(run, node.body, inside(scope))
   run.generated[#run.generated + 1] = run.top.length >= first and { first, run.top.length } or nil
end

---@param template table[]
---@param variables table<string, any>
---@return grain.Rendered
local function render(template, variables)
   local out = { length = 0 }
   local run = { out = out, top = out, depth = 0, is_message = {}, generated = {}, turns = {} }
   for _, message in ipairs(variables.messages or {}) do
      run.is_message[message] = true
   end
   execute(run, template, inside({ names = variables, outer = { names = builtins.FUNCTIONS } }))
   local whole = strings.join(out)
   return { text = whole.text, marks = whole.marks, generated = run.generated, turns = run.turns }
end

return { render = render }
