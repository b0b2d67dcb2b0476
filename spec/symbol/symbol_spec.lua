local grain = require "grain"
local chain, symbol, tensor = grain.chain, grain.symbol, grain.tensor
local variable = symbol.variable

local function value(net, inputs, options)
   return net:bind("cpu", inputs):forward(nil, options)[1]
end

describe("a symbol", function()
   local x, w
   before_each(function()
      x, w = variable("x"), variable("w")
   end)

   it("lists its inputs, and prints each node", function()
      local loss = ((x:matmul(w) - 1) ^ 2):sum({ keepdim = true }):set_attr("note", "mine")
      assert.same(
         { { "x", "w" }, { "sum1" }, {} },
         { loss:list_inputs(), loss:list_outputs(), loss:list_auxiliaries() }
      )
      assert.equal(
         "x = variable()\nw = variable()\nmatmul1 = matmul(x, w)\nsub1 = sub(matmul1, b = 1)\n"
            .. 'pow1 = pow(sub1, b = 2)\nsum1 = sum(pow1, keepdim = true) [note = "mine"]\nreturn sum1',
         tostring(loss)
      )
   end)

   it("takes numbers and tensors on either side of an operator", function()
      local two = tensor({ 2, 2 })
      local net = symbol.group({
         1 - x,
         6 / x,
         2 ^ x,
         x ^ 2,
         x % 2,
         7 % x,
         -x,
         two * x,
         x + two,
         x:maximum(2),
         grain.minimum(2, x),
         x:lt(2),
         grain.ge(2, x),
         two:gt(x),
      })
      assert.close(
         { 0, -2, 6, 2, 2, 8, 1, 9, 1, 1, 0, 1, -1, -3, 2, 6, 3, 5, 2, 3, 1, 2, 1, 0, 1, 0, 1, 0 },
         net:bind("cpu", { tensor({ 1, 3 }) }):forward()
      )
   end)

   it("may be an option, a member of a list, or a subscript", function()
      local inputs = { x = tensor({ { 1, 2 }, { 3, 4 } }), w = tensor({ 1, 0 }) }
      assert.close({ 2, 2, 4, 4 }, value(grain.linear(grain.eye(2), { weight = x, bias = w }), inputs))
      assert.close({ 1, 0, 9, 3, 4 }, value(grain.cat({ w, tensor({ 9 }), x[2] }), inputs))
      assert.close({ 2, 1, 4, 3 }, value(x[{ {}, w }], inputs))
   end)

   it("stands for a changed copy after a write", function()
      local y, input = x * 1, tensor({ 1, 2 })
      local before = y + 0
      y[1] = 5
      assert.equal(y, y:add_(x))
      x:zero_()
      assert.close({ 6, 4, 1, 2, 0, 0 }, symbol.group({ y, before, x }):bind("cpu", { input }):forward())
      assert.close({ 1, 2 }, input)
      assert.raises("add_: a symbol cannot be written into a tensor", input.add_, input, w)
   end)

   it("has as many results as its op, or says how to ask for them", function()
      local values, indices = x:sort()
      assert.same({ "sort1.1", "sort1.2" }, symbol.group({ values, indices }):list_outputs())
      assert.close({ 1, 0 }, value(indices, { tensor({ 4, 3 }) }))
      assert.raises(
         "gave 2 results, but the symbol has 1; ask for them all with results(2)",
         value,
         x:unbind(),
         {
            tensor({ 4, 3 }),
         }
      )
      assert.close({ 3 }, value(select(2, x:unbind():results(2)), { tensor({ 4, 3 }) }))
   end)

   it("checks a call at once, at the caller's line", function()
      assert.raises("symbol_spec.lua:", function()
         x:sum({ keepdims = true })
      end)
      assert.raises("sum: unknown option 'keepdims' (did you mean 'keepdim'?)", x.sum, x, { keepdims = true })
      assert.raises("there is no axis 0", x.softmax, x, 0)
      assert.raises("matmul: argument 'b' is missing", x.matmul, x)
      assert.raises("relu: this symbol is a group of 2", grain.relu, symbol.group({ x, w }))
      assert.raises("a symbol has no 'shape'", function()
         return x.shape
      end)
      assert.raises("cannot be compared", function()
         return x < w
      end)
   end)

   it("names nodes by structure alone, and uniquely", function()
      local function build()
         local options = { outputs = 2 }
         return symbol.fully_connected(x, options) + symbol.fully_connected(x, options) + variable()
      end
      local names = { "x", "fully_connected1.weight", "fully_connected1.bias" }
      names[4], names[5], names[6] = "fully_connected2.weight", "fully_connected2.bias", "variable1"
      assert.same(names, build():list_inputs())
      assert.equal(build():to_json(), build():to_json())
      assert.equal("add2", build():name())
      assert.equal("relu2", x:relu():set_name("relu1"):relu():name())
      assert.is_nil(symbol.group({ x, w }):name())
      local twins = x + variable("x")
      assert.raises("two different variables are both named 'x'", twins.list_inputs, twins)
   end)

   it("holds attributes, and gives access to its insides", function()
      local net = variable("a", { attrs = { lr = 0.5 } }):relu():set_name("hidden"):sum()
      assert.same({ lr = 0.5 }, net:internals():output("a"):attr())
      assert.is_nil(net:set_attr("k", "v"):set_attr("k", nil):attr("k"))
      assert.close({ 0, 2 }, value(net:internals():output("hidden"), { tensor({ -1, 2 }) }))
      assert.raises("unknown output 'hiden' (did you mean 'hidden'?)", net.output, net:internals(), "hiden")
      assert.raises("there is no output 2", net.output, net, 2)
      assert.raises("'value' must be a string, a number or a boolean", net.set_attr, net, "k", {})
   end)

   it("escapes names for Graphviz", function()
      assert.equal(
         'digraph symbol {\n  n1 [label="a\\"];\\\\\\nb\\nvariable", shape=ellipse];\n'
            .. '  n2 [label="softmax1\\nsoftmax\\naxis = 1", shape=box, peripheries=2];\n  n1 -> n2;\n}\n',
         variable('a"];\\\nb'):softmax(1):to_dot()
      )
   end)

   it("100,000 nodes deep binds, prints, is saved and frees", function()
      local alive = setmetatable({}, { __mode = "k" })
      local function exercise()
         local deep = x:clone()
         alive[select(2, next(deep))[1].node] = true
         for _ = 2, 100000 do
            deep = deep + 1
         end
         assert.equal(100001, select(2, tostring(deep):gsub("\n", "")))
         local run = symbol.from_json(deep:to_json()):bind("cpu", { tensor({ 1 }) })
         assert.close({ 100000 }, run:forward(nil, { train = true }))
         run:backward()
         assert.close({ 1 }, run.grads.x)
      end
      exercise()
      collectgarbage()
      assert.is_nil(next(alive))
   end)
end)

