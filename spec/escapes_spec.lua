-- Text from a file cannot steer the terminal, and a NUL never cuts a string short.

local grain = require "grain"
local printing = require "grain.core.printing"
local show = require "grain.cli.repl.show"
local system = require "spec.support.system"

local folder = system.folder()

--- ESC, the C1 control that stands for "ESC [", a right-to-left override, and a carriage return.
local STEERING = "a\27[2J\194\155\226\128\174\rb"
local ESCAPED = [[a\027[2J\194\155\226\128\174]]

local function assert_escaped(text)
   assert.matches(ESCAPED, text, 1, true)
   assert.is_nil(text:find("[\27\r]") or text:find("\194\155") or text:find("\226\128\174"))
end

local function problem_of(...)
   return (select(2, pcall(...)))
end

describe("printable", function()
   it("escapes controls, marks of direction and broken UTF-8, as Lua reads them back", function()
      for _, text in ipairs({
         "\0\a\b\127",
         "\194\128\194\159",
         "\216\156\226\128\143\226\128\168\226\129\166",
         "\155",
         "\192\155",
         "\224\128\155",
         "\237\160\128",
         "\244\144\128\128",
         "\248\136\128\128",
         "\226\128",
      }) do
         local escaped = grain.data.printable(text)
         assert.matches("^[\\%d]+$", escaped)
         assert.equal(text, load("return '" .. escaped .. "'")())
      end
   end)

   it("leaves other text alone", function()
      local text = "é\194\160猫 🐈 שלום \\ \226\128\141\n\t"
      assert.equal(text, grain.data.printable(text))
      assert.equal("a\\010b", printing.printable("a\nb"))
   end)

   it("quotes whole characters", function()
      assert.same({ [["\"é\n"]], true }, { printing.quoted('"é\n猫', 6) })
   end)
end)

describe("a file's text is escaped in", function()
   local weights = folder .. "/a.safetensors"
   grain.save({ [STEERING] = grain.ones(1) }, weights)

   it("errors from Lua and from C", function()
      assert_escaped(problem_of(grain.load, weights, { into = grain.chain.Linear(1, 1) }))
      assert_escaped(problem_of(grain.load, folder .. "/" .. STEERING))
      assert_escaped(problem_of(grain.zeros, 1, { dtype = STEERING }))
      assert_escaped(problem_of(grain.seed, STEERING))
   end)

   it("listings and frames", function()
      assert_escaped(tostring(grain.inspect(weights)))
      assert_escaped(tostring(grain.inspect(system.write(folder .. "/" .. STEERING, "a,b\n1,2"))))
      local cell = STEERING:gsub("\r", "")
      for _, text in ipairs({ cell .. ",n\nx,1", "a,n\n" .. cell .. ",1" }) do
         assert_escaped(tostring(grain.data.read_csv(system.write(folder .. "/a.csv", text))))
      end
   end)

   it("chains and symbols", function()
      local model = grain.Chain()
      model[STEERING] = grain.chain.Linear(1, 1)
      assert_escaped(tostring(model))
      assert_escaped(model:summary())
      local symbol = grain.symbol.variable(STEERING)
      assert_escaped(tostring(symbol))
      assert_escaped((symbol:to_dot():gsub("\\\\", "\\")))
   end)

   it("class names and plots", function()
      local labels = grain.tensor({ 0, 1 }, { dtype = "int64" })
      assert_escaped(tostring(grain.metrics.confusion_matrix(labels, labels, { names = { STEERING, "b" } })))
      local figure = grain.plot.line({ 1, 2 }, { title = STEERING })
      assert_escaped(figure:text({ color = false, width = 80 }))
      assert_escaped(figure:svg())
   end)

   it("the REPL's results", function()
      for _, value in ipairs({ STEERING, { [STEERING] = 1 }, setmetatable({}, { __name = STEERING }) }) do
         assert_escaped(show.value(value, function(_, text)
            return text
         end, 80))
      end
   end)

   it("a script's own errors", function()
      local script =
         system.write(folder .. "/fails.lua", ("error(next((require 'grain'.load(%q))), 0)"):format(weights))
      assert_escaped((system.run("scripts/grain " .. script)))
   end)
end)

describe("a NUL is refused in", function()
   local x = grain.ones(2, 3)

   it("an op's strings and the names of its options", function()
      assert.raises("holds a NUL", grain.einsum, "ij->ji\0k", x)
      assert.raises("holds a NUL", x.to, x, "float64\0")
      assert.raises("holds a NUL", grain.zeros, 1, { device = "cpu\0" })
      assert.raises("axis\\000x", x.sum, x, { ["axis\0x"] = 1 })
      assert.raises("holds a NUL", grain.einsum, "ij->ji\0k", grain.symbol.variable("x"))
   end)

   it("dtypes and devices", function()
      assert.raises("must not hold a NUL", grain.tensor, { 1 }, { dtype = "int64\0" })
      assert.raises("cpu\\000", grain.cuda.synchronize, "cpu\0")
   end)

   it("a name within a file", function()
      for _, extension in ipairs({ "h5", "safetensors", "npz" }) do
         local path = folder .. "/named." .. extension
         grain.save({ a = x }, path)
         assert.raises("a\\000b", grain.load, path, { name = "a\0b" })
      end
   end)

   it("a line of the REPL", function()
      local input = system.write(folder .. "/input.lua", 'print(#"a\0b")\n!echo cut\0short\n')
      local output = system.run("scripts/grain < " .. input)
      assert.matches("^3\n.*must not hold a NUL", output)
   end)
end)
