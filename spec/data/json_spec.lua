local grain = require "grain"
local json = require "grain.text.json"
local system = require "spec.support.system"

local data = grain.data

-- As json.dumps(value, indent=2, sort_keys=True, ensure_ascii=False) writes it.
local CONFIG = [[
{
  "big": 1000000000000000019884624838656,
  "eps": 1e-05,
  "holes": [
    null,
    2.0,
    null
  ],
  "limits": [
    NaN,
    -Infinity,
    -0.0,
    0.30000000000000004
  ],
  "list": [],
  "object": {},
  "text\u0000": "é\n\"\\",
  "theta": 10000.0,
  "tied": false,
  "window": null
}
]]

describe("JSON", function()
   local path = system.folder() .. "/a.json"

   local function read(text, options)
      return data.read_json(system.write(path, text), options)
   end

   local function written(value, options)
      data.write_json(path, value, options)
      return (system.read(path):gsub("%s", ""))
   end

   it("is read as plain values, and written back as Python wrote it", function()
      local config = read(CONFIG)
      assert.same(
         { 1e30, 10000, 'é\n"\\', false },
         { config.big, config.theta, config["text\0"], config.tied }
      )
      assert.is_nil(config.window)
      data.write_json(path, config)
      assert.equal(CONFIG, system.read(path))
   end)

   it("gives the digits of an integer that a Lua number would round, and writes them back", function()
      local text = '[9007199254740992,9007199254740993,-1234567890123456789,"9007199254740993"]'
      local expected = { 2 ^ 53, "9007199254740993", "-1234567890123456789", "9007199254740993" }
      assert.same(expected, read(text))
      assert.same({ expected }, data.read_json_lines(path))
      assert.equal(text, written(read(text)))
   end)

   it("keeps the rest when fields change, also in a merged copy", function()
      local config = read('{ "a": 1.0, "b": null, "c": null, "d": [], "e": 5.0 }')
      config.a, config.b, config.e = 2, 3, nil
      assert.equal('{"a":2.0,"b":3,"c":null,"d":[]}', written(config))
      local copy = json.merge(config, { f = json.list({}) })
      json.set_null(copy, "b")
      assert.equal('{"a":2.0,"b":null,"c":null,"d":[],"f":[]}', written(copy))
      assert.same({ true, false }, { json.is_null(config, "c"), json.is_null(config, "e") })
   end)

   it("takes escapes, any outermost value, a byte-order mark, and a value for null", function()
      assert.equal("Aé€😀\239\191\189/", read([["\u0041\u00e9\u20ac\ud83d\ude00\ud83d\/"]]))
      assert.same({ a = -1500 }, read('\239\187\191{"a": 1,\r\n"a": -1.5E+3}'))
      assert.same({ 1, false }, read("[1, null]", { null = false }))
      assert.equal("[1,null]", written({ 1, "?" }, { null = "?" }))
   end)

   it("writes numbered keys and tensors", function()
      assert.equal('{"0":"no","1":[[1,2.5]]}', written({ [0] = "no", grain.tensor({ { 1, 2.5 } }) }))
   end)

   it("says where a file is wrong", function()
      for text, message in pairs({
         ['{\n  "a": 1,\n}'] = "line 3, column 1: a key in double quotes",
         ["[1,]"] = "column 4: a value belongs here",
         ["[01]"] = "a value belongs here",
         ["[1.]"] = "a value belongs here",
         ["[1}"] = "a comma or ] belongs here",
         ['{"a" 1}'] = "a colon belongs here",
         ['"\\x"'] = "an unknown escape",
         ['{"a": "b'] = "ends too soon",
         ["{}\n{}"] = "as in a JSON Lines file",
         [("["):rep(1e5)] = "nested more than 500 deep",
      }) do
         assert.raises(message, read, text)
      end
   end)

   it("refuses what it cannot hold, and leaves the old file", function()
      local cycle = {}
      cycle.self = cycle
      system.write(path, "old")
      assert.raises("a.1 is a function", data.write_json, path, { a = { print } })
      assert.raises("self holds itself", data.write_json, path, cycle)
      assert.raises("not UTF-8", data.write_json, path, { "\195é\169" })
      assert.raises("has the key true", data.write_json, path, { [true] = 1 })
      assert.raises("both as a number and as a string", data.write_json, path, { 1, ["1"] = 2 })
      assert.equal("old", system.read(path))
   end)

   it("suggests no option that only read_text has", function()
      system.write(path, '"\233"')
      assert.raises("(byte 0xE9); convert it to UTF-8", data.read_json, path)
      assert.raises("(byte 0xE9); name its encoding with the option", data.read_text, path)
   end)

   it("is read a line at a time", function()
      system.write(path, '{"a": 1}\r\n\n[2]\nfalse')
      assert.same({ { a = 1 }, { 2 }, false }, data.read_json_lines(path))
      assert.raises("at line 3, column 2", data.read_json_lines, system.write(path, "1\n\n[x]\n"))
      assert.raises("use read_json", data.read_json_lines, system.write(path, "[\n  1\n]\n"))
      assert.raises("a line may hold only one", data.read_json_lines, system.write(path, "1\r2\r"))
      assert.raises("it is empty", data.read_json, system.write(path, "\n"))
      assert.raises("line 2 is null", data.read_json_lines, system.write(path, "1\nnull\n"))
   end)
end)
