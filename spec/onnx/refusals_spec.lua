-- The ONNX files that grain refuses: those that need what it lacks, are damaged, or pass a limit.

local fixtures = require "spec.onnx.fixtures"
local grain = require "grain"
local system = require "spec.support.system"

local node, write, load = fixtures.node, fixtures.write, grain.onnx.load

describe("grain.onnx.load", function()
   it("names all that it lacks in one error", function()
      local _, message = pcall(
         load,
         write({
            node("a = RoiAlign x"),
            node("b = com.example.Blur a"),
            node("c = Relu b", { sharpness = 2 }),
            node("d = Pad c x", { mode = "mirror" }),
            node("y = Cast d", { to = 14 }),
         })
      )
      for _, part in ipairs({ "RoiAlign", "com.example.Blur", "sharpness", "mirror", "complex64" }) do
         assert.matches(part, message, 1, true)
      end
      assert.raises("opset 99", load, write({ node("y = Relu x") }, { opset = 99 }))
   end)

   it("names hundreds of missing operators, even after a sparse initializer", function()
      local nodes, sparse = { node("y = Relu w") }, { { values = { name = "w" } } }
      for i = 1, 300 do
         table.insert(nodes, node(("y%d = com.example.Op%03d x"):format(i, i)))
      end
      local _, message = pcall(load, write(nodes, { sparse_initializers = sparse }))
      assert.matches("sparse initializers", message, 1, true)
      assert.equal(300, select(2, message:gsub("com%.example%.Op%d%d%d", "")))
   end)

   it("refuses a graph whose values are undefined, or defined twice", function()
      assert.raises(
         "'z' is used before anything defines it",
         load,
         write({ node("y = Relu z"), node("z = Relu y") })
      )
      assert.raises("'y' is defined twice", load, write({ node("y = Relu x"), node("y = Neg x") }))
   end)

   it("refuses a file that is cut short, or of another kind", function()
      local bytes = system.read(fixtures.path("classifier"))
      for size = 0, #bytes - 20, 97 do
         assert.raises("ONNX", load, { bytes = bytes:sub(1, size) })
      end
      assert.raises("ONNX", load, "README.md")
   end)

   it("refuses a tensor that declares more than it holds", function()
      local huge = { name = "w", data_type = 1, dims = { 2 ^ 20, 2 ^ 20 }, float_data = { 1 } }
      assert.raises("it has 1 values", load, write({ node("y = Add x w") }, { initializers = { huge } }))
   end)

   --- Function i calls the next one twice, or the last one is a Relu.
   local function nested(depth, last)
      local functions = {}
      for i = 1, depth do
         local callee = i < depth and "local.F" .. i + 1 or last
         functions[i] = {
            name = "F" .. i,
            domain = "local",
            input = { "x" },
            output = { "y" },
            node = { node("a = " .. callee .. " x"), node("y = " .. callee .. " a") },
         }
      end
      return write({ node("y = local.F1 x") }, { functions = functions })
   end

   it("limits the depth of calls, the nodes that they come to, and a node's operands", function()
      assert.close({ 0, 2 }, load(nested(5, "Relu"))(grain.tensor({ -1, 2 })))
      assert.raises("nested more than 32 deep", load, nested(2, "local.F1"))
      assert.raises("more than 1000000 nodes", load, nested(30, "Relu"))
      assert.raises("more than 7000 inputs", load, write({ node("y = Sum" .. (" x"):rep(7001)) }))
   end)

   describe("with external data", function()
      local outer = system.folder()
      local inner = outer .. "/model"
      system.run(
         ("mkdir -p %s/weights && ln -s ../secret %s/link && ln -s .. %s/up && mkfifo %s/pipe"):format(
            inner,
            inner,
            inner,
            inner
         )
      )
      system.write(outer .. "/secret", grain.tensor({ 7, 7 }):bytes())
      system.write(inner .. "/weights/w", grain.tensor({ 0, 1, 2 }):bytes())

      local function model_with(location, offset)
         local entries = { { key = "location", value = location }, { key = "offset", value = offset or "0" } }
         local weight =
            { name = "w", data_type = 1, dims = { 2 }, data_location = 1, external_data = entries }
         return write({ node("y = Add x w") }, { initializers = { weight }, path = inner .. "/model.onnx" })
      end

      it("reads below the model's folder", function()
         assert.close({ 11, 12 }, load(model_with("weights/w", "4"))(grain.tensor({ 10, 10 })))
      end)

      it("never leaves that folder", function()
         for _, location in ipairs({
            "../secret",
            outer .. "/secret",
            "weights/../../secret",
            "link",
            "up/secret",
         }) do
            assert.raises("outside the model's folder", load, model_with(location))
         end
      end)

      it("says what is wrong with the data", function()
         assert.raises("No such file", load, model_with("absent"))
         assert.raises("too short", load, model_with("weights/w", "8"))
         assert.raises("not a size", load, model_with("weights/w", "-4"))
         assert.raises("not a regular file", load, model_with("pipe"))
      end)
   end)
end)
