local grain = require "grain"
local support = require "spec.exchange.support"
local system = require "spec.support.system"

local contents, fixture = support.contents, support.fixture

--- Loads an ASCII file that is given with commas for its newlines.
local function load(text)
   return support.load(text:gsub(",", "\n") .. "\n")
end

--- A FloatTensor of a rank, sizes, strides and first element, on a storage of a count and elements.
local function tensor(view, storage)
   return ("4,1,3,V 1,17,torch.FloatTensor,%s,4,2,3,V 1,18,torch.FloatStorage,%s"):format(view, storage)
end

for _, form in ipairs({ "binary", "ascii", "short_longs" }) do
   describe("a .t7 file, " .. form, function()
      local root
      setup(function()
         root = grain.load(fixture(form .. ".t7"))
      end)

      it("has tensors of every type, and a GPU's load on the CPU", function()
         for dtype in ("uint8 int8 int16 int32 int64 float16 float32 float64"):gmatch("%S+") do
            assert.same({ dtype, { 2, 3 }, { 10, 32, 2, 3, 4, 5 } }, contents(root[dtype]))
         end
         assert.same({ "float32", { 2, 3 }, { 5, 16, 1, 1.5, 2, 2.5 } }, contents(root.cuda))
         assert.same({ "int64", { 2, 3 }, { -10, -32, -2, -3, -4, -5 } }, contents(root.cuda_long))
         assert.same({ "cpu", { 0 } }, { root.cuda.device, root.empty.shape })
      end)

      it("has views that still share their storage", function()
         assert.same({ { 1, 5, 9 }, { 2, 6, 10 } }, root.columns:totable())
         root.storage[11] = -1
         assert.same({ { -1, 11 }, { -1, 11 } }, root.repeated:totable())
      end)

      it("has Lua's values, objects and cycles", function()
         local list = root.list
         assert.same({ 0.1, -math.huge, "nan" }, { list[1], list[2], tostring(list[3]) })
         assert.same({ true, false, "", " two\nlines\0\255" }, { unpack(list, 4) })
         assert.same({ "my.Node", "a" }, { root.node._class, root.node.label })
         assert.is_true(root.root == root and root.node.itself == root.node)
      end)

      it("is listed", function()
         local listed = support.listed(fixture(form .. ".t7"))
         assert.same({ "int64 2x3", "my.Node", "boolean" }, { listed.int64, listed.node, listed["list.4"] })
      end)
   end)
end

describe("a .t7 file", function()
   it("loads but for its functions, which are reported and never run", function()
      local output, status = system.run(system.lua(([[
         local root = grain.load(%q)
         print(root.weights:sum():item(), root.opt.schedule._class, root.again[1] == root.opt.schedule)
      ]]):format(fixture("function.t7"))))
      local report = ': left out 1 Lua function, which grain never runs: "again.1"\n'
      assert.same(
         { "grain: " .. fixture("function.t7") .. report .. "3\tfunction\ttrue\n", 0 },
         { output, status }
      )
   end)

   it("may be one value, of any type", function()
      assert.is_nil(support.load("\0\0\0\0"))
      assert.equal(2, support.load("\1\0\0\0\0\0\0\0\0\0\0\64"))
      assert.equal("hi", support.load("\2\0\0\0\2\0\0\0hi"))
      assert.is_true(support.load("\5\0\0\0\1\0\0\0"))
      assert.same({ 2, 3 }, load(tensor("1,2,1,2", "3,1 2 3")):totable())
      assert.same({ _class = "nn.Old" }, load("4,1,6,nn.Old,3,2,0"))
   end)

   it("is listed though its keys are tensors", function()
      local key = "4,%d,3,V 1,16,torch.ByteTensor,1,1,1,1,4,%d,3,V 1,17,torch.ByteStorage,1,x5,1,"
      load("3,1,2," .. key:format(2, 3) .. key:format(4, 5))
      assert.equal(2, #grain.inspect(support.scratch("given")))
   end)

   it("is told from a column of numbers", function()
      assert.same({ 7, { 8 } }, load("3,1,2,1,1,1,7,1,2,3,2,1,1,1,1,8"))
      assert.is_false(require("grain.files.t7").recognises("3\n1\n2\n1\n1\n1\n7\n"))
   end)

   it("may nest far deeper than Lua's stack, up to a limit #long", function()
      local function nested(depth)
         local parts = {}
         for i = 1, depth do
            parts[i] = ("3,%d,1,2,1,k,"):format(i)
         end
         return table.concat(parts) .. "0"
      end
      assert.is_table(load(nested(50000)).k.k)
      local state = { k = 0 }
      grain.load(support.scratch("given"), { into = state })
      assert.is_table(state.k.k)
      assert.raises(
         "nested more than 200 deep",
         grain.load,
         support.scratch("given"),
         { into = grain.Chain() }
      )
      assert.raises("nested more than 100000 deep", load, nested(100001))
   end)

   it("is refused if a tensor reaches outside its storage", function()
      for _, view in ipairs({
         "1,4,1,1",
         "1,2,1,3",
         "1,2,3,1",
         "1,2,-1,2",
         "1,1,1,0",
         "2,2 2,9223372036854775807 9223372036854775807,3",
      }) do
         assert.raises("reaches outside its storage of 3 elements", load, tensor(view, "3,1 2 3"))
      end
      assert.raises("the limit is 2^31", load, tensor("1,4000000000,0,1", "1,1"))
      assert.raises("13 axes", load, tensor("13", "1,1"))
      assert.raises("no storage of its own type", load, "4,1,3,V 1,17,torch.FloatTensor,1,1,1,1,4,1")
   end)

   it("is refused if it declares more than it holds", function()
      assert.raises("declares 1000000000000 numbers", load, tensor("1,1,1,1", "1000000000000,1"))
      assert.raises("declares 2000000000 entries", load, "3,1,2000000000,2,1,k,0")
      assert.raises("cut short", load, "3,1,1,2,2000000000,k,0")
   end)

   it("is refused, with the cause, if it is damaged or has a class with its own format", function()
      assert.raises("refers to object 5 of 1", load, "3,1,1,2,1,k,3,5")
      assert.raises("unknown type 9", load, "3,1,1,2,1,k,9")
      assert.raises("a table has the key nil", load, "3,1,1,0,2,1,k")
      assert.raises('"x" where a number should be', load, tensor("1,1,1,1", "1,x"))
      assert.raises("more data follows", load, "3,1,1,2,1,k,0,3,2,0")
      assert.raises("class tds.Vec, which has a format of its own", load, "4,1,3,V 1,7,tds.Vec,3,0")
      assert.raises("CRLF", support.load, (system.read(fixture("ascii.t7")):gsub("\n", "\r\n")))
   end)
end)
