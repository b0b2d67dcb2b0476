local grain = require "grain"
local harness = require "spec.support.harness"
local rows = require "spec.support.rows"

local autocast, chain = grain.autocast, grain.chain
local torch = grain.load("spec/autocast/expected.h5")
local device = os.getenv("GRAIN_TEST_DEVICE") or "cpu"

--- The arguments that expected_values.py gives each op.
local function arguments(name, dtype)
   local x = grain.rand({ 4, 4 }, { dtype = dtype, device = device })
   local s, v = x:unsqueeze(1), x:diag()
   local special = {
      matmul = { x, x },
      mm = { x, x },
      linear = { x, x },
      bmm = { s, s },
      mv = { x, v },
      dot = { v, v },
      einsum = { "ij,jk->ik", x, x },
      conv1d = { s, s },
      conv_transpose1d = { s, s:transpose(1, 2) },
      prelu = { x, v },
      pow = { x, 2 },
      logsumexp = { x, 1 },
      cumsum = { x, 1 },
      cumprod = { x, 1 },
      layer_norm = { x, { 4 } },
      rms_norm = { x, { 4 } },
      group_norm = { s, 2 },
      scaled_dot_product_attention = { s, s, s },
   }
   local is_pair = name:find("_loss") or name:find("entropy") or name:find("similarity")
   return special[name] or is_pair and { x, x } or { x }
end

--- The network of expected_values.py. Returns its parameters, and the function that gives loss and logits.
local function network(dtype)
   local p = {}
   for _, name in ipairs({ "x", "kernel", "weight", "bias" }) do
      p[name] = torch[dtype .. "_" .. name]:clone():to(device)
      p[name].requires_grad = true
   end
   local labels = grain.tensor({ 0, 4, 2 }, { device = device })
   return p,
      function()
         local logits = grain.linear(grain.conv1d(p.x, p.kernel):relu():flatten(2), p.weight, p.bias)
         return grain.cross_entropy(logits, labels), logits
      end
end

local w = grain.tensor({ { 1.001, 2 }, { 3, 4 } }, { device = device })

local function square()
   return w:matmul(w)
end