describe("infer_shape", function()
   local x, w = variable("x"), variable("w")

   it("gives inputs and auxiliaries by name, and outputs as a list", function()
      local h = symbol.convolution(x, { outputs = 6, kernel = { 5, 3 }, groups = 2, name = "c" })
      h = symbol.fully_connected(symbol.batch_norm(h, { name = "n" }), { outputs = 10, name = "f" })
      local inputs, outputs, auxiliaries =
         symbol.softmax_output(h, variable("y")):infer_shape({ x = { 8, 4, 9, 9 } })
      assert.same({
         x = { 8, 4, 9, 9 },
         ["c.weight"] = { 6, 2, 5, 3 },
         ["c.bias"] = { 6 },
         ["n.beta"] = { 6 },
         ["f.weight"] = { 6 * 5 * 7, 10 },
         ["f.bias"] = { 10 },
         y = { 8 },
      }, inputs)
      assert.same(
         { { { 8, 10 } }, { ["n.moving_mean"] = { 6 }, ["n.moving_var"] = { 6 } } },
         { outputs, auxiliaries }
      )
   end)

   it("gives an unknown operand the other's shape", function()
      assert.same({ x = { 2, 3 }, w = { 2, 3 } }, (w + x):infer_shape({ x = { 2, 3 } }))
   end)

   it("takes an op that names a device", function()
      local net = x:zeros_like({ device = "cpu" }) + x
      assert.same({ { 2, 3 } }, select(2, net:infer_shape({ x = { 2, 3 } })))
   end)

   it("needs no memory", function()
      local net = x:avg_pool(2, { padding = 1 }):exp()
      assert.same(
         { { 2 ^ 20, 2 ^ 10, 513, 513 } },
         select(2, net:infer_shape({ x = { 2 ^ 20, 2 ^ 10, 1024, 1024 } }))
      )
   end)

   it("names the node where shapes conflict", function()
      local net = x:relu():matmul(w):set_name("scores"):sum()
      local conflict = "infer_shape: node 'scores': matmul: shape 4x3 has 3 columns but shape 5x2 has 5 rows"
      assert.raises(conflict, net.infer_shape, net, { x = { 4, 3 }, w = { 5, 2 } })
      assert.raises("node 'scores': cannot infer the shape of 'w'", net.infer_shape, net, { x = { 4, 3 } })
      assert.raises("unknown input 'z'", net.infer_shape, net, { z = { 4, 3 } })
      net = symbol.fully_connected(x, w, { outputs = 7, name = "fc" })
      assert.raises("node 'fc': 'weight' has shape 3x2, but the layer needs ?x7", net.infer_shape, net, {
         x = { 4, 3 },
         w = { 3, 2 },
      })
      net = x[x:gt(0)]
      assert.raises("depends on a tensor's values", net.infer_shape, net, { x = { 4 } })
      assert.close({ 2 }, value(net, { tensor({ -1, 2 }) }))
   end)
end)

