local grain = require "grain"
local system = require "spec.support.system"

local function piped(text)
   return system.run("printf %s " .. system.quote(text) .. " | scripts/grain")
end

local function prints(expected, text)
   assert.same({ expected, 0 }, { piped(text) })
end

describe("the prompt, with piped input", function()
   it("prints expressions, with no prompts, and keeps the last as _", function()
      prints("5\n6\tnil\ta\n7\n9\n", "x = 2\nx +\n3\n_ + 1, nil, 'a'\n=_ + 1\n8;\n\n-- nothing\n_ + 1")
   end)

   it("leaves a local named _ alone", function()
      prints('5\nmine\n_  "mine"\n', "local _ = 'mine'\n2 + 3\n_\nwho()")
   end)

   it("compiles a long entry only a bounded number of times", function()
      local counter =
         "local plain, loads = load, 0 function load(...) loads = loads + 1 return plain(...) end\n"
      local rows = {}
      for i = 1, 2000 do
         rows[i] = ("'w%d}', -- end\n"):format(i)
      end
      local code = counter
         .. ("local été = {\n%s}\n"):format(table.concat(rows))
         .. ("local text = [[\n%s]]\n"):format(("end\n"):rep(2000))
         .. ("local sum = 0 +\n%s0\n%s"):format(("1 +\n"):rep(2000), ("   + 1\n"):rep(2000))
         .. "#été, #text, sum, loads < 1000\n"
      local path = system.write(system.folder() .. "/a", code)
      assert.same({ "2000\t8000\t4000\ttrue\n", 0 }, { system.run("scripts/grain <" .. path) })
   end)

   it("reports a mistake late in a long entry, whether or not that ends", function()
      local start = "t = {\n" .. ("1,\n"):rep(200) .. "1 1,\n"
      assert.matches("^input:202: '}' expected.*\nnext\n$", (piped(start .. "2 }\n'next'")))
      assert.matches("^input:202: '}' expected", (piped(start)))
   end)

   it("keeps top-level locals as true locals", function()
      prints(
         "2\t2\tnil\tnil\n3\t10\n120\n",
         [[
local n, unset = 0
local function count()
   n = n + 1
   return n
end
do local inner = count() end
count(), n, inner, _G.n
local n = 10
count(), n
local function factorial(k) return k == 0 and 1 or k * factorial(k - 1) end
factorial(5)]]
      )
   end)

   it("keeps the locals that a failed line had reached, but not those of its blocks", function()
      local output = piped("local x = 1\nlocal y = 2 do local x = 3 error() end local z = 4\nx, y, z")
      assert.matches("\n1\t2\tnil\n$", output)
   end)

   it("runs a whole script from a file, whose lines may start with an operator", function()
      local path =
         system.write(system.folder() .. "/a", "local x = grain.ones(3)\n   :sum()\n   + 1\nx:item()\n")
      assert.same({ "4\n", 0 }, { system.run("scripts/grain <" .. path) })
      assert.equal(
         (system.run("scripts/grain examples/xor.lua")),
         (system.run("scripts/grain <examples/xor.lua"))
      )
   end)

   it("keeps locals and continuations across comments, and passes over a shebang", function()
      local code = "#!/usr/bin/env grain\nlocal a, -- first\n   b = 1, 10\n-- less three\n\n   -3\n"
         .. "local --[[x]] c = 11\n   % 4\nprint(a, b, c)\n"
      local path = system.write(system.folder() .. "/a", code)
      assert.same({ "1\t7\t3\n", 0 }, { system.run("scripts/grain <" .. path) })
   end)

   it("lets compiled loops see what later lines do to a local", function()
      local path = system.write(
         system.folder() .. "/a",
         [[
local n, k = 0, 1 local function sum() local s = 0 for _ = 1, 1000 do s = s + k end return s end
for _ = 1, 1000 do n = n + 1 end
local m = 0 error("on purpose")
for _ = 1, 1000 do m = m + 1 end
local before = sum()
k = 2
print(n, m, before, sum())
]]
      )
      assert.matches("1000\t1000\t1000\t2000\n", (system.run("scripts/grain <" .. path)))
   end)

   it("quotes the user's lines in an error, goes on, and ends with status 1", function()
      local expected = [[
input:2: view: the 2 elements of shape 2 do not fit shape 3
      return x:view(3) + 1
   from input:4
      f(grain.ones(2))
input:5: unexpected symbol near '='
      x = = 1
on
input:7: 'end' expected near '<eof>'
      if x then
]]
      local text = "function f(x)\n   return x:view(3) + 1\nend\nf(grain.ones(2))\nx = = 1\n'on'\nif x then\n"
      assert.same({ expected, 1 }, { piped(text) })
   end)

   it("blames an expression's last subscript or operator on its own line", function()
      for _, line in ipairs({ "x[0]", "x + {}", "'--', x[0] -- a -- b", "x --[[ a ]] [0] --- b" }) do
         local output = piped("x = grain.ones(2)\n" .. line .. "\n")
         assert.matches("^input:2: ", output)
         assert.truthy(output:find("\n      " .. line .. "\n", 1, true))
      end
   end)

   it("survives errors in printing, and endless recursion", function()
      local output = piped([[
setmetatable({}, { __tostring = function() error("unprintable") end })
function f() return 1 + f() end f()
1 + 1]])
      assert.matches("unprintable.*stack overflow.*\n2\n$", output)
   end)

   it("lists variables, times a line and runs a shell command", function()
      prints(
         'm     Linear(weight 2x3, bias 3)  9 parameters\nname  "a"\nx     tensor 2x3 float32 on cpu\n',
         "local x = grain.ones(2, 3)\nm, name = chain.Linear(2, 3), 'a'\nwho()"
      )
      assert.matches("^3\ntime: [%d.]+ [um]?s\n$", (piped("%time 1 +\n2")))
      prints("1\n2\n3\n", "1\n!echo 2\n3\nexit\n4")
   end)

   it("follows a script or -e with -i, in the scope of its locals", function()
      assert.same({ "8\n", 0 }, { system.run("echo 'n * 2' | scripts/grain -i -e 'local n = 4'") })
   end)
end)

