local grain = require "grain"
local system = require "spec.support.system"

local path = system.folder() .. "/table.csv"

local function read(text, options)
   return (grain.data.read_csv(system.write(path, text), options))
end

--- The names and then the rows, with false for a missing cell.
local function grid(text, options)
   local frame = read(text, options)
   local rows = { frame.columns }
   for j, name in ipairs(frame.columns) do
      local column = frame:column(name)
      for i, cell in ipairs(grain.is_tensor(column) and column:totable() or column) do
         rows[i + 1] = rows[i + 1] or {}
         rows[i + 1][j] = cell == cell and cell
      end
   end
   assert.equal(#rows - 1, frame.rows)
   return rows
end

local function through(command, text)
   system.write(path, text)
   assert.equal(0, select(2, system.run(("%s < %s > %s.out"):format(command, path, path))))
   return system.read(path .. ".out")
end

local CLEAN = "town,price,count\nOrléans,1.5,3\nMalmö,-0.25,\n,1234.5,7\nOslo,12,8\n"
local EXPECTED = {
   { "town", "price", "count" },
   { "Orléans", 1.5, 3 },
   { "Malmö", -0.25, false },
   { false, 1234.5, 7 },
   { "Oslo", 12, 8 },
}

local function with(pattern, replacement, text)
   return ((text or CLEAN):gsub(pattern, replacement))
end

describe("read_csv gives the clean file's result for", function()
   local german = with("[,.]", { [","] = ";", ["."] = "," })
   local marked = "\239\187\191" .. CLEAN
   for name, text in pairs({
      ["the clean file"] = CLEAN,
      semicolons = with(",", ";"),
      tabs = with(",", "\t"),
      bars = with(",", "|"),
      ["aligned columns"] = 'town  price count\nOrléans   1.5 3\nMalmö\t-0.25 NA\n "" 1234.5 7  \nOslo 12 8',
      ["spaces around cells"] = with(",", " ,\194\160 "),
      ["Excel's sep line"] = "sep=:\n" .. with(",", ":"),
      ["trailing separators"] = with("\n", ",\n"),
      ["trailing separators below the header"] = with("count,", "count", with("\n", ",\n")),
      ["decimal commas"] = german,
      ["decimal commas in quotes"] = with("(%-?%d+)%.(%d+)", '"%1,%2"'),
      ["thousands after commas"] = with("1234.5", '"1,234.5"'),
      ["thousands after points"] = with("1234", "1.234", german),
      ["thousands after narrow spaces"] = with("1234", "1\226\128\175234", german),
      ["exponents and signs"] = with("1234.5", "+1.2345E3", with("%-0.25", "\226\136\146.25")),
      ["quotes everywhere"] = with("([^,\n]*)([,\n])", '"%1"%2'),
      CRLF = with("\n", "\r\n"),
      CR = with("\n", "\r"),
      ["CR CR LF"] = with("\n", "\r\r\n"),
      ["no last line end"] = CLEAN:sub(1, -2),
      ["blank rows"] = "\n" .. with("3\n", "3\n\n  \n") .. ",,\n\n",
      ["a title"] = "Prices\n" .. CLEAN,
      ["a title with separators and quotes"] = '"Big" towns, by price, 2024\n\n' .. german,
      ["a title from a spreadsheet"] = "Prices,,\nIn,euros,\n,,\n" .. CLEAN,
      ["a row of group names"] = ",Sales,\n" .. CLEAN,
      comments = "# one\n# two, three\n" .. CLEAN,
      ["a byte-order mark"] = marked,
      ["UTF-16LE"] = through("iconv -f UTF-8 -t UTF-16LE", marked),
      ["UTF-16BE"] = through("iconv -f UTF-8 -t UTF-16BE", marked),
      ["UTF-32"] = through("iconv -f UTF-8 -t UTF-32LE", marked),
      ["UTF-32BE"] = through("iconv -f UTF-8 -t UTF-32BE", marked),
      gzip = through("gzip", CLEAN),
      ["joined gzip files"] = through("gzip", CLEAN:sub(1, 20)) .. through("gzip", CLEAN:sub(21)),
   }) do
      it(name, function()
         assert.same(EXPECTED, grid(text))
         assert.is_true(require("grain.files.csv").recognises(text))
      end)
   end

   it("an encoding that is named, unless a byte-order mark declares another", function()
      for _, encoding in ipairs({ "LATIN1", "MACINTOSH", "UTF-16LE", "UTF-32BE" }) do
         local text = through("iconv -f UTF-8 -t " .. encoding, CLEAN)
         assert.raises("with the option 'encoding'", read, text)
         assert.same(EXPECTED, grid(text, { encoding = encoding }))
         assert.same(EXPECTED, grid(marked, { encoding = encoding }))
      end
   end)

   it("the usual spellings of missing", function()
      for word in ("NA N/A n/a NaN nan NULL null #N/A <NA> \\N ?"):gmatch("%S+") do
         assert.same(EXPECTED, grid(with("\n,", "\n" .. word .. ",", with(",\n", "," .. word .. "\n"))))
      end
      for word in ("- -- . na none None Missing #DIV/0! #VALUE!"):gmatch("%S+") do
         assert.same(EXPECTED, grid(with(",\n", "," .. word .. "\n")))
         assert.equal(word, grid(with("Oslo", word))[5][1])
      end
   end)

   it("no header", function()
      assert.same({ { "column1", "column2", "column3" }, unpack(EXPECTED, 2) }, grid(CLEAN:match("\n(.*)")))
      assert.same(EXPECTED, grid(german:match("\n(.*)"), { names = EXPECTED[1] }))
      assert.same({ { "column1", "column2" }, { 1.5, 2.5 }, { 3.5, 4.5 } }, grid("1,5;2,5\n3,5;4,5"))
      assert.same({ { "column1", "column2" }, { 0, 1 }, { 2, 3 } }, grid("# a note\n0 1\n2 3"))
   end)
end)

describe("read_csv", function()
   it("reads separators, quotes and line ends inside quotes", function()
      assert.same(
         { { "a", "b" }, { ' x, "y"\nz', 1 }, { '5" nail', 2 }, { "a, b", 3 } },
         grid('a,b\r\n" x, ""y""\r\nz",1\r\n5" nail,2\r\n"a, b",3')
      )
      assert.raises("line 4 has 1 cell,", read, 'a,b\n"x\ny",1\n2\n3,4')
   end)

   it("reads long runs of other scripts", function()
      assert.equal(("字"):rep(500), grid("a,b\n1," .. ("字"):rep(500))[2][2])
   end)

   it("names every column once", function()
      assert.same({ "column1", "x", "x.2", "x.3", "x.1" }, read(",x,x,x,x.1\n0,1,2,3,4").columns)
      assert.same({ "column1.1", "column1" }, read(",column1,\n0,1,", { header = true }).columns)
      assert.same({ { "a", "column2", "c" }, { 1, 2, 3 } }, grid("Title\na,,c\n1,2,3"))
   end)

   it("reads a header alone, one column, and words alone", function()
      assert.same({ { "a", "b" } }, grid("a,b\n", { header = true }))
      assert.same({ { "x" }, { 1 }, { false }, { 2 } }, grid('x\n1\n""\n2\n\n'))
      assert.same(
         { { "full name" }, { "Ann Lee" }, { "Bo Ek" } },
         grid("full name\nAnn Lee\nBo Ek", { header = true })
      )
   end)

   it("rounds each number as Lua does", function()
      local texts =
         { "9007199254740993e0", "1e23", "2.2250738585072011e-308", "5e-324", "0." .. ("3"):rep(60), "-inf" }
      math.randomseed(1)
      for i = #texts + 1, 30000 do
         texts[i] = ("%." .. math.random(20) .. "g"):format((math.random() - 0.5) * 10 ^ math.random(-30, 30))
      end
      for i, number in ipairs(read("x\n" .. table.concat(texts, "\n")):column("x"):totable()) do
         assert.equal(tonumber(texts[i]), number, texts[i])
      end
   end)

   it("keeps as text what is only like a number", function()
      local words = "9007199254740993 9007199254740993.0 1e999 1e-999 0x10 1.2.3 12,34,5 2024-01-31 1e + 5%"
      for word in (words .. " 1,234,56"):gmatch("%S+") do
         assert.same({ { "a", "b" }, { word, 1 } }, grid(("a;b\n%s;1"):format(word)))
      end
      assert.same({ { "zip" }, { "1234" } }, grid("zip\n1234", { text = { "zip" } }))
      assert.same({ { "a" }, { "NA" } }, grid("a\nNA", { usual_missing = false, header = true }))
   end)

   it("keeps an identifier's digits", function()
      local text = "zip;id;month;x\n10001;9007199254740993;01;03,5\n02134;9.007.199.254.740.995;12;0,5"
      assert.same({ "02134", "9.007.199.254.740.995", 12, "0,5" }, grid(text)[3])
      assert.same({ "10001", "9007199254740993", 1, "03,5" }, grid(text, { decimal = "," })[2])
      assert.same({ 2134, "9.007.199.254.740.995", 12, 0.5 }, grid(text, { numbers = { "zip", "x" } })[3])
      assert.raises(
         "line 2: float64 would round 9007199254740993 in column 'id'",
         read,
         text,
         { numbers = { "id" } }
      )
      assert.same({ "9007199254740993" }, grid("x\n0.5\n9007199254740993")[3])
      assert.same({ 2 ^ 60 }, grid("x\n1152921504606846976", { numbers = { "x" } })[2])
      assert.raises('line 2: "x" is not a number', read, "a,b\nx,1", { numbers = { "a" } })
      assert.raises("in both", read, "a\n1", { numbers = { "a" }, text = { "a" } })
   end)

   it("finds text, or a slip, far below the rows that give the layout", function()
      local rows = "a,b\n" .. (",1.50\n"):rep(5000)
      assert.same({ "late", 2 }, grid(rows .. "late,2")[5002])
      assert.raises('line 5002: "1.5x" is not a number', read, rows .. ",1.5x")
      assert.equal("1.50", grid(rows .. (",word\n"):rep(1000))[2][2])
   end)

   it("drops the columns that trailing separators make, but not those of missing values", function()
      assert.same({ { "a", "b" }, { 1, 5 } }, grid("1,5,\n", { names = { "a", "b" } }))
      assert.same({ 1, 5, false }, grid("1,5,?\n3,4,?")[2])
      assert.raises("line 2 has 3 cells", read, "1,5,\n3,4,5", { names = { "a", "b" } })
   end)

   it("replaces no row by the names that it is given, unless it is told that the row is a header", function()
      assert.raises("could be the columns' names", read, "1x\n2\n3", { names = { "n" } })
      assert.same({ { "n" }, { 2 } }, grid("x\n2", { names = { "n" }, header = true }))
   end)

   it("takes no line for a title when there is no header", function()
      assert.raises("give skip = 1", read, "Ann,,\nBo,x,y\nCy,1,2", { header = false })
   end)

   it("takes a quoted or a lone word for text, and not for a missing value", function()
      assert.same(
         { { "a", "n" }, { "NA", 1 }, { " ", false }, { "DE", 2 } },
         grid('a,n\n"NA","1"\n" ","NA"\n"DE","2"')
      )
      assert.same({ "NA", "-", 1 }, grid('a,b,n\n"NA",-,1')[2])
      assert.same({ false, 1 }, grid('a,n\n"NA",1\n"DE",2', { missing = { "NA" } })[2])
   end)

   it("keeps a row of quoted empty cells", function()
      assert.same({ false, false }, grid('"a","b"\n"1","2"\n"",""')[3])
   end)

   it("reads R's tables, whose header does not name the column of row names", function()
      local expected = { { "column1", "a", "b" }, { "x", 1.5, 2 }, { "y z", 2.5, 4 } }
      for _, separator in ipairs({ " ", "\t", "," }) do
         assert.same(expected, grid(with("_", separator, '"a"_"b"\n"x"_1.5_2\n"y z"_2.5_4\n')))
      end
      assert.same({ { "column1", "a" }, { "x", 1 } }, grid('"a"\n"x" 1\n'))
      assert.same({ { "a", "b" }, { "x", 1 } }, grid('"Title"\n"a","b"\n"x",1\n'))
      assert.raises("with row names it needs one more", read, CLEAN, { row_names = true })
   end)

   it("does not cut at the spaces after commas", function()
      assert.same({ { "a", "b" }, { 1, 2 }, { 3, 4 } }, grid("My title\na, b\n1, 2\n3, 4"))
   end)

   it("settles a doubtful mark by the file's other numbers", function()
      assert.same({ 1234, 0.5 }, grid("a;b\n1,234;0.5")[2])
      assert.same({ 1234, 0.5 }, grid("a;b\n1.234;0,5")[2])
      assert.same({ 1.234, 0.5 }, grid("a;b\n1,234;0,5")[2])
      assert.same({ 1.234, 5 }, grid("a,b\n1.234,5")[2])
      assert.same({ 1234, 1234567 }, grid("a;b\n1,234;1,234,567")[2])
   end)

   it("keeps text out of Lua's heap", function()
      system.run(("(echo id,text; seq 200000 | sed 's/.*/&,a sentence about &/') > %s"):format(path))
      collectgarbage()
      local before = collectgarbage("count")
      local frame = grain.data.read_csv(path)
      assert.is_true(collectgarbage("count") - before < 200)
      assert.equal("a sentence about 200000", frame:column("text")[200000])
   end)
end)

describe("a CSV file", function()
   it("loads as its columns, and lists them", function()
      local columns = grain.load(system.write(path, "a;b\nx;1,234"), { decimal = "," })
      assert.same({ { "x" }, { 1.234 } }, { columns.a, columns.b:totable() })
      local listing = grain.inspect(system.write(path, CLEAN))
      assert.same({ name = "town", shape = { 4 }, dtype = "string" }, listing[1])
      assert.same({ name = "count", shape = { 4 }, dtype = "float64" }, listing[3])
      local words = grain.inspect(system.write(path, "Ann,Oslo\nBo,Lund"))
      assert.matches("^line 1 could be the columns' names", words[1].problem)
      assert.equal("Oslo", words[2].name)
   end)
end)

describe("read_csv stops at what is ambiguous, until an option decides:", function()
   -- The text, the message, the option, and then the last row and the count of rows.
   for _, case in ipairs({
      { "a;b\n1,234;5", "line 2: the mark in 1,234 could be", { decimal = "," }, { 1.234, 5 }, 1 },
      { 'a,b\n1.234,"1,2"', "the mark in 1.234", { text = { "b" } }, { 1.234, "1,2" }, 1 },
      { "a;b\n1.234;5", "line 2: the mark in 1.234 could be", { decimal = "," }, { 1234, 5 }, 1 },
      {
         "a;b\n1.5;1\n2;2,5",
         "line 2 has a decimal point (1.5) but line 3",
         { decimal = "." },
         { 2, "2,5" },
         2,
      },
      {
         "a;b|c\nd;e|f",
         "line 1 could be cut at ';' or at '|'",
         { separator = "|", header = true },
         { "d;e", "f" },
         1,
      },
      { "x\n1,5\n2,5", "line 1 fills 1 cell, but line 2 has 2", { separator = ";" }, { 2.5 }, 2 },
      { "Title\n1,2\n3,4", "give skip = 1", { skip = 1 }, { 3, 4 }, 2 },
      { "Title,\na,b\nc,d", "give skip = 1", { skip = 1, header = true }, { "c", "d" }, 1 },
      {
         "By,me\nOn,Monday\n\na,b\n1,2\n3,4\n5,6",
         "so does line 4; give skip = 3",
         { skip = 3 },
         { 5, 6 },
         3,
      },
      {
         "land,2019,2020\nPeru,3,4",
         "line 1 could be the columns' names",
         { header = true },
         { "Peru", 3, 4 },
         1,
      },
      { "0,1\n0.5,2", "line 1 could be the columns' names", { header = false }, { 0.5, 2 }, 2 },
      { "id,7\n1,2", "line 1 could be the columns' names", { header = true }, { 1, 2 }, 1 },
      { "land,2020\nPeru,3", "line 1 could be the columns' names", { header = true }, { "Peru", 3 }, 1 },
      {
         "x,2019,2020\ny,2000,4",
         "line 1 could be the columns' names",
         { header = true },
         { "y", 2000, 4 },
         1,
      },
      { ",0\n0,5\n1,7", "line 1 could be the columns' names", { header = true }, { 1, 7 }, 2 },
      { "id,400,410,420\na,3,1,2", "line 1 could be the columns'", { header = true }, { "a", 3, 1, 2 }, 1 },
      {
         "2024-01-01,a\n2024-01-02,b",
         "line 1 could be the columns'",
         { header = false },
         { "2024-01-02", "b" },
         2,
      },
      { "a\tb\n987\t5\n1.234\t6", "line 3: the mark in 1.234", { decimal = "," }, { 1234, 6 }, 2 },
      {
         "time taken\n5 min\n6 min",
         "line 3 could be two cells or one",
         { separator = ";", header = true },
         { "6 min" },
         2,
      },
      {
         "a,b\nx,1\n,\nSource: us,",
         'line 4 ("Source: us") looks like a note',
         { footer = 1 },
         { "x", 1 },
         1,
      },
      { "a,b,c\nx,1,2\ny,,\nz,,", "a note; footer = 2 leaves", { footer = 0 }, { "z", false, false }, 3 },
      { "a,b\nx,1\nTotal,1\n\nIn kg,", "totals; footer = 2 leaves", { footer = 2 }, { "x", 1 }, 1 },
      { "red,y\nblue,y", "line 1 could be the columns' names", { header = false }, { "blue", "y" }, 2 },
      { "x\n1\n\n2", "line 3 is blank", { blank_rows = "missing" }, { 2 }, 3 },
      { "x\n1\n\n2", "line 3 is blank", { blank_rows = "skip" }, { 2 }, 2 },
      {
         "a,b\nx,1\ny,2\nTotal,3\n,\n",
         'line 4 ("Total") looks like a row of totals',
         { footer = 1 },
         { "y", 2 },
         2,
      },
      { "a,b\nx,1\nTotal,3", "footer = 0 keeps it", { footer = 0 }, { "Total", 3 }, 2 },
      { "a,b\nkg,m\n1,2\n3,4\n5,6", 'line 2: "kg" is not a number', { drop = { 2 } }, { 5, 6 }, 3 },
      { "a,b\n-,-\n1,2", "line 2 has no number, so it may be a row of units", { drop = { 2 } }, { 1, 2 }, 1 },
      { "a\n1\n2\n3\nlost", "the rest of column 'a'", { missing = { "lost" } }, { false }, 4 },
      { "a\n1\n2\n3\n4+", 'line 5: "4+" is not a number', { text = { "a" } }, { "4+" }, 4 },
      { "a,b\n1,2\n3\n4,5,6\n7,8", "line 3 has 1 cell, but line 1 has 2", { drop = { 4, 3 } }, { 7, 8 }, 2 },
      { "a,b\n1,2\n3,5,\n7,8", "line 3 has 3 cells", { drop = { 3 } }, { 7, 8 }, 2 },
      { 'a\tb\n1\tx\n2\t"y', "line 3: a quote is never closed", { quotes = false }, { 2, '"y' }, 2 },
      { 'a,b\n1,"x" y', "line 2: text follows a closing quote", { quotes = false }, { 1, '"x" y' }, 1 },
      {
         "a,b\n1,\204\232\240\251",
         "line 2 is not UTF-8",
         { encoding = "WINDOWS-1251" },
         { 1, "Миры" },
         1,
      },
      {
         "a,b\n1,Plze\242",
         "line 2 is not UTF-8 text (byte 0xF2)",
         { encoding = "CP1250" },
         { 1, "Plzeň" },
         1,
      },
      { "Ann,Oslo\nBo,Lund", "line 1 could be the columns' names", { header = false }, { "Bo", "Lund" }, 2 },
      {
         "V01,flu\n250,a\nE12,b\n401,c",
         "line 1 could be the columns'",
         { header = false },
         { "401", "c" },
         4,
      },
      { "Ann,\n\nBo,Lund\nCy,Oslo", "give skip = 2", { skip = 0, header = false }, { "Cy", "Oslo" }, 3 },
      { "a,b\nx,1\nc,d,e\n1,2,3\n4,5,6\n7,8,9", "give skip = 2", { skip = 2 }, { 7, 8, 9 }, 3 },
      { "#1 fan,3,x\nfoo,3\nbar,4", "give skip = 1", { skip = 1 }, { "bar", 4 }, 2 },
      { "Rows,4,\nc,d,e\n1,2,3", "give skip = 1", { skip = 1 }, { 1, 2, 3 }, 1 },
      { "a\tb\nx\t1\t2\ny\t3\t4", "or row_names = true", { row_names = true }, { "y", 3, 4 }, 2 },
      { "a,b\n1,2\n,\n3,4", "line 3 is blank", { blank_rows = "missing" }, { 3, 4 }, 3 },
      { "a,b\n1,2\n,\n3,4", "line 3 is blank", { blank_rows = "skip" }, { 3, 4 }, 2 },
      { ",\n1,2\n3,4", "line 1 is blank", { blank_rows = "missing" }, { 3, 4 }, 3 },
      { 'a\tn\n"so\t1\nit\t2\nwent"\t3', "line 2: a quote joins", { quotes = false }, { 'went"', 3 }, 3 },
      { 'a,n\nnail,1\n",2\n",3', "line 3: a quote joins", { quotes = false }, { '"', 3 }, 3 },
      { 'n,a\n1,"x\ny, z"', "line 2: a quote joins", { quotes = true }, { 1, "x\ny, z" }, 1 },
      { "a,n\nDE,1\n,2\nNA,3", 'line 4: "NA" could be text', { usual_missing = false }, { "NA", 3 }, 3 },
      { "a,n\nDE,1\nNA,2\n,3", 'line 3: "NA" could be text', { missing = { "NA" } }, { false, 3 }, 3 },
      { "a,b\n1,é\n2,\233", "line 3 is not UTF-8", { encoding = "LATIN1" }, { 2, "é" }, 2 },
   }) do
      it(case[2], function()
         assert.raises(case[2], read, case[1])
         local rows = grid(case[1], case[3])
         assert.same({ case[4], case[5] }, { rows[#rows], #rows - 1 })
      end)
   end
end)

describe("read_csv refuses", function()
   it("what is no table", function()
      assert.raises("read_csv: " .. path .. ": it is empty", read, "")
      assert.raises("it is empty", read, " \n\n")
      assert.raises("it is empty", read, CLEAN, { skip = 99, footer = 99 })
      assert.raises("workbook", read, "PK\3\4 and so on")
      assert.raises("bzip2, xz or zstd", read, "\2537zXZ\0\0")
      assert.raises("a web page", read, "\n\n<!DOCTYPE html>\n<html>")
      assert.raises("git lfs pull", read, "version https://git-lfs.github.com/spec/v1\nsize 5")
      assert.raises("line 2 holds a zero byte", read, "a,b\n1,\0")
      assert.raises("line 1 is not UTF-16 text", read, "\255\254a\0b")
      assert.raises("gzip stream is damaged or cut short", read, through("gzip", CLEAN):sub(1, -3))
      assert.raises("No such file", grain.data.read_csv, path .. ".absent")
      assert.raises("not a regular file", grain.data.read_csv, system.folder())
   end)

   it("what passes a limit", function()
      assert.raises("more than 10 bytes", read, CLEAN, { max_bytes = 10 })
      assert.raises("more than 999 bytes", read, through("gzip", CLEAN:rep(99)), { max_bytes = 999 })
      assert.raises("more than the limit of 1048576 cells", read, ("1,"):rep(2 ^ 20))
      system.run("truncate -s 5G " .. path)
      assert.raises("more than 4294967296 bytes", grain.data.read_csv, path)
   end)

   it("bad options", function()
      assert.raises("did you mean 'separator'", read, CLEAN, { seperator = ";" })
      assert.raises("'separator' must be one ASCII character", read, CLEAN, { separator = "1" })
      assert.raises("iconv knows no encoding", read, CLEAN, { encoding = "runes" })
      assert.raises("'names' has 1, but line 1 has 3 cells", read, CLEAN, { names = { "a" }, header = true })
      assert.raises("'text' names \"twon\", which is no column", read, CLEAN, { text = { "twon" } })
   end)
end)
