local grain = require "grain"
local system = require "spec.support.system"

local DECLARED = [[{
   "Trains something.",
   file = { required = true, position = 1, help = "the data" },
   steps = { default = 10, type = "integer", min = 1, max = 99, position = 2 },
   weight_decay = 0.5,
   device = { default = "cpu", choices = { "cpu", "cuda" }, help = "where to run" },
   limit = { type = "number" },
   compile = false,
   shuffle = true,
}]]

local function parse(...)
   return grain.options(assert(loadstring("return " .. DECLARED))(), { ... })
end

describe("grain.options", function()
   it("gives the defaults", function()
      local defaults =
         { file = "f", steps = 10, weight_decay = 0.5, device = "cpu", compile = false, shuffle = true }
      assert.same(defaults, parse("f"))
   end)

   it("reads each spelling, as the flag's type", function()
      assert.same(
         {
            file = "7",
            steps = 3,
            weight_decay = -1e-3,
            device = "cuda",
            limit = 2,
            compile = true,
            shuffle = false,
         },
         parse(
            "--compile",
            "7",
            "--weight-decay",
            "-1e-3",
            "3",
            "--device=cuda",
            "--no-shuffle",
            "--limit",
            "2"
         )
      )
      assert.equal(4, parse("f", "--weight_decay=4").weight_decay)
      assert.equal("a_b=c", parse("--file=a_b=c").file)
      assert.equal("--help", parse("--", "--help").file)
      assert.is_false(parse("f", "--shuffle=false").shuffle)
      assert.is_false(parse("--shuffle", "false", "f").shuffle)
   end)

   it("gives an unnamed argument to the first position that has no value", function()
      local given = parse("3", "--file", "f")
      assert.same({ "f", 3 }, { given.file, given.steps })
      assert.raises('unexpected argument "g"', parse, "--file=f", "--steps=2", "g")
   end)

   it("takes choices that mix words and numbers", function()
      local declared = { a = { choices = { "auto", 1 } }, b = { choices = { 2, "all" } } }
      assert.same({ a = 1, b = "all" }, grain.options(declared, { "--a=1", "--b=all" }))
   end)

   it("names a mistake in the arguments", function()
      assert.raises("FILE is required", parse)
      assert.raises("unknown option --devise (did you mean --device?)", parse, "f", "--devise", "cpu")
      assert.raises("unknown option -steps (did you mean --steps?)", parse, "f", "-steps", "2")
      assert.raises("unknown option --no-limit", parse, "f", "--no-limit")
      assert.raises('--steps must be a whole number, not "1.5"', parse, "f", "1.5")
      assert.raises('--steps must be at least 1, not "-2"', parse, "f", "-2")
      assert.raises("--steps must be at most 99", parse, "f", "--steps=100")
      assert.raises('--limit must be a finite number, not "nan"', parse, "f", "--limit=nan")
      assert.raises('--device must be one of cpu, cuda, not "tpu"', parse, "f", "--device=tpu")
      assert.raises("--compile must be true or false", parse, "f", "--compile=1")
      assert.raises("--limit needs a value", parse, "f", "--limit", "--compile")
      assert.raises('unexpected argument "x"', parse, "f", "1", "x")
   end)

   it("names a mistake in the declarations", function()
      assert.raises("unknown option 'defualt'", grain.options, { a = { defualt = 1 } }, {})
      assert.raises(
         "the default must be a whole number",
         grain.options,
         { a = { default = 0.5, type = "integer" } },
         {}
      )
      assert.raises(
         "'min' and 'max' are for numbers",
         grain.options,
         { a = { type = "string", min = 1 } },
         {}
      )
      assert.raises("without gaps", grain.options, { a = { position = 2 } }, {})
      assert.raises("cannot be the name of a flag", grain.options, { help = true }, {})
      assert.raises("only the description", grain.options, { { "a" } }, {})
   end)

   describe("in a script", function()
      local script = system.write(
         system.folder() .. "/s.lua",
         ('print(require("grain").options(%s).steps)'):format(DECLARED)
      )

      it("reads the command line", function()
         assert.same({ "5\n", 0 }, { system.run(("luajit %s f --steps 5"):format(script)) })
      end)

      it("prints help, even after a mistake, and exits", function()
         local expected = "usage: grain "
            .. script
            .. [[ FILE [STEPS] [options]

Trains something.

  FILE, --file STRING     the data (required)
  STEPS, --steps INTEGER  (at least 1, at most 99, default 10)
  --compile
  --device cpu|cuda       where to run (default cpu)
  --limit NUMBER
  --[no-]shuffle          (default true)
  --weight-decay NUMBER   (default 0.5)
  -h, --help              show this and exit
]]
         assert.same({ expected, 0 }, { system.run(("luajit %s --wrong --help"):format(script)) })
      end)

      it("reports a mistake with the usage, and no stack", function()
         local expected = "%s: FILE is required\nusage: grain %s FILE [STEPS] [options]; --help lists them\n"
         assert.same({ expected:format(script, script), 2 }, { system.run("luajit " .. script) })
      end)
   end)
end)