describe("the prompt's scanner", function()
   it("calls open just the starts of a script that the compiler calls unfinished", function()
      local scanner, text = require("grain.cli.repl.scanner").new(), ""
      local script = [===[
local a = { "}", '\'}', "\\", [ [[]}]] ] = 1 - -1, -- }
} --[==[ ]] do
]==] if a then
   repeat local ending = a[1] .. "\
end" until ending
elseif a then else end
local b = a or
   ...
for _ = 1, 2 do print(1. ..
   2) end
]===]
      for line in script:gmatch("[^\n]+") do
         scanner:add(line)
         text = text .. line .. "\n"
         assert.equal(load(text) == nil, scanner:is_open(), line)
      end
      assert.is_false(scanner:is_open())
   end)
end)

describe("a result", function()
   local function shown(value, width)
      return require("grain.cli.repl.show").value(value, function(_, text)
         return text
      end, width or 80)
   end

   it("shows a table nested and sorted, on one line if it fits", function()
      local value = { 1, "a\n", z = { true }, ["a b"] = grain.ones(2), x = grain.ones(2, 2) }
      value.self = value
      assert.equal('{ 1, { a = "b" }, {} }', shown({ 1, { a = "b" }, {} }))
      assert.equal(
         [[
{
   1,
   "a\n",
   ["a b"] = [1  1]  (2 float32 on cpu),
   self = <cycle>,
   x = <tensor 2x2 float32 on cpu>,
   z = { true },
}]],
         shown(value)
      )
   end)

   it("cuts a table that is long, deep or much shared", function()
      local long, shared = {}, {}
      for i = 1, 1000 do
         long[i], shared = i, { shared, shared, shared, shared, shared, shared, shared, shared, shared }
      end
      assert.matches("^{\n   1, 2, 3,.* 100,%s+%.%.%. 900 more,\n}$", shown(long))
      assert.is_true(select(2, shown(shared):gsub("{", "")) <= 1001) -- of 9 ^ 1000
   end)

   it("shows every digit of an int64", function()
      local x = grain.tensor({ 2 ^ 53 - 1, 1 - 2 ^ 53, 0 }, { dtype = "int64" }) * 1000 + 1
      assert.equal(
         "[ 9007199254740991001  -9007199254740990999                     1]  (3 int64 on cpu)",
         shown(x)
      )
   end)

   it("shows only the outer matrices of a large tensor above rank 3", function()
      local _, rows = shown(grain.zeros(64, 3, 28, 28)):gsub("%[0", "")
      assert.equal(2 * 2 * 6, rows)
   end)
end)