describe("autocast", function()
   it("gives each op the dtype that PyTorch gives it on CUDA", function()
      local named, expected, found = { [16] = "bfloat16", [32] = "float32", [64] = "float64" }, {}, {}
      for key, bits in pairs(torch) do
         local name = key:match("^bits_(.*)")
         for i, dtype in ipairs(name and { "bfloat16", "float32", "float64" } or {}) do
            local case = name .. " of " .. dtype
            expected[case] = named[bits:item(i)]
            found[case] = autocast("bfloat16", grain[name], unpack(arguments(name, dtype))).dtype
         end
      end
      assert.equal("bfloat16", expected["matmul of float32"])
      for case, dtype in pairs(expected) do
         assert.equal(case .. ": " .. dtype, case .. ": " .. found[case])
      end
   end)

   -- The bound is one unit in the last place, for values below 1.
   for dtype, tolerance in pairs({ bfloat16 = 2 ^ -8, float16 = 2 ^ -11 }) do
      it("has PyTorch's values and float32 gradients in " .. dtype, function()
         local p, forward = network(dtype)
         local loss, logits = autocast(dtype, forward)
         loss:backward()
         assert.same({ "float32", dtype }, { loss.dtype, logits.dtype })
         assert.close(torch[dtype .. "_logits"], logits, tolerance)
         assert.close(torch[dtype .. "_loss"]:item(), loss, tolerance)
         for name, parameter in pairs(p) do
            assert.same({ "float32", "float32" }, { parameter.dtype, parameter.grad.dtype })
            assert.close(torch[dtype .. "_" .. name .. "_grad"], parameter.grad, tolerance)
         end
      end)
   end

   it("leaves every op of the table near its float64 result", function()
      for family, list in rows.families() do
         local references = harness.expected(family)
         for _, row in ipairs(device == "cpu" and list or {}) do
            local case = row.torch and not (row.skip or {}).half and rows.case(row, "float")
            local expected = case and references[case.key]
            if expected and not (row.skip or {}).float then
               local subject = harness.subject(row, references, device)
               local inputs, leaves = subject:inputs(case, "float32")
               for i, y in ipairs(autocast("bfloat16", subject.evaluate, subject, inputs, leaves)) do
                  if y.dtype:find("float") then
                     assert(pcall(assert.close, expected[i].values, y, 6e-2), row[1])
                  end
               end
            end
         end
      end
   end)

   it("does not reach backward, nor a custom op's", function()
      local product = grain.custom_op({
         name = "product_with_w",
         forward = function(_, x)
            return x * 1
         end,
         backward = function(_, g)
            return g:matmul(w)
         end,
      })
      local function gradient(dtype)
         local x = w:clone()
         x.requires_grad = true
         local loss = autocast("bfloat16", grain.matmul, x, w):sum() + product(x:matmul(w)):sum()
         local matrix = x:to("cpu") + 9 * grain.eye(x:size(1)) -- an inverse's gradient calls matmul
         loss = loss + grain.linalg.inv(matrix):sum():to(device)
         return autocast(dtype, grain.grad, loss, x):totable()
      end
      assert.same(gradient(false), gradient("bfloat16"))
   end)

   it("nests, and ends with its function, even on an error", function()
      autocast("bfloat16", function()
         assert.equal("float32", autocast(false, square).dtype)
         assert.equal("float32", autocast(nil, square).dtype)
         assert.equal("float16", autocast("float16", square).dtype)
         assert.raises("columns", autocast, false, grain.matmul, w, w:narrow(1, 1, 1))
         assert.equal("bfloat16", square().dtype)
      end)
      assert.raises("oops", autocast, "bfloat16", error, "oops")
      assert.equal("float32", square().dtype)
   end)

   it("leaves integers, and writes in place, alone", function()
      local whole, half = w:to("int64"), w:to("bfloat16")
      assert.equal("int64", autocast("bfloat16", grain.sum, whole).dtype)
      assert.equal("bfloat16", autocast("bfloat16", grain.exp_, half).dtype)
   end)

   it("refuses other dtypes", function()
      assert.raises(
         [[autocast: 'dtype' must be "bfloat16", "float16", or false]],
         autocast,
         "float32",
         square
      )
      assert.raises("autocast: 'fn' must be", autocast, "bfloat16")
   end)

   it("is a guard of compiled plans and bound symbols", function()
      local compiled, x = grain.compile(square), grain.symbol.variable("x")
      local bound = x:matmul(x):bind(device, { x = w })
      for _ = 1, 2 do
         for _, dtype in ipairs({ false, "bfloat16", "float16" }) do
            local y = autocast(dtype, compiled)
            assert.equal(dtype or "float32", y.dtype)
            assert.close(autocast(dtype, square), y, 0)
            assert.close(y, autocast(dtype, bound.forward, bound)[1], 0)
         end
      end
   end)
end)

describe("fit's precision", function()
   local function train(precision, compile)
      grain.seed(1)
      local x = grain.randn(64, 2)
      local y = (x:select(2, 1) * x:select(2, 2)):gt(0):to("int64")
      local model = chain.Sequential({ chain.Linear(2, 16), grain.tanh, chain.Linear(16, 2) }):to(device)
      local data, dtypes = grain.data.loader({ x:to(device), y:to(device) }, { batch_size = 64 }), {}
      local history = grain.fit(model, {
         data = data,
         validation = data,
         loss = grain.cross_entropy,
         optimizer = grain.optim.Adam(model, { lr = 0.05 }),
         metrics = {
            seen = function(output)
               dtypes[output.dtype] = true
               return 0
            end,
         },
         epochs = 40,
         precision = precision,
         compile = compile,
         progress = false,
      })
      return history[40].val_loss, dtypes, model
   end

   it("trains float32 parameters as well in bfloat16, eagerly and compiled", function()
      local exact, loss, dtypes, model = train(), train("bfloat16")
      assert.is_true(exact < 0.2)
      assert.close(exact, loss, 0.02)
      assert.same({ bfloat16 = true }, dtypes)
      for _, p in model:named_parameters() do
         assert.equal("float32", p.dtype)
         assert.is_false(grain.equal(p, p:to("bfloat16"):to("float32")))
      end
      assert.close(loss, (train("bfloat16", true)), 1e-3)
   end)

   it("can turn autocast off, and refuses other dtypes", function()
      assert.same({ float32 = true }, (select(2, autocast("bfloat16", train, "float32"))))
      assert.raises([['precision' must be one of "float32", "bfloat16", "float16"]], train, "float64")
   end)
end)