describe("a chain applied to a symbol", function()
   local x = variable("x")

   local function same_as_eager(model, input, net)
      local run = (net or model(x)):bind("cpu", { x = input })
      local expected = model(input)
      assert.close(expected, run:forward(nil, { train = true })[1], 1e-5)
      run:backward()
      expected:sum():backward()
      for name, parameter in model:named_parameters() do
         assert.equal(parameter, run.inputs[name])
         assert.close(parameter.grad, run.grads[name], 1e-5)
      end
   end

   it("brings its parameters and buffers, named by their paths", function()
      local model =
         chain.Sequential({ chain.Conv2d(1, 2, 3), chain.BatchNorm(2), chain.Flatten(), chain.Linear(8, 3) })
      assert.same(
         { "x", "1.weight", "1.bias", "2.weight", "2.bias", "4.weight", "4.bias" },
         model(x):list_inputs()
      )
      assert.same({ "2.running_mean", "2.running_var" }, model(x):list_auxiliaries())
      same_as_eager(model, grain.randn(3, 1, 4, 4))
   end)

   it("shares a parameter that is used twice, and tells two chains apart", function()
      local a, b = chain.Linear(2, 2), chain.Linear(2, 2)
      assert.same({ "x", "weight", "bias" }, a(a(x)):list_inputs())
      assert.same(
         { "x", "Linear1.weight", "Linear1.bias", "Linear2.weight", "Linear2.bias" },
         b(a(x)):list_inputs()
      )
      local tied = chain.Sequential({ chain.Linear(3, 2), chain.Linear(2, 3) })
      chain.tie(tied[2], "weight", tied[1], "weight", { transpose = true })
      same_as_eager(tied, grain.randn(4, 3))
   end)

   it("follows the executor's mode, unless it is frozen", function()
      local ones = grain.ones(200)
      for _, model in ipairs({ chain.Dropout(0.5), chain.Dropout(0.5):eval() }) do
         assert.close(ones, value(model(x), { ones }))
         assert.equal(0, value(model(x), { ones }, { train = true }):min():item())
      end
      assert.close(ones, value(chain.Dropout(0.5):freeze()(x), { ones }, { train = true }))
      assert.close(ones, value(x:dropout(0.5, false), { ones }, { train = true }))
      assert.is_true(value(chain.RReLU()(x), { -ones }, { train = true }):std():item() > 0.01)

      local norm, input = chain.BatchNorm(1), tensor({ { 1 }, { 3 } })
      assert.close({ 1, 3 }, value(norm(x), { x = input }), 1e-4)
      assert.close({ -1, 1 }, value(norm(x), { x = input }, { train = true }), 1e-4)
      assert.close({ 0.2 }, norm.running_mean)
      assert.close(
         { -1, 1 },
         value(chain.BatchNorm(1, { track_running_stats = false })(x), { x = input }),
         1e-4
      )
   end)

   it("may be recurrent, or attend with dropout", function()
      local input = grain.randn(2, 3, 4)
      same_as_eager(chain.LSTM(4, 2, { layers = 2, bidirectional = true }), input)
      same_as_eager(chain.TransformerBlock(4, 2, { causal = true }), input)
      local attention = chain.MultiHeadAttention(4, 2, { dropout = 0.5 })
      for _, net in ipairs({ attention(x), attention:eval()(x) }) do
         assert.close(attention(input), value(net, { x = input }), 1e-5)
         assert.is_false(attention(input):allclose(value(net, { x = input }, { train = true })))
      end
   end)

   it("gives a frozen parameter no gradient", function()
      local run = chain.Linear(2, 2):freeze()(x):bind("cpu", { x = grain.ones(1, 2) })
      assert.same({ "x" }, require("grain.core.check").names(run.grads))
   end)

   it("makes a symbol of an op on parameters alone", function()
      local Scaled = grain.Chain:extend("Scaled")
      function Scaled:init()
         self.log_scale = grain.parameter(grain.randn(3))
      end
      function Scaled:forward(input)
         return input * self.log_scale:exp()
      end
      local model = Scaled()
      same_as_eager(model, grain.randn(2, 3), model(x))
      assert.raises("mul: a tensor here was computed from parameters alone", model.forward, model, x)
      same_as_eager(model:zero_grad(), grain.randn(2, 3), symbol.apply(model, x))
      assert.equal("detach", grain.detach({ x })[1]:to_json():match('"op": *"(detach)"'))
      local picked = grain.tensor({ 5, 6, 7 })[x]:bind("cpu", { x = grain.tensor({ 2, 0 }) })
      assert.close({ 7, 5 }, picked:forward()[1])
      assert.is_true(grain.is_tensor(model.log_scale:exp()))
   end)
end)
