local Terminal = require "spec.support.terminal"
local system = require "spec.support.system"

local UP, LEFT, CTRL_A, CTRL_C, CTRL_D, CTRL_R = "\27[A", "\27[D", "\1", "\3", "\4", "\18"

local folder, t

local function open(arguments, settings)
   if t then
      t:close()
   end
   t = Terminal.start(folder, arguments or "", settings)
   t:expect("\n> $")
end

--- Runs code that prints "go", presses Ctrl-C, and returns what follows.
local function interrupt(code)
   t:type(code .. "\r")
   t:expect("\ngo\n")
   t:type(CTRL_C)
   return t:expect("\n> $")
end

describe("on a terminal", function()
   before_each(function()
      folder = system.folder()
   end)

   after_each(function()
      t:close()
   end)

   describe("the prompt", function()
      it("edits a line, in UTF-8 too, and leaves at Ctrl-D", function()
         open()
         assert.equal("146", t:enter("23" .. LEFT .. "*7" .. CTRL_A .. "0+"))
         assert.equal("3", t:enter('#"éé\127x"'))
         t:enter("error()")
         t:type(CTRL_D)
         assert.equal(0, t:finish())
      end)

      it("recalls and searches a private history, from an earlier session too", function()
         open()
         t:enter("40 + 2")
         t:enter("'other'")
         assert.equal("42", t:enter(UP .. UP))
         open()
         assert.equal("other", t:enter(CTRL_R .. "oth"):match("[^\n]*$"))
         assert.equal("40 + 2\n'other'\n40 + 2\n'other'\n", system.read(folder .. "/.grain_history"))
         assert.equal("600\n", (system.run("stat -c %a " .. folder .. "/.grain_history")))
      end)

      it("completes globals, locals, fields, methods and file names", function()
         system.run(("mkdir %s/some\\ folder"):format(folder))
         system.write(folder .. "/some folder/a.lua", "return 7")
         open()
         t:enter("local matrix, net = grain.ones(2, 3), chain.Sequential({ chain.Linear(4, 5) })")
         assert.equal("3", t:enter("tonum\t(gra\t.ones(3):nume\t())"))
         assert.equal("6", t:enter("matri\t:nume\t()"))
         assert.equal("float32", t:enter("matrix.dt\t"))
         assert.equal("20", t:enter("net[1].wei\t:nume\t()"))
         assert.equal("7", t:enter('dofile("so\ta\t")'))
         t:type("grain.no_\t)" .. LEFT .. "(matrix.argm\t")
         assert.matches("\nargmax +argmin$", t:expect("\n> grain.no_grad%(matrix.argm%)"))
         assert.matches("^0  %(scalar int64", t:enter("ax, matrix"))
      end)

      it("takes pasted text whole, tabs included, and stops it at an error", function()
         open()
         local code = "local function f(a)\r\treturn a\t+ 1\rend\rlocal b = f(1)\r\t* 10\rb\rerror()\rb = 0\r"
         t:type("\27[200~" .. code .. "\27[201~\r")
         assert.matches("\n20\n", t:expect("\n> $"))
         assert.equal("20", t:enter("b"))
         t:type("\27[200~b = 1 -- \27[0m\rprint(b + 221)\r\27[201~\r")
         assert.matches("\n222$", t:expect("\n> $"))
      end)

      it("uses colour, unless NO_COLOR is set", function()
         open("", "NO_COLOR=")
         t:enter("{ 1 }")
         t:enter("error('x')")
         assert.matches("\27%[36m1\27%[0m.*\27%[31minput:2: x", t.raw)
         open()
         t:enter("{ 1 }")
         t:enter("error('x')")
         assert.is_nil(t.raw:find("\27%[%d+m"))
      end)

      it("reads plain lines when it cannot draw on the terminal", function()
         open("2>&1 | cat")
         t:type("6 * 7\r")
         t:expect("42\n> $")
      end)

      it("leaves input for the user's own io.read", function()
         open()
         t:type("print('go') name = io.read()\r")
         t:expect("\ngo\n")
         t:enter("Ada")
         assert.equal("Ada", t:enter("name"))
      end)
   end)

   describe("Ctrl-C", function()
      it("stops a bare loop and keeps the variables", function()
         open()
         t:enter("x = 5")
         assert.matches("input:2: interrupted", interrupt("local y = 6 print('go') while true do end"))
         assert.equal("5\t6", t:enter("x, y"))
      end)

      it("stops hot functions from the prompt, a file and a coroutine", function()
         system.write(folder .. "/spin.lua", "return function(n) for _ = 1, n do end end")
         open()
         t:enter("function spin(n) for _ = 1, n do end end other = require('spin') spin(1e4) other(1e4)")
         for _, call in ipairs({ "spin(1/0)", "other(1/0)", "coroutine.wrap(spin)(1/0)", "io.read()" }) do
            assert.matches("interrupted", interrupt("print('go') " .. call .. " while true do end"))
         end
         assert.equal(tostring((jit.status())), t:enter("(jit.status())"))
      end)

      it("stops a long op", function()
         open()
         t:enter("x = grain.ones(1, 1, 2e5, 8):expand(64, 8, 2e5, 8)")
         assert.matches("interrupted", interrupt("print('go') grain.scaled_dot_product_attention(x, x, x)"))
         assert.equal("2", t:enter("grain.ones(2):sum():item()"))
      end)

      it("stops fit, and the model trains on", function()
         open()
         t:enter(
            "m = chain.Linear(2, 1) o = { loss = grain.mse_loss, optimizer = optim.SGD(m, { lr = 0.1 }) }"
         )
         t:enter("o.data, o.progress = data.loader({ grain.ones(8, 2), grain.ones(8, 1) }), false")
         t:enter("o.epochs, o.on_step = 1e9, function(s) if s.step == 500 then print('go') end end")
         assert.matches("interrupted", interrupt("grain.fit(m, o)"))
         assert.equal("2", t:enter("o.epochs = 2 print(#grain.fit(m, o))"))
      end)

      it("leaves no_grad, autocast, scopes and traces, wherever in them it lands", function()
         open()
         t:enter("w = grain.ones(2, 2, { requires_grad = true }) function id(x) return x:matmul(x) end")
         t:enter(
            "function nest() grain.scope(grain.no_grad, grain.autocast, 'float16', grain.compile(id), w) end"
         )
         for _ = 1, 25 do
            assert.matches("interrupted", interrupt("print('go') while true do nest() end"))
            t:enter("y, step = id(w), grain.compile(id) step(w:detach())")
            local state = "y.requires_grad, y.dtype, math.random(1), tostring(step):find('no plan')"
            assert.equal("true\tfloat32\t1\tnil", t:enter(state))
         end
      end)

      it("stops a shell command, and not the prompt", function()
         open()
         interrupt("!echo go; exec sleep 600")
         assert.equal("2", t:enter("1 + 1"))
      end)

      it("drops a line, or an entry, that is being typed", function()
         open()
         t:enter("if true then")
         t:type("x = 1")
         t:expect("x = 1")
         t:type(CTRL_C)
         t:expect("\n> $")
         assert.equal("nil", t:enter("x"))
      end)

      it("leaves the locals of a script for -i", function()
         system.write(folder .. "/a.lua", "local n = 3\nprint('go')\nfor i = 1, 1/0 do end")
         t = Terminal.start(folder, "-i a.lua")
         t:expect("go\n")
         t:type(CTRL_C)
         assert.matches("a.lua:%d: interrupted", t:expect("\n> $"))
         assert.equal("3\tnil", t:enter("n, i"))
      end)

      it("raises in a script, which may catch it, and otherwise dies of it", function()
         local code = [[
            local function spin() print("go") while true do grain.ones(9):sum() end end
            print(pcall(spin))
            spin()]]
         t = Terminal.start(folder, "-e " .. system.quote(code))
         for _ = 1, 2 do
            t:expect("go\n")
            t:type(CTRL_C)
            assert.matches("%(command line%):1: ", t:expect("interrupted"))
         end
         assert.equal(130, t:finish())
      end)

      it("ends a script that is in a compiled loop", function()
         t = Terminal.start(
            folder,
            [[-e 'for i = 1, 1/0 do if i == 1e6 then print("go") while true do end end end']]
         )
         t:expect("go\n")
         system.run("sleep 0.1")
         t:type(CTRL_C)
         assert.equal(130, t:finish())
      end)
   end)
end)
