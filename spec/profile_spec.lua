local grain = require "grain"

local QUIET = { print = false, trace = false }

local function row_of(rows, op)
   for _, row in ipairs(rows) do
      if row.op == op then
         return row
      end
   end
end

describe("profile", function()
   local a, b = grain.randn(20, 30), grain.randn(30, 40)
   local function work()
      a:matmul(b):tanh()
      a:matmul(b)
   end

   it("counts calls, arithmetic and bytes by op", function()
      local rows = grain.profile(work, QUIET)
      local product, tanh = row_of(rows, "product"), row_of(rows, "tanh")
      assert.same({ 2, 2, 1 }, { #rows, product.calls, tanh.calls })
      assert.equal(2 * (2 * 20 * 30 * 40), product.flops)
      assert.equal(2 * 4 * (600 + 1200 + 800), product.bytes)
      assert.equal(4 * 1600, tanh.bytes)
      assert.is_true(rows[1].seconds >= rows[2].seconds and rows[2].seconds > 0)
   end)

   it("tells shapes apart when asked", function()
      local rows = grain.profile(function()
         a:tanh()
         b:tanh()
      end, { print = false, trace = false, by_shape = true })
      local shapes = { rows[1].shapes, rows[2].shapes }
      table.sort(shapes)
      assert.same({ "20x30, 20x30", "30x40, 30x40" }, shapes)
   end)

   it("sees the kernels of a compiled function", function()
      local compiled = grain.compile(function(x)
         return x:matmul(b):tanh()
      end)
      compiled(a)
      local rows = grain.profile(function()
         compiled(a)
      end, QUIET)
      assert.equal(2 * 20 * 30 * 40, row_of(rows, "product").flops)
   end)

   it("prints a table, and writes a Chrome trace", function()
      local path, printed = os.tmpname(), stub(_G, "print")
      grain.profile(work, { trace = path })
      local text = printed.calls[1].vals[1]
      printed:revert()
      assert.matches("op +ms +share +calls +GFLOP/s +MB +GB/s\n", text)
      assert.matches("\nproduct +[%d.]+ +[%d.]+%% +2 +[%d.]+ +0%.02 ", text)
      local listed = assert(io.open(path)):read("*a"):match('^{"traceEvents":(%b[])}%s*$')
      local events = assert(load("return {" .. listed:sub(2, -2):gsub('"(%a+)":', "%1=") .. "}"))()
      assert.same({ "product", "tanh", "product" }, { events[1].name, events[2].name, events[3].name })
      assert.same({ "X", "20x30, 30x40" }, { events[1].ph, events[1].args.shapes })
      assert.is_true(events[2].ts > events[1].ts)
   end)

   it("replaces an earlier trace, and refuses any other file before it runs", function()
      local system = require "spec.support.system"
      local path = system.folder() .. "/trace.json"
      grain.profile(work, { trace = path, print = false })
      grain.profile(os.clock, { trace = path, print = false })
      assert.not_matches("tanh", system.read(path))
      assert.raises("is not a trace of grain's", grain.profile, error, { trace = system.write(path, "[1]") })
      assert.equal("[1]", system.read(path))
   end)

   it("ends with an error in the function, and does not nest", function()
      assert.raises("another profile is running", grain.profile, function()
         grain.profile(work, QUIET)
      end, QUIET)
      assert.equal(2, #grain.profile(work, QUIET))
      assert.raises(
         "cannot write the trace",
         grain.profile,
         work,
         { print = false, trace = "/no/such/t.json" }
      )
   end)
end)
