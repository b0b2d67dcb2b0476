local grain = require "grain"
local system = require "spec.support.system"

local path = system.folder() .. "/table.csv"

local function read(text, options)
   return grain.data.read_csv(system.write(path, text), options)
end

local TEXT = "kind,x,y\nb,1,0.5\n\na,,2\n,3,\nb,8,4\n"

describe("a frame", function()
   local frame = read(TEXT)

   it("describes itself", function()
      assert.same({ { "kind", "x", "y" }, 4 }, { frame.columns, frame.rows })
      assert.same({ kind = "text", x = "number", y = "number" }, frame.types)
      local expected = [[
Frame of 4 rows and 3 columns
  kind  text    "b", "a", NaN, ... (1 missing)
  x     number  1, NaN, 3, ... (1 missing)
  y     number  0.5, 2, NaN, ... (1 missing)]]
      assert.equal(expected, tostring(frame))
      assert.matches("\n  é\\010b  number  1\n  c       number  2$", tostring(read('"é\nb",c\n1,2')))
   end)

   it("gives copies of its columns, by name or position", function()
      frame:column("x"):zero_()
      assert.close({ 1, 0 / 0, 3, 8 }, frame:column(2))
      assert.equal("float64", frame:column(-1).dtype)
      assert.raises("unknown column 'knd' (did you mean 'kind'?)", frame.column, frame, "knd")
      assert.raises("position 0 is outside 1..3", frame.column, frame, 0)
      assert.raises("'self' must be a Frame", frame.column, "x")
   end)

   it("makes a tensor, filling missing cells only when told how", function()
      local x = frame:tensor({ "y", "x" }, { fill = 0 })
      assert.same({ "float32", { { 0.5, 1 }, { 2, 0 }, { 0, 3 }, { 4, 8 } } }, { x.dtype, x:totable() })
      assert.same({ 1, 4, 3, 8 }, frame:tensor("x", { fill = "mean", dtype = "int64" }):totable())
      assert.same({ 3, 2 }, frame:tensor({ "x", "y" }, { fill = { x = "median", y = 9 } })[2]:totable())
      assert.close({ 1, 0 / 0, 3, 8 }, frame:tensor("x", { fill = 0 / 0 }))
      assert.close({ 0 / 0, 2 }, frame:tensor({ "x", "y" }, { fill = { x = 0 / 0, y = 0 } })[2])
      assert.equal(3, read("a\n1\n2\n4\n9\nNA"):tensor("a", { fill = "median" }):item(5))
      assert.raises("'a key of fill' must be a string", frame.tensor, frame, "x", { fill = { 0 } })
      assert.same({ { 1, 7 } }, read("a,b\n1,"):tensor({ fill = 7 }):totable())
      assert.same({ 0, 2 }, read("a,b", { header = true }):tensor().shape)
      assert.raises("column 'x' at line 4 is missing", frame.tensor, frame, { "y", "x" })
      assert.raises(
         "column 'y' at line 5 is missing",
         frame.tensor,
         frame,
         { "y", "x" },
         { fill = { x = 0 } }
      )
      assert.raises("unknown column 'z'", frame.tensor, frame, "x", { fill = { z = 0 } })
      assert.raises("there is no mean", frame.tensor, read("a,b\n1,"), { fill = "mean" })
   end)

   it("makes no tensor of text, or of values that the dtype would change", function()
      assert.raises("column 'kind' holds text (\"b\" at line 2)", frame.tensor, frame)
      assert.raises(
         "int64 cannot hold the cell of column 'y' at line 2",
         frame.tensor,
         frame,
         "y",
         { fill = 0, dtype = "int64" }
      )
      assert.raises('read it with numbers = { "a" }', frame.tensor, read("a\n007"))
      assert.raises("float32 cannot hold", frame.tensor, read("a\n1e60"))
   end)

   it("rounds no column of whole numbers", function()
      local counts = read("n,x\n16777217,16777217\n,0.5\n2,1e30")
      assert.raises(
         "float32 cannot hold the cell of column 'n' at line 2",
         counts.tensor,
         counts,
         { fill = 0 }
      )
      assert.equal(16777217, counts:tensor("n", { fill = 0, dtype = "float64" }):item(1))
      assert.equal(16777216, counts:tensor("x"):item(1))
      assert.raises("bfloat16 cannot hold", counts.tensor, read("n\n257"), { dtype = "bfloat16" })
      assert.close({ 1, 4 / 3, 1, 2 }, read("n\n1\nNA\n1\n2"):tensor("n", { fill = "mean" }))
   end)

   it("gives long whole numbers exactly as int64", function()
      local ids = read("id,n\n1234567890123456789,1\n-9223372036854775807,2\n,3\n0,4\n-5,5")
      local x = ids:tensor({ dtype = "int64", fill = -1 })
      assert.equal(
         "1234567890123456789 1 -9223372036854775807 2 -1 3 0 4 -5 5",
         tostring(x):match("%b[]"):gsub("[][%s,]+", " "):match("^ (.*) $")
      )
      assert.raises('give dtype = "int64"', ids.tensor, ids, "id", { fill = 0, dtype = "float64" })
      assert.raises("holds text", ids.tensor, ids, "id", { fill = "mean", dtype = "int64" })
      local beyond = read("id\n1\n9223372036854775808")
      assert.raises('"9223372036854775808" at line 3', ids.tensor, beyond, { dtype = "int64" })
   end)

   it("merges no codes that are written differently, unasked", function()
      for _, text in ipairs({ "v\n1.1\n2\n1.10", "v\n01\n12\n1", "v\n250\n3.5\n250.0" }) do
         assert.raises("lines 2 and 4 of column 'v' write", frame.codes, read(text), "v")
         assert.equal(3, #select(2, read(text, { text = { "v" } }):codes("v")))
         assert.equal(2, #select(2, read(text, { numbers = { "v" } }):codes("v")))
      end
      assert.same({ 1, 0, 1 }, read("v\n1.50\n1\n1.50"):codes("v"):totable())
   end)

   it("codes a column by its sorted levels, or by given ones", function()
      local codes, levels = frame:codes("kind")
      assert.same({ "int64", { 1, 0, -1, 1 }, { "a", "b" } }, { codes.dtype, codes:totable(), levels })
      assert.same({ 0, 2, -1, 0 }, frame:codes("kind", { "b", "c", "a" }):totable())
      assert.same({ 1, 3, 8 }, (select(2, frame:codes("x"))))
      assert.raises(
         "\"a\" at line 4 of column 'kind' is not among the levels",
         frame.codes,
         frame,
         "kind",
         { "b" }
      )
      assert.raises('read it with text = { "x" }', frame.codes, frame, "x", { "1", "3", "8", "9+" })
      assert.raises("a list of distinct strings", frame.codes, frame, "kind", { "a", "b", "a" })
   end)

   it("outlives the scope that read it", function()
      assert.equal("a", grain.scope(read, TEXT):column("kind")[2])
   end)
end)

describe("read_bytes", function()
   it("gives each byte", function()
      local x = grain.data.read_bytes(system.write(path, "a\0\r\n\255"))
      assert.same({ "uint8", { 97, 0, 13, 10, 255 } }, { x.dtype, x:totable() })
      assert.same({ 0 }, grain.data.read_bytes(system.write(path, "")).shape)
      assert.raises(
         "read_bytes: " .. path .. ".absent: No such file",
         grain.data.read_bytes,
         path .. ".absent"
      )
   end)

   it("reads 3 GB without growing Lua's heap #large", function()
      system.run(("truncate -s 3G %s.big; printf z >> %s.big"):format(path, path))
      local code = [[
         local x = grain.data.read_bytes(%q)
         print(x:numel(), x:item(-1), collectgarbage("count") < 4096)]]
      assert.equal("3221225473\t122\ttrue\n", (system.run(system.lua(code:format(path .. ".big")))))
      os.remove(path .. ".big")
   end)
end)
